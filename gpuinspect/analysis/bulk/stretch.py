"""A run of one process's events in which nothing goes wrong and no stream or context changes, as columns."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.analysis.bulk.ranges import HIGHEST_ADDRESS, Mask, Numbers, Ranges
from gpuinspect.analysis.ordering import Queue
from gpuinspect.analysis.pointers import Words
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace import cuda_errors
from gpuinspect.trace.events import Event, Flag, Op

SHORTEST = 4096  # in a shorter one, too much is still needed at its end
LEAST_ROUTINE_SHARE = 0.6
_ROUTINE = [Op.LAUNCH, Op.MEMSET, Op.BLOCK_ALLOCATE, Op.BLOCK_FREE]
_EVENT_ORDER = [Op.EVENT_RECORD, Op.STREAM_WAIT_EVENT]
# These make no rule look at memory or work other than their own.
_CALM = [
    *(*_ROUTINE, *_EVENT_ORDER, Op.COPY, Op.ALLOCATE, Op.FREE, Op.EVENT_RESET),
    *(Op.SYNC_STREAM, Op.SYNC_EVENT, Op.SYNC_CONTEXT, Op.CONTEXT_SET, Op.SET_DEVICE, Op.OTHER_CALL),
]


class TooTangled(Exception):
    """So much memory comes and goes in the same places that a replay is quicker."""


def divide(events: pa.Table) -> Iterator[tuple[pa.Table, bool]]:
    """All the events in pieces, each with whether it is a stretch that is worth settling."""
    done = 0
    if events.num_rows >= SHORTEST:
        op, flags, result = (events[name].to_numpy() for name in ("op", "flags", "result"))
        is_calm = np.isin(op, _CALM) & np.isin(result, [0, *cuda_errors.NORMAL])
        is_calm &= ~np.isin(op, _EVENT_ORDER) | (flags & Flag.WHOLE_CONTEXT == 0)
        for before, end in pairwise([-1, *np.flatnonzero(~is_calm).tolist(), events.num_rows]):
            begin = before + 1
            if end - begin >= SHORTEST and np.isin(op[begin:end], _ROUTINE).mean() >= LEAST_ROUTINE_SHARE:
                yield events[done:begin], False
                yield events[begin:end], True
                done = end
    yield events[done:], False


def firsts(rows: Numbers, keys: NDArray[Any]) -> Numbers:
    """The first of the rows with each key."""
    return rows[np.unique(keys, return_index=True)[1]]


def _numbered(*columns: NDArray[Any]) -> tuple[Numbers, Numbers]:
    """The first row with each combination of values, and every row's combination."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if len(column) and column.min() != column.max():
            values, which = np.unique(column, return_inverse=True)
            keys = keys * len(values) + which
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first, which


class Stretch:
    def __init__(self, state: ProcessState, events: pa.Table, words: Words) -> None:
        self.events, self.words, self.size = events, words, events.num_rows
        self._columns: dict[str, NDArray[Any]] = {}
        op = self["op"]
        self.happened: Mask = (self["flags"] & (Flag.ENTRY | Flag.VOID) == 0) & (self["result"] == 0)
        self.is_launch, self.is_copy, self.is_memset = (self.did(o) for o in (Op.LAUNCH, Op.COPY, Op.MEMSET))
        self.is_work = self.is_launch | self.is_copy | self.is_memset
        self.is_block_allocation, self.is_block_free = self.did(Op.BLOCK_ALLOCATE), self.did(Op.BLOCK_FREE)
        self.block_rows = np.flatnonzero(self.is_block_allocation)
        self.address, self.source, self.length = (
            self[name].clip(max=HIGHEST_ADDRESS).astype(np.int64) for name in ("address", "source", "size")
        )
        kernels, which = np.unique(self["handle"][self.is_launch], return_inverse=True)
        is_opaque = np.array([not state.signatures[kernel].is_plain for kernel in kernels.tolist()], bool)
        self.is_opaque_launch = np.zeros(self.size, bool)
        self.is_opaque_launch[self.is_launch] = is_opaque[which]

        self.queue_numbers: dict[Queue, int] = {}
        # For calls on a stream. The stream's id is 0 if it is new, and the queue then only a guess.
        self.queue, self.stream_id, self.context_id = np.zeros((3, self.size), np.int64)
        self.is_on_stream = self.is_work | self.happened & np.isin(op, _EVENT_ORDER)
        self.is_on_stream |= self.happened & np.isin(op, [Op.ALLOCATE, Op.FREE]) & (self["flags"] & Flag.ASYNC != 0)
        self._find_streams(state, np.flatnonzero(self.is_on_stream))

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            self._columns[name] = self.events[name].to_numpy()
        return self._columns[name]

    def did(self, op: Op) -> Mask:
        return np.asarray(self.happened & (self["op"] == op))

    def ranges(self, rows: Numbers) -> Ranges:
        return self.address[rows], self.address[rows] + self.length[rows].clip(min=1)

    def number(self, queue: Queue) -> int:
        return self.queue_numbers.setdefault(queue, len(self.queue_numbers) + 1)

    def _find_streams(self, state: ProcessState, rows: Numbers) -> None:
        names = "stream", "context", "thread"
        first, which = _numbered(*(self[name][rows] for name in names))
        found = []
        for row in rows[first].tolist():
            stream = state.known_stream(Event._make(0 if n not in names else int(self[n][row]) for n in Event._fields))
            is_known = stream and not (stream.destroyed or stream.context.destroyed)
            found.append(
                (self.number(stream.queue), stream.id, stream.context.id) if stream and is_known else (-row - 1, 0, 0)
            )
        columns = np.array(found, np.int64).reshape(-1, 3)[which].T
        self.queue[rows], self.stream_id[rows], self.context_id[rows] = columns
