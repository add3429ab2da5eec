"""Puts ranges on the timeline. It loads the recorder as NVTX would, so the program needs no NVTX library."""

from __future__ import annotations

import functools

from . import recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# From nvtxTypes.h, whose binary interface is frozen.
_CORE_MODULE, _START_RANGE, _END_RANGE = 1, 5, 7
_LONGEST_NAME = 111  # bytes; the recorder keeps no more


@functools.cache
def _functions() -> tuple[Callable[[bytes], int], Callable[[int], None]] | None:
    try:
        import ctypes as c
        import os

        inject = c.PyDLL(os.environ["GPUINSPECT_RECORDER"]).InitializeInjectionNvtx2
    except (ImportError, KeyError, OSError):
        return None
    slots = [c.c_void_p() for _ in range(_END_RANGE + 1)]
    table = (c.c_void_p * len(slots))(*map(c.addressof, slots))

    def get_module(module: int, table_out: int, size_out: int) -> int:
        c.c_void_p.from_address(table_out).value = c.addressof(table)
        c.c_uint.from_address(size_out).value = _END_RANGE
        return module == _CORE_MODULE

    callback = c.PYFUNCTYPE(c.c_int, c.c_int, c.c_void_p, c.c_void_p)(get_module)
    callbacks = (c.c_size_t * 2)(2 * c.sizeof(c.c_size_t), c.cast(callback, c.c_void_p).value or 0)
    inject(c.PYFUNCTYPE(c.c_void_p, c.c_uint32)(lambda _: c.addressof(callbacks)))
    return (
        c.PYFUNCTYPE(c.c_uint64, c.c_char_p)(slots[_START_RANGE].value or 0),
        c.PYFUNCTYPE(None, c.c_uint64)(slots[_END_RANGE].value or 0),
    )


def begin(name: str) -> int:
    """Returns what `end` takes. Ranges may overlap, and leave the program's own NVTX stack alone."""
    text = recorder.encoded(name)
    if len(text) > _LONGEST_NAME:
        text = recorder.encoded("…" + text[3 - _LONGEST_NAME :].decode(errors="ignore"))
    return functions[0](text) if (functions := _functions()) else 0


def end(started: int) -> None:
    """Writes the range under the calling thread, if the process has started CUDA by now."""
    if functions := _functions():
        functions[1](started)
