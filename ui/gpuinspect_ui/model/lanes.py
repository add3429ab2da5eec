"""The timeline's lanes, as sorted arrays whose cost to draw follows the pixels and not the events."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction, Kind
from gpuinspect_ui.model.owners import Owner, process_prefix
from gpuinspect_ui.model.steps import Integers, Rows, groups

_DEEPEST_RANGE = 3  # deeper ones share its lane
_PAGEABLE = 1 << 7  # beside an activity, in one byte


class Activity(IntEnum):
    """In painting order: what is brief or rare comes last, and stays visible."""

    UNFINISHED = 0
    KERNEL = 1
    HOST_FUNCTION = 2
    DEVICE_TO_DEVICE = 3
    HOST_TO_HOST = 4
    HOST_TO_DEVICE = 5
    DEVICE_TO_HOST = 6
    MEMSET = 7
    OPEN_CALL = 8
    WAIT = 9
    CALL = 10
    FAILED_CALL = 11
    RANGE = 12

    @property
    def label(self) -> str:
        return Direction[self.name].label if self.name in Direction.__members__ else self.name.lower().replace("_", " ")

    @property
    def is_work(self) -> bool:
        return self < Activity.OPEN_CALL

    @staticmethod
    def of_copy(direction: int) -> Activity:
        return Activity[Direction(direction).name] if direction else Activity.DEVICE_TO_DEVICE


@dataclass(frozen=True)
class Spans:
    """One lane's stretches of one activity, in order of their starts."""

    activity: Activity
    starts: Integers
    ends: Integers
    rows: NDArray[np.int32]  # in `Recording.work`, `Timeline.calls`, `Timeline.ranges` or `Recording.open_calls`
    longest: Rows | None  # of each span and those before it, the one that ends last; None if that is itself
    pageable: bool = False

    @staticmethod
    def of(activity: Activity, starts: Integers, ends: Integers, rows: Rows, pageable: bool = False) -> Spans:
        if (starts[1:] < starts[:-1]).any():
            order = np.argsort(starts, kind="stable")
            starts, ends, rows = starts[order], ends[order], rows[order]
        ends, longest = np.maximum(starts, ends), None
        if (ends[1:] < ends[:-1]).any():
            longest = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))
        return Spans(activity, starts, ends, rows.astype(np.int32), longest, pageable)

    def touching(self, edges: Integers) -> Rows:
        """For each pair of neighbouring edges, a span that lies at least partly between them, or -1."""
        if not len(self.starts):
            return np.full(len(edges) - 1, -1)
        found = np.searchsorted(self.starts, edges[1:]) - 1
        begun = found >= 0
        if self.longest is not None:
            found = np.where(self.ends[found] >= edges[:-1], found, self.longest[found])
        return np.where(begun & (self.ends[found] >= edges[:-1]), found, -1)

    def around(self, start: float, end: float) -> range:
        """Those that start within a stretch, and the one before them."""
        first, last = np.searchsorted(self.starts, np.array([start, end], np.int64)).tolist()
        return range(max(0, first - 1), last)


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
    calls: Columns
    ranges: Columns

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


@dataclass(frozen=True)
class HostSide:
    """What each thread did, whoever the chosen owner is."""

    calls: Columns
    ranges: Columns
    lanes: dict[int, list[Lane]]


def work_times(recording: Recording, rows: Rows) -> tuple[Integers, Integers]:
    """When work ran on the GPU; failing that, when it was queued. Unfinished work lasts to the end."""
    work = recording.work
    starts, ends = work["gpu_start"][rows], work["gpu_end"][rows]
    untimed = np.flatnonzero(ends == NO_TIME)
    rows = rows[untimed]
    starts[untimed] = work["start"][rows]
    ends[untimed] = np.where(work["unfinished"][rows], recording.duration, work["end"][rows])
    return starts, ends


def _stream_layers(recording: Recording, owner: Owner) -> dict[int, tuple[Spans, ...]]:
    work = recording.work
    by_op = np.full(256, Activity.HOST_FUNCTION, np.uint8)
    by_op[[Op.LAUNCH, Op.MEMSET]] = Activity.KERNEL, Activity.MEMSET
    keys, copies = by_op[work["op"]], np.flatnonzero(work["op"] == Op.COPY)
    pageable = (work["source_kind"][copies] == Kind.PAGEABLE) | (work["destination_kind"][copies] == Kind.PAGEABLE)
    keys[copies] = np.array([*map(Activity.of_copy, Direction)])[work["direction"][copies]] | pageable * _PAGEABLE
    keys[work["unfinished"]] = Activity.UNFINISHED
    layers = {}
    for stream, rows in groups(work["stream"], np.flatnonzero(owner.mask(work))):
        found = [
            Spans.of(Activity(key % _PAGEABLE), *work_times(recording, own), own, key >= _PAGEABLE)
            for key, own in groups(keys, rows)
        ]
        layers[stream] = tuple(sorted(found, key=lambda spans: spans.activity))
    return layers


