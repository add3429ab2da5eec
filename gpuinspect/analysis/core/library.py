"""Loads the core. `interface.h` declares the same functions."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.analysis import core

Listener = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, POINTER(c_int64))
SharedIds = c_uint64 * 4

# The result's type, and then the parameters'.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "error": (c_char_p,),
    "process_new": (c_void_p, c_void_p, Listener),
    "process_delete": (None, c_void_p),
    "process_add": (c_bool, c_void_p, c_void_p, c_size_t, c_size_t),
    "process_ask": (c_char_p, c_void_p, c_char_p, c_void_p, c_size_t),
    "process_table": (c_void_p, c_void_p, c_char_p),
    "spool_new": (c_void_p, c_void_p, c_size_t, c_int64),
    "spool_delete": (None, c_void_p),
    "spool_read": (c_bool, c_void_p, c_bool),
    "spool_backlog": (c_uint64, c_void_p),
    "spool_lost": (c_uint64, c_void_p),
    "spool_table": (c_void_p, c_void_p, c_char_p),
    "table_columns": (c_bool, c_void_p, c_void_p, c_size_t),
    "table_clear": (None, c_void_p),
    "first_byte_from": (c_bool, c_void_p, c_uint64, c_void_p),
    "first_shared_byte": (c_bool, c_void_p, c_void_p, c_void_p),
}
# Giving up the GIL for anything shorter would cost a wait for it afterwards.
_LONG_RUNNING = ("process_add", "process_delete", "spool_read")


class CoreError(Exception):
    pass


@cache
def function(name: str) -> Any:
    found = (ctypes.CDLL if name in _LONG_RUNNING else ctypes.PyDLL)(str(core.LIBRARY))[f"gpuinspect_{name}"]
    found.restype, *found.argtypes = _FUNCTIONS[name]
    return found


def call(name: str, *arguments: object) -> Any:
    """For the functions that return null or false when they fail."""
    if not (result := function(name)(*arguments)):
        raise CoreError(function("error")().decode())
    return result


def take_columns(table: int, types: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Empties one of the core's tables."""
    places = (c_size_t * 2 * len(types))()
    call("table_columns", table, places, len(types))
    columns = {
        name: np.frombuffer(ctypes.string_at(address, size) if size else b"", kind)
        for (name, kind), (address, size) in zip(types.items(), places, strict=True)
    }
    function("table_clear")(table)
    return columns
