"""The recorder's functions, as `recorder/pools/python_api.cpp` exports them."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def function(name: str, *kinds: str) -> Callable[..., None]:
    """`kinds` are ctypes' names for the parameters. Without a recorder, the function does nothing."""
    try:
        import ctypes

        # PyDLL keeps the GIL, so a hook never lets another thread in where none could come before.
        found = ctypes.PyDLL(os.environ["GPUINSPECT_RECORDER"])[f"gpuinspect_{name}"]
    except (ImportError, KeyError, OSError):
        return lambda *_: None
    found.argtypes, found.restype = [getattr(ctypes, kind) for kind in kinds], None
    return found


def encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def name_gap(text: str) -> None:
    function("name_gap", "c_char_p")(encoded(text))
