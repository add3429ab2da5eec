"""One buffer's life: its allocation, each copy, launch, graph replay and host access, and its end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Rows, distinct, groups
from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.findings import Place
from gpuinspect.trace.query.buffers import buffer_columns
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Mode, from_rows
from gpuinspect.wording import listed
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.lanes import Activity, Spans, work_times
from gpuinspect_ui.model.scenes import work_rows
from gpuinspect_ui.model.spans import work_title
from gpuinspect_ui.model.timeline import calls_of

_STEPS_AT_EACH_END = 25
_MOST_RANGES = 3
_ACCESS_COLUMNS = ("process", "thread", "stack", "flags", "start", "address")


@dataclass(frozen=True)
class Life:
    buffer: int
    start: int
    end: int | None
    steps: list[Place]  # in order of time
    skipped: int  # uses left out of the steps, after the one with the index `skipped_after`
    skipped_after: int
    copies: int
    launches: int
    replays: int
    host_accesses: int
    on_streams: dict[int, Spans]
    on_threads: dict[int, Spans]


def describe_use(uses: Columns, rows: Rows) -> str:
    """What one launch did with one buffer, as in "reads bytes 0–4,095 of"."""
    parts = []
    for bit, verb in ((Mode.READ, "reads"), (Mode.WRITTEN, "writes")):
        own = rows[uses["mode"][rows] & bit != 0]
        extents = sorted(zip(uses["begin"][own].tolist(), uses["end"][own].tolist(), strict=True))
        ranges = [f"{begin:,}–{end - 1:,}" for begin, end in extents[:_MOST_RANGES]]
        ranges += [f"{len(extents) - _MOST_RANGES:,} more ranges"] * (len(extents) > _MOST_RANGES)
        parts += [f"{verb} bytes {listed(ranges)}"] if ranges else []
    return ", and ".join(parts) + " of" if parts else "is given"


def work_place(recording: Recording, row: int, label: str) -> Place:
    ids = (int(recording.work[name][row]) for name in ("stack", "thread", "context", "stream", "id", "start"))
    return Place(label, *ids)


def _rows_at(recording: Recording, name: str, rows: Rows, *columns: str) -> Columns:
    """Reads only the chunks that hold one, since all of a column may take hundreds of megabytes."""
    tables, first = [from_rows(name, [])], 0
    for chunk in recording.chunks.get(name, ()):
        begin, end = np.searchsorted(rows, [first, first + chunk.num_rows])
        if begin < end:
            tables.append(chunk.select(list(columns)).take(rows[begin:end] - first))
        first += chunk.num_rows
    return {column: np.concatenate([table[column].to_numpy() for table in tables]) for column in columns}


def uses_where(recording: Recording, column: str, value: int) -> Columns:
    rows = np.flatnonzero(recording.columns("uses", column)[column] == value)
    return _rows_at(recording, "uses", rows, "work", "buffer", "mode", "begin", "end")


def _host_accesses(recording: Recording, buffer: dict[str, int]) -> Columns:
    found = _rows_at(recording, "events", calls_of(recording).host_accesses, *_ACCESS_COLUMNS)
    end = recording.duration if buffer["end"] == NO_TIME else buffer["end"]
    own = (found["process"] == buffer["process"]) & (found["start"] >= buffer["start"]) & (found["start"] <= end)
    own &= (found["address"] >= buffer["address"]) & (found["address"] < buffer["address"] + buffer["size"])
    return {name: values[own] for name, values in found.items()}


def trace_life(recording: Recording, buffers: Buffers, buffer_id: int) -> Life | None:
    if not (buffer := buffers.find(buffer_id)):
        return None
    work, catalog = recording.work, recording.catalog
    uses = uses_where(recording, "buffer", buffer_id)
    launches = work_rows(recording, distinct(uses["work"]))
    launches = launches[launches >= 0]
    copies = np.flatnonzero((work["source"] == buffer_id) | (work["destination"] == buffer_id))
    in_graphs = recording.columns("graph_uses")
    replays = np.flatnonzero(np.isin(work["graph"], in_graphs["graph"][in_graphs["buffer"] == buffer_id]))
    rows, accesses = np.concatenate([launches, copies, replays]), _host_accesses(recording, buffer)

    def step(index: int) -> Place:
        if index >= len(rows):
            access = {name: int(values[index - len(rows)]) for name, values in accesses.items()}
            verb = "writes" if access["flags"] & Flag.WRITE else "reads"
            label = f"the host {verb} byte {access['address'] - buffer['address']:,}"
            return Place(label, access["stack"], access["thread"], time=access["start"])
        row = int(rows[index])
        if index < len(launches):
            verb = describe_use(uses, np.flatnonzero(uses["work"] == work["id"][row]))
        elif work["op"][row] == Op.GRAPH_LAUNCH:
            verb = "uses"
        else:
            roles = (("source", "reads"), ("destination", "writes"))
            verb = " and ".join(verb for end, verb in roles if work[end][row] == buffer_id)
        return work_place(recording, row, f"{work_title(recording, row)} {verb} it")

    order = np.argsort(np.concatenate([work["start"][rows], accesses["start"]]), kind="stable")
    skipped = max(0, len(order) - 2 * _STEPS_AT_EACH_END)
    shown = np.delete(order, slice(_STEPS_AT_EACH_END, _STEPS_AT_EACH_END + skipped))
    origin = f"allocated by {catalog.names[buffer['api']]}" if buffer["api"] in catalog.names else "allocated"
    steps = [Place(origin, buffer["stack"], buffer["thread"], buffer["context"], time=buffer["start"])]
    steps += map(step, shown.tolist())
    end = None if buffer["end"] == NO_TIME else buffer["end"]
    if end is not None:
        freed = buffer_columns(recording, "end_stack", "end_thread").rows
        stack, thread = (int(freed[name][buffer["row"]]) for name in ("end_stack", "end_thread"))
        steps.append(Place("freed", stack, thread, time=end))
    ends = [place for place in steps[:1] + steps[-1:] if not place.work]
    threads = np.concatenate([accesses["thread"], [place.thread for place in ends]]).astype(np.int64)
    times = np.concatenate([accesses["start"], [place.time for place in ends]]).astype(np.int64)
    on_threads = {key: Spans.of(Activity.CALL, times[own], times[own], own) for key, own in groups(threads)}
    on_streams = {
        key: Spans.of(Activity.KERNEL, *work_times(recording, own), own) for key, own in groups(work["stream"], rows)
    }
    counts = len(copies), len(launches), len(replays), len(accesses["start"])
    return Life(buffer_id, buffer["start"], end, steps, skipped, _STEPS_AT_EACH_END, *counts, on_streams, on_threads)
