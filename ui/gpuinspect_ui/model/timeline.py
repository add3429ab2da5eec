"""Sorts calls, ranges and GPU work into the timeline's lanes, as they come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, Rows, groups, groups_by
from gpuinspect.trace.events import Flag, Op, is_about_blocks, is_observation
from gpuinspect.trace.gpu_times import WorkTimes
from gpuinspect.trace.growing import Revision
from gpuinspect.trace.memo import Seen
from gpuinspect.trace.query.active_part import calls_table, last_call_end
from gpuinspect.trace.query.graphs import describes_graph
from gpuinspect.trace.query.waits import WAIT_COLUMNS, is_wait, waits_of
from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Direction, Kind
from gpuinspect_ui.model.lanes import Activity, GrowingSpans, Lane, Spans, Timeline, work_times
from gpuinspect_ui.model.owners import Owner, process_prefix

# What the timeline looks up while it paints, and so must not have to decode.
PAINTED_WORK = ("id", "thread", "stream", "op", "start", "end", "kernel", "size", "direction", "graph")
_DEEPEST_RANGE = 3  # deeper ones share its lane
_PAGEABLE = 1 << 7  # beside an activity, in one byte
_NOT_DRAWN = 0

Layers = dict[int, tuple[Spans, ...]]  # by thread or stream


class _Lanes:
    """Spans by lane, and by a number that orders a lane's layers."""

    def __init__(self) -> None:
        self.spans: dict[tuple[int, ...], GrowingSpans] = defaultdict(GrowingSpans)

    def layers(self, only: Activity | None = None) -> Layers:
        """Without `only`, each number is an activity."""
        layers: Layers = {}
        for lane, number in sorted(self.spans, key=lambda key: (key[1] % _PAGEABLE, key[1])):
            if spans := self.spans[lane, number]:
                layer = spans.view(only or Activity(number % _PAGEABLE), number >= _PAGEABLE)
                layers[lane] = (*layers.get(lane, ()), layer)
        return layers


@dataclass(frozen=True)
class Calls:
    """What each thread did, whoever the chosen owner is."""

    table: str
    layers: Layers
    last_end: int
    host_accesses: Rows


def _call_activities(recording: Recording, calls: Columns) -> NDArray[np.uint8]:
    named = calls["api"] != 0
    if "flags" not in calls:  # another tool's work
        waits = (calls["op"] == Op.COPY) & np.isin(calls["start"], waits_of(recording)["start"])
        return np.select([~named, waits], [_NOT_DRAWN, Activity.WAIT], Activity.CALL).astype(np.uint8)
    op, flags = calls["op"], calls["flags"]
    activities = np.where(is_wait(calls), np.uint8(Activity.WAIT), np.uint8(Activity.CALL))
    activities *= ~is_about_blocks(op) & ~describes_graph(op)
    # To a query, "not ready" is an answer and no failure.
    is_query = (op >= Op.SYNC_STREAM) & (op <= Op.SYNC_CONTEXT) & (flags & Flag.ASYNC != 0)
    activities[(calls["result"] != 0) & ~is_query] = Activity.FAILED_CALL
    activities *= named & ~is_observation(op) & (flags & (Flag.ENTRY | Flag.VOID) == 0)
    return activities


class _CallLanes(_Lanes):
    def __init__(self, table: str) -> None:
        super().__init__()
        self._latest = Calls(table, {}, NO_TIME, np.zeros(0, np.intp))

    def advance(self, recording: Recording, seen: Seen) -> Calls:
        table, last_end, accesses = self._latest.table, self._latest.last_end, [self._latest.host_accesses]
        recording.columns(table, "api")  # for the spans' titles
        columns = ["thread", "api", "start", "end", *([*WAIT_COLUMNS, "result"] if table == "events" else ["op"])]
        for first, calls in recording.written(table).batches(columns, seen[table]):
            for key, rows in groups_by(calls["thread"], _call_activities(recording, calls)):
                if key[1] != _NOT_DRAWN:
                    self.spans[key].add(calls["start"].take(rows), calls["end"].take(rows), first + rows)
            last_end = last_call_end(last_end, calls)
            accesses.append(first + np.flatnonzero(calls["op"] == Op.HOST_ACCESS))
        self._latest = Calls(table, self.layers(), last_end, np.concatenate(accesses))
        return self._latest


def calls_of(recording: Recording) -> Calls:
    table = calls_table(recording)
    return recording.follow("call lanes", [table], partial(_CallLanes, table), _CallLanes.advance, table)


class _RangeLanes(_Lanes):
    def advance(self, recording: Recording, seen: Seen) -> Layers:
        first, ranges = seen["ranges"], recording.columns("ranges", "thread", "depth", "start", "end")
        for key, rows in groups_by(ranges["thread"][first:], np.minimum(ranges["depth"][first:], _DEEPEST_RANGE)):
            self.spans[key].add(ranges["start"][first + rows], ranges["end"][first + rows], first + rows)
        return self.layers(Activity.RANGE)


