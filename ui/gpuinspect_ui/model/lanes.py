"""The timeline's lanes, as sorted arrays whose cost to draw follows the pixels and not the events."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction
from gpuinspect_ui.model.memory import Integers
from gpuinspect_ui.model.owners import Owner

_WAITS = [Op.SYNC_STREAM, Op.SYNC_EVENT, Op.SYNC_CONTEXT]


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

    @property
    def label(self) -> str:
        return Direction[self.name].label if self.name in Direction.__members__ else self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Spans:
    """One lane's stretches of one activity, in order of their starts."""

    activity: Activity
    starts: Integers
    ends: Integers
    rows: NDArray[np.intp]  # in `Recording.work`, `Timeline.calls` or `Recording.open_calls`
    longest: NDArray[np.intp]  # of each span and those before it, the one that ends last

    @staticmethod
    def of(activity: Activity, starts: Integers, ends: Integers, rows: NDArray[np.intp]) -> Spans:
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum(starts, ends)[order]
        longest = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))
        return Spans(activity, starts, ends, rows[order], longest)

    def touching(self, edges: Integers) -> NDArray[np.intp]:
        """For each pair of neighbouring edges, a span that lies at least partly between them, or -1."""
        latest = np.searchsorted(self.starts, edges[1:]) - 1
        found = np.where(self.ends[latest] >= edges[:-1], latest, self.longest[latest])
        return np.where((latest >= 0) & (self.ends[found] >= edges[:-1]), found, -1)


@dataclass(frozen=True)
class Lane:
    label: str
    layers: tuple[Spans, ...] = ()
    stream: int = 0
    thread: int = 0

    @property
    def is_heading(self) -> bool:
        return not (self.stream or self.thread)


@dataclass(frozen=True)
class Timeline:
    lanes: list[Lane]
    calls: Columns

    @property
    def activities(self) -> list[Activity]:
        return sorted({spans.activity for lane in self.lanes for spans in lane.layers})


def _groups(keys: NDArray[Any], rows: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    rows = rows[np.argsort(keys[rows], kind="stable")]
    for group in np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1) if len(rows) else ():
        yield int(keys[group[0]]), group


def _layers(activities: Integers, starts: Integers, ends: Integers, rows: NDArray[np.intp]) -> tuple[Spans, ...]:
    return tuple(Spans.of(Activity(key), starts[own], ends[own], own) for key, own in _groups(activities, rows))


def _stream_layers(recording: Recording, owner: Owner) -> dict[int, tuple[Spans, ...]]:
    work = recording.work
    tests = {
        Activity.UNFINISHED: work["unfinished"],
        Activity.KERNEL: work["op"] == Op.LAUNCH,
        Activity.MEMSET: work["op"] == Op.MEMSET,
        Activity.HOST_FUNCTION: work["op"] != Op.COPY,
        **{Activity[direction.name]: work["direction"] == direction for direction in Direction if direction},
    }
    activities = np.select(list(tests.values()), list(tests), Activity.DEVICE_TO_DEVICE)
    timed = work["gpu_end"] != NO_TIME
    starts = np.where(timed, work["gpu_start"], work["start"])
    ends = np.where(work["unfinished"], recording.duration, np.where(timed, work["gpu_end"], work["end"]))
    groups = _groups(work["stream"], np.flatnonzero(owner.mask(work)))
    return {stream: _layers(activities, starts, ends, rows) for stream, rows in groups}


def _thread_layers(recording: Recording, calls: Columns) -> dict[int, tuple[Spans, ...]]:
    finished = (calls["api"] != 0) & (calls["flags"] & (Flag.ENTRY | Flag.VOID) == 0)
    waits = np.isin(calls["op"], _WAITS)
    queries = waits & (calls["flags"] & Flag.ASYNC != 0)  # "not ready" is an answer, not a failure
    activities = np.select(
        [queries, calls["result"] != 0, waits], [Activity.CALL, Activity.FAILED_CALL, Activity.WAIT], Activity.CALL
    )
    groups = _groups(calls["thread"], np.flatnonzero(finished))
    layers = {thread: _layers(activities, calls["start"], calls["end"], rows) for thread, rows in groups}
    for row, call in enumerate(recording.open_calls):
        spans = Spans.of(Activity.OPEN_CALL, np.array([call.start]), np.array([recording.duration]), np.array([row]))
        layers[call.thread] = (spans, *layers.get(call.thread, ()))
    return layers


def build_timeline(recording: Recording, owner: Owner, threads: set[int]) -> Timeline:
    """`threads` are those that belong to the owner."""
    catalog = recording.catalog
    calls = recording.columns("events", "op", "flags", "thread", "stack", "api", "result", "start", "end")
    stream_layers, thread_layers = _stream_layers(recording, owner), _thread_layers(recording, calls)
    lanes: list[Lane] = []

    def add_group(heading: str, members: list[Lane]) -> None:
        lanes.extend([Lane(heading), *members] if members else [])

    streams = [stream for stream in recording.streams.values() if stream.id in stream_layers]
    for process in catalog.processes.values():
        prefix = f"{process.label}: " if len(catalog.processes) > 1 else ""
        own = [thread for thread in catalog.threads.values() if thread.process == process.id and thread.id in threads]
        add_group(f"{prefix}host threads", [Lane(t.name, thread_layers.get(t.id, ()), thread=t.id) for t in own])
        for context in recording.contexts.values():
            if context.process == process.id:
                members = [Lane(s.name, stream_layers[s.id], stream=s.id) for s in streams if s.context == context.id]
                gpu = f" on GPU {context.device}" if context.device >= 0 else ""
                add_group(prefix + context.label + gpu, members)
    strays = [stream for stream in streams if stream.context not in recording.contexts]
    add_group("unknown context", [Lane(s.name, stream_layers[s.id], stream=s.id) for s in strays])
    return Timeline(lanes, calls)
