"""The recorder's functions, as `recorder/pools/python_api.cpp` exports them."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_collection_callbacks: list[object] = []


def function(name: str, *kinds: str, returns: str = "") -> Callable[..., Any]:
    """`kinds` and `returns` are ctypes' names for types. Without a recorder, the function does nothing."""
    try:
        import ctypes

        # PyDLL keeps the GIL, so a hook never lets another thread in where none could come before.
        found = ctypes.PyDLL(os.environ["GPUINSPECT_RECORDER"])[f"gpuinspect_{name}"]
    except (ImportError, KeyError, OSError):
        return lambda *_: None
    found.argtypes, found.restype = [getattr(ctypes, kind) for kind in kinds], getattr(ctypes, returns, None)
    return found


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def name_gap(text: str) -> None:
    function("name_gap", "c_char_p")(encoded(text))


def watch_collector() -> None:
    """So that a block which only Python's cycle collector frees can be told from the others."""
    import gc

    if not _collection_callbacks and (callback := function("collection_callback", returns="py_object")()):
        _collection_callbacks.append(callback)
        gc.callbacks.append(callback)
