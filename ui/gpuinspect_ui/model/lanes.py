"""The timeline's lanes, as sorted arrays whose cost to draw follows the pixels and not the events."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Integers, Rows, find_sorted, joined, taken
from gpuinspect.trace.columns import TableSoFar, numeric_types
from gpuinspect.trace.growing import GrowingArray
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction

_BLOCK = 8  # spans for each running total of busy time. One for every span would cost a large trace too much memory


class Activity(IntEnum):
    """In painting order: what is brief or rare comes last, and stays visible."""

    UNFINISHED = 0
    GRAPH_REPLAY = 1
    KERNEL = 2
    HOST_FUNCTION = 3
    DEVICE_TO_DEVICE = 4
    HOST_TO_HOST = 5
    HOST_TO_DEVICE = 6
    DEVICE_TO_HOST = 7
    MEMSET = 8
    OPEN_CALL = 9
    WAIT = 10
    CALL = 11
    FAILED_CALL = 12
    RANGE = 13

    @property
    def label(self) -> str:
        return Direction[self.name].label if self.name in Direction.__members__ else self.name.lower().replace("_", " ")

    @property
    def is_work(self) -> bool:
        return self < Activity.OPEN_CALL

    @staticmethod
    def of_copy(direction: int) -> Activity:
        return Activity[Direction(direction).name] if direction else Activity.DEVICE_TO_DEVICE


def _reach(ends: Integers, longest: NDArray[np.int32] | None, indexes: Rows) -> Integers:
    """When each of those spans, and all before it, have ended."""
    return ends.take(indexes if longest is None else longest.take(indexes))


def _added_time(starts: Integers, ends: Integers, longest: NDArray[np.int32] | None, indexes: Rows) -> Integers:
    """What each of those spans covers that none before it does."""
    begins = starts.take(indexes)
    np.maximum(begins, _reach(ends, longest, indexes - 1), out=begins, where=indexes > 0)
    return _reach(ends, longest, indexes) - begins


@dataclass(frozen=True)
class Spans:
    """One lane's stretches of one activity, in order of their starts."""

    activity: Activity
    starts: Integers
    ends: Integers
    rows: NDArray[np.int32]  # in `Recording.work`, `Timeline.calls`, `Timeline.ranges` or `Recording.open_calls`
    longest: (
        NDArray[np.int32] | None
    )  # of each span and those before it, the one that ends last; None if that is itself
    busy_before_blocks: Integers
    pageable: bool = False

    @staticmethod
    def of(activity: Activity, starts: Integers, ends: Integers, rows: Rows, pageable: bool = False) -> Spans:
        spans = GrowingSpans()
        spans.add(starts, ends, rows)
        return spans.view(activity, pageable)

    def touching(self, edges: Integers) -> Rows:
        """For each pair of neighbouring edges, a span that lies at least partly between them, or -1."""
        if not len(self.starts):
            return np.full(len(edges) - 1, -1)
        found = np.searchsorted(self.starts, edges[1:]) - 1
        begun = found >= 0
        if self.longest is not None:
            found = np.where(self.ends[found] >= edges[:-1], found, self.longest[found])
        return np.where(begun & (self.ends[found] >= edges[:-1]), found, -1)

    def busy_shares(self, edges: Integers) -> NDArray[np.float64]:
        """For each pair of neighbouring edges, how much of the time between them some span covers."""
        if not len(self.starts):
            return np.zeros(len(edges) - 1)
        begun = np.searchsorted(self.starts, edges)
        blocks = begun // _BLOCK
        rest = blocks * _BLOCK + np.arange(_BLOCK - 1)[:, None]
        added = _added_time(self.starts, self.ends, self.longest, np.minimum(rest, len(self.starts) - 1))
        to_come = np.maximum(_reach(self.ends, self.longest, begun - 1) - edges, 0) * (begun > 0)
        busy = self.busy_before_blocks[blocks] + (added * (rest < begun)).sum(axis=0) - to_come
        shares: NDArray[np.float64] = (busy[1:] - busy[:-1]) / np.maximum(edges[1:] - edges[:-1], 1)
        return shares

    def around(self, start: float, end: float) -> range:
        """Those that start within a stretch, and the one before them."""
        first, last = np.searchsorted(self.starts, np.array([start, end], np.int64)).tolist()
        return range(max(0, first - 1), last)


