"""Picks out of launches' arguments the words that may point into CUDA memory, for a whole batch at once.

A framework's kernel takes structs of hundreds of words, most of them stale, and few are worth a look in Python.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.events import ARGUMENT, DIMENSIONS, Flag, Op

INDEX_BITS = 12  # a pointer is kept with its parameter's index below it
INDEX_MASK = (1 << INDEX_BITS) - 1
_PAGE_BITS, _ADDRESS_BITS = 16, 50
_ALIASED = 1 << 40  # an alias does not say how large its buffer is


class Pointers:
    def __init__(self) -> None:
        # Edges of all that was ever allocated, in pages. Too much is harmless, so processes share them.
        self._edges = np.empty(0, np.int64)
        self._found: dict[tuple[int, int], list[int]] = {}  # by process and sequence number

    def add(self, events: pa.Table, with_launches: bool) -> None:
        column = {name: events[name].to_numpy() for name in ("op", "flags", "result")}
        happened = (column["flags"] & (Flag.ENTRY | Flag.VOID) == 0) & (column["result"] == 0)
        if (made := happened & np.isin(column["op"], [Op.ALLOCATE, Op.ALIAS])).any():
            self._add_memory(events.select(["op", "address", "size", "handle"]).filter(pa.array(made)))
        if with_launches and (launched := happened & (column["op"] == Op.LAUNCH)).any():
            self._add_launches(events.select(["process", "seq", "payload"]).filter(pa.array(launched)))

    def take(self, process: int, seq: int) -> list[int] | None:
        return self._found.pop((process, seq), None)

    def _add_memory(self, events: pa.Table) -> None:
        op, address, size, handle = (column.to_numpy() for column in events.columns)
        address, size, handle = (v.clip(max=1 << _ADDRESS_BITS).astype(np.int64) for v in (address, size, handle))
        moved = (op == Op.ALIAS) & (handle != address)
        begins = np.where(moved, handle - _ALIASED, address) >> _PAGE_BITS
        ends = (np.where(moved, handle + _ALIASED, address + size) >> _PAGE_BITS) + 1
        begins, ends = np.sort(np.append(self._edges[::2], begins)), np.sort(np.append(self._edges[1::2], ends))
        apart = begins[1:] > ends[:-1]
        self._edges = np.stack([begins[np.append(True, apart)], ends[np.append(apart, True)]], axis=1).ravel()

    def _add_launches(self, launches: pa.Table) -> None:
        payloads = launches["payload"].cast(pa.large_binary()).combine_chunks()
        _, offsets_buffer, data = payloads.buffers()
        if offsets_buffer is None or data is None or data.size < ARGUMENT.size:
            return
        offsets = np.frombuffer(memoryview(offsets_buffer), np.int64)[payloads.offset :][: len(payloads) + 1]
        counts = ((np.diff(offsets) - DIMENSIONS.size) // ARGUMENT.size).clip(min=0)
        firsts = np.append(0, np.cumsum(counts))
        places = np.repeat(offsets[:-1] + DIMENSIONS.size - firsts[:-1] * ARGUMENT.size, counts)
        places += np.arange(0, firsts[-1] * ARGUMENT.size, ARGUMENT.size)

        def at_every_byte(kind: str) -> NDArray[Any]:
            return np.ndarray(data.size - np.dtype(kind).itemsize + 1, kind, memoryview(data), strides=(1,))

        values = at_every_byte("<i8")[places]
        kept = np.flatnonzero(np.searchsorted(self._edges, values >> _PAGE_BITS, "right") & 1)
        indexes = at_every_byte("<u2")[places[kept] + 8].clip(max=INDEX_MASK)
        words = (values[kept] << INDEX_BITS | indexes).tolist()
        bounds = np.searchsorted(kept, firsts).tolist()
        keys = zip(launches["process"].to_numpy().tolist(), launches["seq"].to_numpy().tolist(), strict=True)
        self._found.update((key, words[a:b]) for key, a, b in zip(keys, bounds, bounds[1:], strict=False) if a < b)
