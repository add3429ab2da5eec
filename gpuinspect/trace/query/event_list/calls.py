"""The recorder's events as the calls and host accesses that a person would count."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Columns, Mask, groups, joined, taken
from gpuinspect.trace.events import LEGACY_STREAM, PER_THREAD_STREAM, Flag, Op, is_about_blocks, is_observation
from gpuinspect.trace.growing import GrowingArray
from gpuinspect.trace.memo import Seen
from gpuinspect.trace.query.event_list.sites import CodedRows, EventKind, RowCoder, Site
from gpuinspect.trace.query.graphs import describes_graph
from gpuinspect.trace.recording import Recording

_KEY = ("process", "thread", "context", "stream", "stack", "api", "result", "op")
_POINTERS = {"row": np.int32, "address": np.uint64, "size": np.uint64}
_POINTING_OPS = (Op.ALLOCATE, Op.FREE, Op.ALIAS, Op.EXPORT, Op.COPY, Op.MEMSET, Op.HOST_ACCESS)
# The runtime does these inside whichever call comes first, and they have that call's name.
_IMPLIED: dict[int, str] = {Op.CONTEXT_CREATE: "creates a context", Op.CONTEXT_SET: "sets the context"}


@dataclass(frozen=True)
class Calls:
    coded: CodedRows
    pointers: Columns  # each `address` that a `row` names, with the `size` of what it means there


class _CallCoder:
    def __init__(self) -> None:
        self._coder = RowCoder()
        self._pointers = {name: GrowingArray(kind) for name, kind in _POINTERS.items()}
        self._latest: dict[int, tuple[int, int]] = {}  # the start and the name of each thread's last call

    def advance(self, recording: Recording, seen: Seen) -> Calls:
        columns, pointers = [*_KEY, "flags", "start", "address", "source", "size"], []
        for first, events in recording.written("events").batches(columns, seen["events"]):
            rows = np.flatnonzero(self._listed(events))
            own = taken(events, rows)
            # Older traces, and deep runs, have a replay's steps in the place of its call.
            own["op"] = np.where(own["flags"] & Flag.NODE, np.uint8(Op.GRAPH_LAUNCH), own["op"])
            own["op"][events["op"][rows] == Op.HOST_ACCESS] = Op.HOST_ACCESS
            writes = (own["op"] == Op.HOST_ACCESS) & (own["flags"] & Flag.WRITE != 0)
            self._coder.add(first + rows, {**{name: own[name] for name in _KEY}, "writes": writes}, start=own["start"])
            for column, ops in (("address", _POINTING_OPS), ("source", (Op.COPY,))):
                named = np.flatnonzero(np.isin(own["op"], ops) & (own[column] != 0))
                pointers.append({"row": first + rows[named], "address": own[column][named], "size": own["size"][named]})
        for name, values in joined(*pointers).items() if pointers else ():
            self._pointers[name].write_from(len(self._pointers[name]), values)
        return Calls(self._coder.view(), {name: array.view() for name, array in self._pointers.items()})

    def _listed(self, events: Columns) -> Mask:
        """A call that does several things, such as a batch of copies, has an event for each. The first counts."""
        op = events["op"]
        listed = (events["api"] != 0) & (events["flags"] & (Flag.ENTRY | Flag.VOID) == 0)
        listed &= (
            ~is_about_blocks(op) & ~describes_graph(op) & ~is_observation(op) & (op != Op.LOST) & (op != Op.SEGFAULT)
        )
        for thread, own in groups(events["thread"], np.flatnonzero(listed & ~np.isin(op, list(_IMPLIED)))):
            starts, names = events["start"][own], events["api"][own]
            listed[own[1:]] = (starts[1:] != starts[:-1]) | (names[1:] != names[:-1])
            listed[own[0]] = self._latest.get(thread) != (starts[0], names[0])
            self._latest[thread] = int(starts[-1]), int(names[-1])
        found: Mask = listed | (op == Op.HOST_ACCESS)
        return found


def coded_calls(recording: Recording) -> Calls:
    return recording.follow("coded calls", ["events"], _CallCoder, _CallCoder.advance)


def _stream_key(call: dict[str, int]) -> tuple[int, ...]:
    """Each context has its own default streams."""
    handle = call["stream"]
    context = call["context"] if handle in (LEGACY_STREAM, PER_THREAD_STREAM) else 0
    return call["process"], handle, context, call["thread"] if handle == PER_THREAD_STREAM else 0


def _streams_by_handle(recording: Recording, calls: CodedRows, work: CodedRows) -> dict[tuple[int, ...], int]:
    """A stream's row lacks its handle. It starts with the first call that names it, and work starts with its call."""
    created = {(stream.process, stream.start): stream.id for stream in reversed(recording.streams.values())}
    queued = {(key["thread"], key["start"], key["op"]): key["stream"] for key in work.keys}
    found: dict[tuple[int, ...], int] = {}
    for call in calls.keys:
        stream = queued.get((call["thread"], call["start"], call["op"]))
        if call["stream"] and (stream := stream or created.get((call["process"], call["start"]))):
            found.setdefault(_stream_key(call), stream)
    return found


def call_sites(recording: Recording, calls: CodedRows, work: CodedRows) -> list[Site]:
    contexts = {(context.process, context.number): context.id for context in recording.contexts.values()}
    streams = _streams_by_handle(recording, calls, work)

    def site(key: dict[str, int]) -> Site:
        owner = key["process"], key["thread"], contexts.get((key["process"], key["context"]), 0)
        if key["op"] == Op.HOST_ACCESS:
            return Site(EventKind.HOST_ACCESS, "host write" if key["writes"] else "host read", *owner, 0, key["stack"])
        name = recording.catalog.name(key["api"])
        if key["op"] in _IMPLIED and not recording.manifest.source:
            name += f" ({_IMPLIED[key['op']]})"
        stream = streams.get(_stream_key(key), 0)
        return Site(EventKind.CALL, name, *owner, stream, key["stack"], api=key["api"], result=key["result"])

    return [*map(site, calls.keys)]