def _work_activities(work: Columns) -> NDArray[np.uint8]:
    by_op = np.full(256, Activity.HOST_FUNCTION, np.uint8)
    by_op[[Op.LAUNCH, Op.GRAPH_LAUNCH, Op.MEMSET]] = Activity.KERNEL, Activity.GRAPH_REPLAY, Activity.MEMSET
    by_direction = np.array([*map(Activity.of_copy, Direction)], np.uint8)
    pageable = (work["source_kind"] == Kind.PAGEABLE) | (work["destination_kind"] == Kind.PAGEABLE)
    copies = by_direction.take(work["direction"], mode="clip") | pageable * np.uint8(_PAGEABLE)
    return np.where(work["op"] == Op.COPY, copies, by_op.take(work["op"]))


class _StreamLanes(_Lanes):
    """Of finished work. A row moves when its time on the GPU arrives, or a wait shows that it has finished."""

    def __init__(self, owner: Owner) -> None:
        super().__init__()
        self._owner = owner
        self._earlier: WorkTimes | None = None

    def advance(self, recording: Recording, seen: Seen) -> Layers:
        times, earlier = recording.work_times, self._earlier
        changed = min(seen["work"], times.revision.first_change_since(earlier.revision if earlier else Revision()))
        if earlier and changed < seen["work"]:
            starts = recording.work["start"][changed : seen["work"]]
            earliest = int(np.where(earlier.end[changed:] == NO_TIME, starts, earlier.start[changed:]).min())
            for spans in self.spans.values():
                spans.take_back(changed, earliest)
        self._earlier = times
        columns = ["stream", "op", "direction", "source_kind", "destination_kind", *self._owner.columns]
        for first, work in recording.written("work").batches(columns, changed):
            activities = _work_activities(work) * self._owner.mask(work)
            begin, end = np.searchsorted(times.unfinished, [first, first + len(activities)])
            activities[times.unfinished[begin:end] - first] = _NOT_DRAWN
            for key, rows in groups_by(work["stream"], activities):
                if key[1] != _NOT_DRAWN:
                    self.spans[key].add(*work_times(recording, rows := first + rows), rows)
        return self.layers()


def stream_layers(recording: Recording, owner: Owner) -> Layers:
    work = recording.columns("work", *PAINTED_WORK, *owner.columns)
    tables = "work", "gpu_times", "stream_progress"
    layers = dict(recording.follow("stream lanes", tables, partial(_StreamLanes, owner), _StreamLanes.advance, owner))
    unfinished = recording.work_times.unfinished
    owned = owner.mask({column: work[column][unfinished] for column in ("stream", *owner.columns)})
    for stream, rows in groups(work["stream"], unfinished[owned]):
        layers[stream] = (Spans.of(Activity.UNFINISHED, *work_times(recording, rows), rows), *layers.get(stream, ()))
    return layers


def _thread_lanes(recording: Recording, threads: Iterable[int]) -> list[Lane]:
    layers, lanes = dict(calls_of(recording).layers), []
    ranges = recording.follow("range lanes", ["ranges"], _RangeLanes, _RangeLanes.advance)
    for row, call in enumerate(recording.open_calls):
        spans = Spans.of(Activity.OPEN_CALL, np.array([call.start]), np.array([recording.duration]), np.array([row]))
        layers[call.thread] = (spans, *layers.get(call.thread, ()))
    for thread in threads:
        lanes.append(Lane(recording.catalog.threads[thread].name, layers.get(thread, ()), thread=thread))
        for level, spans in enumerate(ranges.get(thread, ())):
            lanes.append(Lane("" if level else "ranges", (spans,), is_ranges=True))
    return lanes


def build_timeline(recording: Recording, owner: Owner, owners: list[Owner]) -> Timeline:
    layers, lanes = stream_layers(recording, owner), []
    streams: dict[int, list[Lane]] = {}
    for stream in recording.streams.values():
        if stream.id in layers:
            streams.setdefault(stream.context, []).append(Lane(stream.name, layers[stream.id], stream=stream.id))

    def add_group(heading: str, members: list[Lane]) -> None:
        lanes.extend([Lane(heading), *members] if members else [])

    for process in (each.process for each in owners if each.process and each.context is None):
        prefix = process_prefix(recording, process)
        threads = {each.thread for each in owners if each.thread and each.process == process and owner.includes(each)}
        add_group(f"{prefix}host threads", _thread_lanes(recording, sorted(threads)))
        for context in recording.contexts.values():
            if context.process == process:
                gpu = f" on GPU {context.device}" if context.device >= 0 else ""
                add_group(prefix + context.label + gpu, streams.pop(context.id, []))
    add_group("unknown context", [lane for strays in streams.values() for lane in strays])
    calls = recording.written(calls_of(recording).table)
    return Timeline(lanes, calls, calls.column("api"), recording.columns("ranges", "thread", "name", "start", "end"))
