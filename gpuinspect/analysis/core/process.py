"""The core of one recorded process. Only one thread at a time may use it."""

from __future__ import annotations

import ctypes
import json
import weakref
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from gpuinspect.analysis.core.library import CoreError, Listener, call, function
from gpuinspect.analysis.core.values import Values
from gpuinspect.trace.schema import TABLES

_EVENTS = TABLES["events"].schema
_NUMBERS = _EVENTS.names[1:-1]


class Core:
    def __init__(self, ids: ctypes.Array[ctypes.c_uint64], values: Values, listen: Callable[..., int]) -> None:
        """`listen` gets each incident's name and arguments, and returns its outcome. See `incidents.h`."""
        self._ids, self._listen = ids, listen
        self._decode = json.JSONDecoder(object_hook=values.build).decode
        self._raised: BaseException | None = None
        self._listener = Listener(self._on_incident)
        self._handle = call("process_new", ids, self._listener)
        self._delete = weakref.finalize(self, function("process_delete"), self._handle)
        self._delete.atexit = False

    def close(self) -> None:
        self._delete()

    def add(self, events: pa.Table) -> None:
        for batch in (events if events.schema == _EVENTS else events.cast(_EVENTS)).to_batches():
            if not batch.num_rows:
                continue
            payloads = batch["payload"]
            places = [_address(batch[name], batch[name].type.byte_width) for name in _NUMBERS]
            data = payloads.buffers()[2] or pa.py_buffer(b"")
            columns = (ctypes.c_void_p * (len(places) + 2))(*places, _address(payloads, 4), data.address)
            self._call("process_add", columns, batch.num_rows, data.size)

    def ask(self, name: str, *numbers: int) -> Any:
        """`queries.cpp` has the names. A number beyond 64 bits stands for the largest."""
        words = (ctypes.c_uint64 * len(numbers))(*(min(number, 2**64 - 1) for number in numbers))
        return self._decode(self._call("process_ask", name.encode(), words, len(words)).decode())

    def table(self, name: str) -> int:
        """For `take_columns`."""
        return int(self._call("process_table", name.encode()))

    def _call(self, name: str, *arguments: object) -> Any:
        if not self._delete.alive:
            raise CoreError("the core is closed")
        try:
            return call(name, self._handle, *arguments)
        except CoreError as error:
            raised, self._raised = self._raised, None
            raise raised or error from None

    def _on_incident(self, name: bytes, arguments: bytes, reply: Any) -> None:
        try:
            reply[0] = self._listen(name.decode(), *self._decode(arguments.decode()))
        except BaseException as error:  # it cannot cross the core, which unwinds by itself
            self._raised = error


def _address(array: pa.Array[Any], width: int) -> int:
    values = array.buffers()[1]
    assert values is not None
    return values.address + array.offset * width
