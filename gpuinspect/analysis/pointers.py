"""Picks out of launches' arguments the words that may point into CUDA memory, for a whole batch at once.

A framework's kernel takes structs of hundreds of words, most of them stale, and few are worth a look in Python.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.analysis.kernel_code.signatures import Signatures
from gpuinspect.trace.events import ARGUMENT, DIMENSIONS, Event, Flag, Op

INDEX_BITS = 12  # a pointer is kept with its parameter's index below it
INDEX_MASK = (1 << INDEX_BITS) - 1
_PAGE_BITS, _ADDRESS_BITS = 16, 50
_ALIASED = 1 << 40  # an alias does not say how large its buffer is
_SIEVE_SIZE = 1 << 22
_PIECE = 4096  # events at a time: few enough to stay in the processor's cache


class Words(NamedTuple):
    """In the order of the launches and their arguments."""

    rows: NDArray[np.int64]  # among the events
    addresses: NDArray[np.int64]
    indexes: NDArray[np.uint16]  # of their parameters
    traits: NDArray[np.uint8]

    def only(self, kept: NDArray[np.bool_]) -> Words:
        return Words(self.rows[kept], self.addresses[kept], self.indexes[kept], self.traits[kept])


_NO_WORDS = Words(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.uint16), np.empty(0, np.uint8))


class Pointers:
    def __init__(self, signatures: Signatures) -> None:
        self._signatures = signatures
        self.skimming = False  # no words are found then
        # Edges of all that was ever allocated, in pages. Too much is harmless, so processes share them.
        self._edges = np.empty(0, np.int64)
        self._sieve = np.zeros(_SIEVE_SIZE, bool)  # the same by a page's low bits: a quicker first test
        self._found: dict[tuple[int, int], list[int]] = {}  # by process and sequence number

    def find(self, events: pa.Table) -> Words:
        column = {name: events[name].to_numpy() for name in ("op", "flags", "result")}
        happened = (column["flags"] & (Flag.ENTRY | Flag.VOID) == 0) & (column["result"] == 0)
        if (made := happened & ((column["op"] == Op.ALLOCATE) | (column["op"] == Op.ALIAS))).any():
            self._add_memory(events.select(["op", "address", "size", "handle"]).filter(pa.array(made)))
        is_launch, pieces, offset = happened & (column["op"] == Op.LAUNCH), [_NO_WORDS], 0
        for piece in [] if self.skimming else events.select(["handle", "payload"]).to_batches(_PIECE):
            words = self._find_words(piece, np.flatnonzero(is_launch[offset : offset + piece.num_rows]))
            pieces.append(words._replace(rows=words.rows + offset))
            offset += piece.num_rows
        return Words(*map(np.concatenate, zip(*pieces, strict=True)))

    def decode(self, events: pa.Table, words: Words) -> Iterator[Event]:
        """The events as objects. Their launches' words can then be taken."""

        def decode_piece(offset: int) -> Iterator[Event]:
            piece, part = events.slice(offset, _PIECE), slice(*np.searchsorted(words.rows, [offset, offset + _PIECE]))
            rows, packed = (
                words.rows[part] - offset,
                (words.addresses[part] << INDEX_BITS | words.indexes[part]).tolist(),
            )
            firsts = np.flatnonzero(np.diff(rows, prepend=-1))
            keys = zip(*(piece[name].to_numpy()[rows[firsts]].tolist() for name in ("process", "seq")), strict=True)
            bounds = [*firsts.tolist(), len(rows)]
            self._found.update(zip(keys, map(packed.__getitem__, map(slice, bounds, bounds[1:])), strict=True))
            values = zip(*(column.to_numpy().tolist() for column in piece.columns), strict=True)
            return map(tuple.__new__, repeat(Event), values)

        return chain.from_iterable(map(decode_piece, range(0, events.num_rows, _PIECE)))

    def take(self, process: int, seq: int) -> list[int] | None:
        return self._found.pop((process, seq), None)

    def _add_memory(self, events: pa.Table) -> None:
        op, address, size, handle = (column.to_numpy() for column in events.columns)
        address, size, handle = (v.clip(max=1 << _ADDRESS_BITS).astype(np.int64) for v in (address, size, handle))
        moved = (op == Op.ALIAS) & (handle != address)
        begins = np.where(moved, handle - _ALIASED, address) >> _PAGE_BITS
        ends = (np.where(moved, handle + _ALIASED, address + size) >> _PAGE_BITS) + 1
        for begin, pages in zip((begins % _SIEVE_SIZE).tolist(), (ends - begins).tolist(), strict=True):
            self._sieve[begin : begin + pages] = self._sieve[: max(0, begin + pages - _SIEVE_SIZE)] = True
        begins, ends = np.sort(np.append(self._edges[::2], begins)), np.sort(np.append(self._edges[1::2], ends))
        apart = begins[1:] > ends[:-1]
        self._edges = np.stack([begins[np.append(True, apart)], ends[np.append(apart, True)]], axis=1).ravel()

    def _find_words(self, events: pa.RecordBatch, launches: NDArray[np.int64]) -> Words:
        payloads = events["payload"].cast(pa.large_binary())
        _, offsets_buffer, data = payloads.buffers()
        if not len(launches) or offsets_buffer is None or data is None or data.size < ARGUMENT.size:
            return _NO_WORDS
        offsets = np.frombuffer(memoryview(offsets_buffer), np.int64)[payloads.offset :]
        counts = ((offsets[launches + 1] - offsets[launches] - DIMENSIONS.size) // ARGUMENT.size).clip(min=0)
        firsts = np.append(0, np.cumsum(counts))
        places = np.repeat(offsets[launches] + DIMENSIONS.size - firsts[:-1] * ARGUMENT.size, counts)
        places += np.arange(0, firsts[-1] * ARGUMENT.size, ARGUMENT.size)

        def at_every_byte(kind: str) -> NDArray[Any]:
            return np.ndarray(data.size - np.dtype(kind).itemsize + 1, kind, memoryview(data), strides=(1,))

        values = at_every_byte("<i8")[places]
        kept = np.flatnonzero(self._sieve.take((values >> _PAGE_BITS) & (_SIEVE_SIZE - 1)))
        kept = kept[np.searchsorted(self._edges, values[kept] >> _PAGE_BITS, "right") & 1 != 0]
        indexes = at_every_byte("<u2")[places[kept] + 8].clip(max=INDEX_MASK)
        launch = np.repeat(np.arange(len(launches)), np.diff(np.searchsorted(kept, firsts)))
        traits = self._traits(events["handle"].to_numpy()[launches], launch, indexes)
        return Words(launches[launch], values[kept], indexes, traits).only(traits != 0)

    def _traits(self, kernels: NDArray[Any], launch: NDArray[np.int64], indexes: NDArray[Any]) -> NDArray[np.uint8]:
        distinct, which = np.unique(kernels, return_inverse=True)
        lists = [self._signatures[kernel].traits + b"\0" for kernel in distinct.tolist()]
        sizes = np.fromiter(map(len, lists), np.int64)
        ends, which = np.cumsum(sizes), which[launch]
        places = np.minimum((ends - sizes)[which] + indexes, ends[which] - 1)  # an unknown index gets the added 0
        return np.asarray(np.frombuffer(b"".join(lists), np.uint8)[places])