class GrowingSpans:
    """Spans that come nearly in order, and of which the latest may be taken back."""

    def __init__(self) -> None:
        self._arrays = {"start": GrowingArray(np.int64), "end": GrowingArray(np.int64), "row": GrowingArray(np.int32)}
        self._longest: GrowingArray | None = None
        self._busy = GrowingArray(np.int64)
        self._busy.write_from(0, np.zeros(1, np.int64))
        self._last_row = -1
        self._view: Spans | None = None  # most lanes of a long run have stopped changing

    def __len__(self) -> int:
        return len(self._arrays["row"])

    def view(self, activity: Activity, pageable: bool = False) -> Spans:
        if not self._view:
            starts, ends, rows = (array.view() for array in self._arrays.values())
            longest = self._longest.view() if self._longest else None
            self._view = Spans(activity, starts, ends, rows, longest, self._busy.view(), pageable)
        return self._view

    def add(self, starts: Integers, ends: Integers, rows: Rows) -> None:
        if len(rows):
            self._last_row = max(self._last_row, int(rows.max()))
            first = int(np.searchsorted(self._arrays["start"].view(), starts.min(), "right"))
            spans = joined(self._copy_from(first), {"start": starts, "end": np.maximum(starts, ends), "row": rows})
            if (spans["start"][1:] < spans["start"][:-1]).any():
                spans = taken(spans, np.argsort(spans["start"], kind="stable"))
            self._write_from(first, spans)

    def take_back(self, first_row: int, earliest: int) -> None:
        """The spans from that row on, none of which starts before `earliest`."""
        if self._last_row >= first_row:
            self._last_row = first_row - 1
            first = int(np.searchsorted(self._arrays["start"].view(), earliest))
            spans = self._copy_from(first)
            self._write_from(first, taken(spans, spans["row"] < first_row))

    def _copy_from(self, first: int) -> Columns:
        return {name: array.view()[first:].copy() for name, array in self._arrays.items()}

    def _write_from(self, first: int, spans: Columns) -> None:
        self._view = None
        for name, array in self._arrays.items():
            array.write_from(first, spans[name])
        self._find_longest(first)
        self._sum_busy_time(first // _BLOCK)

    def _sum_busy_time(self, first_block: int) -> None:
        starts, ends = self._arrays["start"].view(), self._arrays["end"].view()
        indexes = np.arange(first_block * _BLOCK, len(starts) - len(starts) % _BLOCK)
        added = _added_time(starts, ends, self._longest.view() if self._longest else None, indexes)
        totals = self._busy.view()[first_block] + np.cumsum(added.reshape(-1, _BLOCK).sum(axis=1))
        self._busy.write_from(first_block + 1, totals)

    def _find_longest(self, first: int) -> None:
        ends = self._arrays["end"].view()
        if self._longest is None:
            if not (np.diff(ends[max(0, first - 1) :]) < 0).any():
                return
            self._longest, first = GrowingArray(np.int32), 0
        before = int(self._longest.view()[first - 1]) if first else 0
        reach = np.maximum(np.maximum.accumulate(ends[first:]), ends[before : before + 1])
        indexes = np.where(ends[first:] == reach, np.arange(first, len(ends), dtype=np.int32), before)
        self._longest.write_from(first, np.maximum.accumulate(indexes))


@dataclass(frozen=True)
class Lane:
    label: str
    layers: tuple[Spans, ...] = ()
    stream: int = 0
    thread: int = 0
    is_ranges: bool = False

    @property
    def is_heading(self) -> bool:
        return not (self.stream or self.thread or self.is_ranges)


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    calls: TableSoFar  # events, or the work of another tool's file
    call_names: NDArray[np.uint32]
    ranges: Columns

    def call_at(self, row: int) -> dict[str, int]:
        columns = {"thread", "stack", "api", "result", "start", "end"} & numeric_types(self.calls.store.name).keys()
        return {name: int(values[0]) for name, values in self.calls.peek(list(columns), row, row + 1).items()}

    @cached_property
    def activities(self) -> list[Activity]:
        return sorted({spans.activity for lane in self.lanes for spans in lane.layers})

    @cached_property
    def has_pageable(self) -> bool:
        return any(spans.pageable for lane in self.lanes for spans in lane.layers)

    @cached_property
    def stream_lanes(self) -> dict[int, int]:
        return {lane.stream: index for index, lane in enumerate(self.lanes) if lane.stream}

    @cached_property
    def thread_lanes(self) -> dict[int, int]:
        return {lane.thread: index for index, lane in enumerate(self.lanes) if lane.thread}


def work_times(recording: Recording, rows: Rows) -> tuple[Integers, Integers]:
    """When work ran on the GPU; failing that, when it was queued. Unfinished work lasts to the end."""
    work, times = recording.work, recording.work_times
    starts, ends = times.start.take(rows), times.end.take(rows)
    untimed = np.flatnonzero(ends == NO_TIME)
    rows = rows[untimed]
    starts[untimed] = work["start"][rows]
    ends[untimed] = work["end"][rows]
    if len(unfinished := untimed[find_sorted(times.unfinished, rows) >= 0]):
        ends[unfinished] = recording.duration
    return starts, ends
