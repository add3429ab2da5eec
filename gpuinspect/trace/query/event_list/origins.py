"""Leads from an event of the list to the recorded event that has its arguments."""

from __future__ import annotations

import threading
from collections import OrderedDict, defaultdict
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, Mask, Rows, groups, joined, taken
from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.growing import GrowingArray
from gpuinspect.trace.memo import Seen
from gpuinspect.trace.query.event_list.index import EventIndex, Source
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import from_columns

NO_ORIGIN = -1
ARGUMENT_COLUMNS = ("op", "flags", "address", "source", "size", "handle", "value", "payload")
_MOST_DECODED_BYTES = 128 << 20


def _has_arguments(ops: NDArray[np.uint8]) -> Mask:
    found: Mask = (ops == Op.LAUNCH) | (ops == Op.COPY) | (ops == Op.MEMSET)
    return found


class _QueuingEvents:
    """For each thread, the `row` of the event behind each piece of its work, with the `start` of the call."""

    def __init__(self) -> None:
        self._threads: dict[int, dict[str, GrowingArray]] = {}
        self._graphs: dict[tuple[int, int], list[int]] = {}  # the rows of each one's nodes, by process and number
        self._defining: dict[int, list[int]] = defaultdict(list)  # by thread

    def advance(self, recording: Recording, seen: Seen) -> dict[int, Columns]:
        columns = ["process", "thread", "op", "flags", "result", "start", "handle"]
        for first, events in recording.written("events").batches(columns, seen["events"]):
            done = (events["flags"] & (Flag.ENTRY | Flag.VOID) == 0) & (events["result"] == 0)
            direct = np.flatnonzero(_has_arguments(events["op"]) & done)
            pieces = joined({"call": direct, "row": first + direct}, *self._timed_nodes(first, events, done))
            pieces = taken(pieces, np.argsort(pieces["call"], kind="stable"))
            for thread, own in groups(events["thread"][pieces["call"]]):
                arrays = self._threads.setdefault(
                    thread, {"start": GrowingArray(np.int64), "row": GrowingArray(np.int32)}
                )
                arrays["start"].write_from(len(arrays["start"]), events["start"][pieces["call"][own]])
                arrays["row"].write_from(len(arrays["row"]), pieces["row"][own])
        return {thread: {name: array.view() for name, array in own.items()} for thread, own in self._threads.items()}

    def _timed_nodes(self, first: int, events: Columns, done: Mask) -> list[Columns]:
        """The nodes of such a replay are rows of work, and their arguments are in the graph's definition."""
        op, flags, found = events["op"], events["flags"], []
        is_node = _has_arguments(op) & (flags & Flag.NODE != 0) & (flags & Flag.VOID != 0)
        is_replay = (op == Op.GRAPH_LAUNCH) & (flags & Flag.NODES_TIMED != 0) & done
        rows = np.flatnonzero(is_node | is_replay | (op == Op.GRAPH_DEFINE))
        columns = (events[name][rows].tolist() for name in ("op", "process", "thread", "handle"))
        for row, operation, process, thread, graph in zip(rows.tolist(), *columns, strict=True):
            if operation == Op.GRAPH_DEFINE:
                self._graphs[process, graph] = self._defining[thread] = []
            elif operation != Op.GRAPH_LAUNCH:
                self._defining[thread].append(first + row)
            elif nodes := self._graphs.get((process, graph)):
                found.append({"call": np.full(len(nodes), row), "row": np.array(nodes)})
        return found


class _PlacesInCalls:
    """For each row of work, how many its call had queued before it."""

    def __init__(self) -> None:
        self._places = GrowingArray(np.int32)
        self._latest: dict[int, tuple[int, int]] = {}  # the start and the place of each thread's last one

    def advance(self, recording: Recording, seen: Seen) -> NDArray[np.int32]:
        work = recording.written("work").peek(["thread", "op", "start"], seen["work"])
        places = np.zeros(len(work["op"]), np.int32)
        for thread, own in groups(work["thread"], np.flatnonzero(_has_arguments(work["op"]))):
            start, place = self._latest.get(thread, (-1, 0))
            numbers, begins = np.arange(len(own)), np.diff(work["start"][own], prepend=start) != 0
            places[own] = numbers - np.maximum.accumulate(np.where(begins, numbers, -1 - place))
            self._latest[thread] = int(work["start"][own[-1]]), int(places[own[-1]])
        self._places.write_from(len(self._places), places)
        return self._places.view()


def origins_of_work(recording: Recording, rows: NDArray[Any]) -> Rows:
    """For each row of `work`, a row of `events`, or NO_ORIGIN."""
    origins = np.full(len(rows), NO_ORIGIN)
    if not len(rows) or recording.manifest.source:  # another tool's calls have no arguments
        return origins
    threads = recording.follow("queuing events", ["events"], _QueuingEvents, _QueuingEvents.advance)
    places = recording.follow("places in calls", ["work"], _PlacesInCalls, _PlacesInCalls.advance)[rows]
    work = taken(recording.columns("work", "thread", "op", "start"), rows)
    for thread, own in groups(work["thread"], np.flatnonzero(_has_arguments(work["op"]))):
        if queued := threads.get(thread):
            at = np.searchsorted(queued["start"], work["start"][own]) + places[own]
            is_there = (at < len(queued["row"])) & (queued["start"].take(at, mode="clip") == work["start"][own])
            origins[own[is_there]] = queued["row"][at[is_there]]
    return origins


def origins_of(index: EventIndex, positions: NDArray[Any]) -> Rows:
    """For each position, a row of `events`, or NO_ORIGIN."""
    origins = np.full(len(positions), NO_ORIGIN)
    calls, rows = index.from_source(Source.EVENTS, positions)
    origins[calls] = NO_ORIGIN if index.recording.manifest.source else rows
    work, rows = index.from_source(Source.WORK, positions)
    origins[work] = origins_of_work(index.recording, rows)
    return origins


class EventReader:
    """Reads a few rows of `events`. Their chunks stay decoded for a while, since the next rows are mostly near."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self._chunks = recording, recording.written("events")
        self._bounds = np.array([0, *accumulate(chunk.num_rows for chunk in self._chunks)])
        self._decoded: OrderedDict[int, pa.Table] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, rows: Rows) -> pa.Table:
        """The ARGUMENT_COLUMNS, in the order of the rows."""
        tables, order = [from_columns("events", {}, ARGUMENT_COLUMNS)], [rows[:0]]
        for number, own in groups(np.searchsorted(self._bounds, rows, "right") - 1):
            tables.append(self._chunk(number).take(rows[own] - self._bounds[number]))
            order.append(own)
        return pa.concat_tables(tables).take(np.argsort(np.concatenate(order))).combine_chunks()

    def _chunk(self, number: int) -> pa.Table:
        with self._lock:
            if number not in self._decoded:
                self._decoded[number] = self._chunks[number].select(list(ARGUMENT_COLUMNS))
            self._decoded.move_to_end(number)
            while len(self._decoded) > 1 and sum(own.nbytes for own in self._decoded.values()) > _MOST_DECODED_BYTES:
                self._decoded.popitem(last=False)
            return self._decoded[number]