def _calls(recording: Recording) -> tuple[Columns, NDArray[np.uint8]]:
    """With each one's activity, or 0 for a row that is no finished call."""
    if recording.manifest.source:  # another tool's file has only the calls that queued work
        work = recording.work
        return work, np.where(work["api"] != 0, Activity.CALL, 0).astype(np.uint8)
    calls = recording.columns("events", "op", "flags", "thread", "stack", "api", "result", "start", "end")
    by_op = np.full(256, Activity.CALL, np.uint8)
    by_op[[Op.SYNC_STREAM, Op.SYNC_EVENT, Op.SYNC_CONTEXT, Op.COPY]] = Activity.WAIT
    by_op[[Op.BLOCK_ALLOCATE, Op.BLOCK_FREE]] = 0
    activities = by_op[calls["op"]]
    returns_at_once = (activities == Activity.WAIT) & (calls["flags"] & Flag.ASYNC != 0)
    activities[returns_at_once] = Activity.CALL
    # To a query, "not ready" is an answer and no failure.
    activities[(calls["result"] != 0) & ~(returns_at_once & (calls["op"] != Op.COPY))] = Activity.FAILED_CALL
    activities[(calls["api"] == 0) | (calls["flags"] & (Flag.ENTRY | Flag.VOID) != 0)] = 0
    return calls, activities


def _spans(activity: int, columns: dict[str, NDArray[Any]], rows: Rows) -> Spans:
    return Spans.of(Activity(activity), columns["start"][rows], columns["end"][rows], rows)


def host_side(recording: Recording) -> HostSide:
    (calls, activities), ranges = _calls(recording), recording.columns("ranges")
    layers = {
        thread: tuple(_spans(key, calls, own) for key, own in groups(activities, rows))
        for thread, rows in groups(calls["thread"], np.flatnonzero(activities))
    }
    for row, call in enumerate(recording.open_calls):
        spans = Spans.of(Activity.OPEN_CALL, np.array([call.start]), np.array([recording.duration]), np.array([row]))
        layers[call.thread] = (spans, *layers.get(call.thread, ()))
    threads = recording.catalog.threads.values()
    lanes = {thread.id: [Lane(thread.name, layers.get(thread.id, ()), thread=thread.id)] for thread in threads}
    depths = np.minimum(ranges["depth"], _DEEPEST_RANGE)
    for thread, rows in groups(ranges["thread"]):
        for level, (_, own) in enumerate(groups(depths, rows) if thread in lanes else ()):
            lanes[thread].append(
                Lane("" if level else "ranges", (_spans(Activity.RANGE, ranges, own),), is_ranges=True)
            )
    return HostSide(calls, ranges, lanes)


def build_timeline(recording: Recording, host: HostSide, owner: Owner, owners: list[Owner]) -> Timeline:
    stream_layers, lanes = _stream_layers(recording, owner), []
    streams: dict[int, list[Lane]] = {}
    for stream in recording.streams.values():
        if stream.id in stream_layers:
            streams.setdefault(stream.context, []).append(Lane(stream.name, stream_layers[stream.id], stream=stream.id))

    def add_group(heading: str, members: list[Lane]) -> None:
        lanes.extend([Lane(heading), *members] if members else [])

    for process in (each.process for each in owners if each.process and each.context is None):
        prefix = process_prefix(recording, process)
        threads = {each.thread for each in owners if each.thread and each.process == process and owner.includes(each)}
        add_group(f"{prefix}host threads", [lane for thread in sorted(threads) for lane in host.lanes[thread]])
        for context in recording.contexts.values():
            if context.process == process:
                gpu = f" on GPU {context.device}" if context.device >= 0 else ""
                add_group(prefix + context.label + gpu, streams.pop(context.id, []))
    add_group("unknown context", [lane for strays in streams.values() for lane in strays])
    return Timeline(lanes, host.calls, host.ranges)
