"""The list itself. An event is known by its position in it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, Integers, Mask, Rows
from gpuinspect.trace.query.event_list import sources
from gpuinspect.trace.query.event_list.calls import call_sites, coded_calls
from gpuinspect.trace.query.event_list.lookups import Numbers, look_up
from gpuinspect.trace.query.event_list.sites import EventKind, Site
from gpuinspect.trace.query.memory_changes import buffer_lifetimes
from gpuinspect.trace.recording import NO_TIME, Recording

UNLISTED = -1


class Source(IntEnum):
    """The table that an event is a row of. Events that start together are listed in this order."""

    RANGES = 0
    EVENTS = 1
    WORK = 2
    BUFFERS = 3

    @staticmethod
    def of(kind: EventKind) -> Source:
        others = {EventKind.RANGE: Source.RANGES, EventKind.BUFFER: Source.BUFFERS}
        return Source.WORK if kind.is_work else others.get(kind, Source.EVENTS)


@dataclass(frozen=True, eq=False)
class EventIndex:
    """Work counts from when it ran on the GPU, or else from its call. A buffer is the moment of its allocation."""

    recording: Recording
    sites: list[Site]
    site: Numbers  # by position, as the next three
    row: Numbers  # in its source
    start: Integers
    duration: Integers  # NO_TIME for an instant, and for work that was not timed
    positions: dict[Source, Numbers]  # by row; UNLISTED for a row that is no event of its own

    def __len__(self) -> int:
        return len(self.site)

    def site_at(self, position: int) -> Site:
        return self.sites[int(self.site[position])]

    def of_sites(self, value: Callable[[Site], object], kind: type[Any] = np.int64) -> NDArray[Any]:
        return np.fromiter(map(value, self.sites), kind, len(self.sites))

    @cached_property
    def site_columns(self) -> Columns:
        """By site: its numbers, and its `source`."""
        names = ("kind", "process", "thread", "context", "stream", "stack", "graph", "depth")
        columns = {name: np.array([getattr(site, name) for site in self.sites], np.int64) for name in names}
        return {**columns, "source": np.array([*map(Source.of, EventKind)], np.uint8)[columns["kind"]]}

    def at_sites(self, chosen: Mask) -> Mask:
        """By position, whether its site is one of those."""
        return look_up(chosen, self.site) if chosen.any() else np.zeros(len(self), np.bool_)

    def from_source(self, source: Source, positions: NDArray[Any]) -> tuple[Rows, Numbers]:
        """Which of the positions are from it, and their rows there."""
        own = np.flatnonzero(self.site_columns["source"][self.site[positions]] == source)
        return own, self.row[positions[own]]

    def position_of(self, source: Source, row: int) -> int | None:
        """A later event of a call gives the call's."""
        positions = self.positions[source]
        if not 0 <= row < len(positions):
            return None
        while row and positions[row] == UNLISTED:
            row -= 1
        return None if positions[row] == UNLISTED else int(positions[row])

    def ends(self, positions: NDArray[Any]) -> Integers:
        """Work that was not timed ends with its call, as on the timeline."""
        durations = look_up(self.duration, positions)
        ends: Integers = look_up(self.start, positions) + durations.clip(min=0)
        if len(untimed := np.flatnonzero(durations == NO_TIME)):
            work, rows = self.from_source(Source.WORK, positions[untimed])
            ends[untimed[work]] = np.maximum(ends[untimed[work]], self.recording.work["end"][rows])
        return ends

    def call_time(self, position: int) -> int:
        is_work = self.site_at(position).kind.is_work
        return int(self.recording.work["start"][self.row[position]] if is_work else self.start[position])


def _spans(recording: Recording, table: str, rows: Numbers) -> tuple[Integers, Integers]:
    written, columns = recording.written(table), ["start", "end"]
    times = written.read(columns) if recording.live else written.peek(columns, 0)  # a live one is asked again
    start = look_up(times["start"], rows)
    return start, (look_up(times["end"], rows) - start).clip(min=0)


def _work_spans(recording: Recording) -> tuple[Integers, Integers]:
    times = recording.work_times
    is_timed = times.end != NO_TIME
    durations = np.where(is_timed, (times.end - times.start).clip(min=0), NO_TIME)
    return np.where(is_timed, times.start, recording.work["start"]), durations


def index_events(recording: Recording) -> EventIndex:
    """The sites of a growing recording are extended. The order is made anew, since times on the GPU come late."""
    with ThreadPoolExecutor(1, "gpuinspect events") as pool:  # nearly all of their time is in Arrow and numpy
        coding = pool.submit(coded_calls, recording)
        ranges, work = sources.coded_ranges(recording), sources.coded_work(recording)
        buffers, calls = sources.coded_buffers(recording), coding.result().coded
    coded = ranges, calls, work, buffers  # in the order of Source
    sites = [*sources.range_sites(recording, ranges), *call_sites(recording, calls, work)]
    sites += [*sources.work_sites(recording, work), *sources.buffer_sites(recording, buffers)]
    allocated = buffer_lifetimes(recording)["start"]
    spans = [_spans(recording, "ranges", ranges.rows), _spans(recording, "events", calls.rows), _work_spans(recording)]
    spans.append((allocated, np.full(len(allocated), NO_TIME)))
    is_access = np.array([site.kind == EventKind.HOST_ACCESS for site in sites[len(ranges.keys) :]], np.bool_)
    spans[Source.EVENTS][1][look_up(is_access, calls.codes)] = NO_TIME
    start, duration = (np.concatenate(parts) for parts in zip(*spans, strict=True))
    del spans

    order = np.argsort(start, kind="stable").astype(np.int32)
    start = look_up(start, order)
    duration = look_up(duration, order)
    first_sites = np.cumsum([0, *(len(part.keys) for part in coded)]).tolist()
    site = look_up(np.concatenate([part.codes + first for part, first in zip(coded, first_sites, strict=False)]), order)
    row = look_up(np.concatenate([part.rows for part in coded]), order)

    places, positions = np.empty(len(order), np.int32), {}
    places[order] = np.arange(len(order), dtype=np.int32)
    for source, part in zip(Source, coded, strict=True):
        positions[source], places = places[: len(part.rows)].copy(), places[len(part.rows) :]
    of_events = np.full(recording.count("events"), UNLISTED, np.int32)
    of_events[calls.rows] = positions[Source.EVENTS]
    return EventIndex(recording, sites, site, row, start, duration, {**positions, Source.EVENTS: of_events})
