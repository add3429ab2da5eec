"""Threads against contexts: which was current when, who made and ended it, and whose memory each thread touched."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import ColumnsView, Mask, Rows, combinations, distinct, groups, groups_by
from gpuinspect.trace.events import Op
from gpuinspect.trace.query.graphs import count_rows
from gpuinspect.trace.recording import Recording
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.lanes import Activity, Spans
from gpuinspect_ui.model.owners import Owner
from gpuinspect_ui.model.scenes import work_rows


@dataclass
class Cell:
    current: Spans | None = None
    current_time: int = 0
    is_current: bool = False  # at the time cursor, or now in a live run
    created: int | None = None
    destroyed: int | None = None
    allocated: int = 0  # buffers
    touched: int = 0
    queued: int = 0  # pieces of work, each node of a graph replay among them


@dataclass(frozen=True)
class ContextGrid:
    threads: list[int]
    contexts: list[int]
    cells: dict[tuple[int, int], Cell] = field(default_factory=dict)  # by thread and context
    knows_current: bool = True


def _add_current(recording: Recording, cells: dict[tuple[int, int], Cell], now: int) -> None:
    events = recording.columns("events", "op", "thread", "context", "start")
    by_number = {(context.process, context.number): context for context in recording.contexts.values()}  # as in events
    switches = np.flatnonzero((events["op"] == Op.CONTEXT_SET) | (events["op"] == Op.THREAD_EXIT))
    switches = switches[events["start"][switches] <= now]
    for thread, rows in groups(events["thread"], switches):
        process = recording.catalog.processes.get(recording.catalog.thread(thread).process)
        starts = events["start"][rows]
        ends = np.append(starts[1:], now if not process or process.end is None else min(now, process.end))
        for number, own in groups(np.where(events["op"][rows] == Op.THREAD_EXIT, 0, events["context"][rows])):
            if context := by_number.get((process.id if process else 0, number)):
                until = ends[own] if context.end is None else np.minimum(ends[own], context.end)
                cell = cells[thread, context.id]
                cell.current = spans = Spans.of(Activity.CALL, starts[own], until, own)
                cell.current_time = int((spans.ends - spans.starts).sum())
                cell.is_current = bool(until.max() >= now)


def _uses(recording: Recording, now: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Threads, and the buffers that they used."""
    work = recording.work
    copies = np.flatnonzero((work["op"] != Op.LAUNCH) & (work["start"] <= now))
    for end in ("source", "destination"):
        yield work["thread"][copies], work[end][copies]
    replays, uses = copies[work["op"][copies] == Op.GRAPH_LAUNCH], recording.columns("graph_uses")
    by_graph = dict(groups(uses["graph"]))
    for thread, graph in combinations(work["thread"][replays], work["graph"][replays])[0]:
        if (own := by_graph.get(graph)) is not None:
            yield np.full(len(own), thread), uses["buffer"][own]
    for chunk in recording.chunks.get("uses", ()):
        ids, buffers = (column.to_numpy() for column in chunk.select(["work", "buffer"]).columns)
        launches = work_rows(recording, ids)
        known = np.flatnonzero(launches >= 0)
        known = known[work["start"][launches[known]] <= now]
        yield work["thread"][launches[known]], buffers[known]
    # A call that failed queued nothing, and the host's own accesses are no work.
    tried = [f for f in recording.findings if 0 < f.buffer < 2**64 and f.time <= now and f.rule != "leak"]
    yield np.array([f.places[0].thread % 2**32 for f in tried]), np.array([f.buffer for f in tried], np.uint64)


def _add_uses(recording: Recording, buffers: Buffers, cells: dict[tuple[int, int], Cell], now: int) -> None:
    by_thread: dict[int, list[NDArray[Any]]] = {}
    for threads, ids in _uses(recording, now):
        for thread, own in groups(threads):
            by_thread.setdefault(thread, []).append(distinct(ids[own]))
    for thread, parts in by_thread.items():
        rows = buffers.rows_of(distinct(np.concatenate(parts)))
        for context, touched in groups(buffers.rows["context"], rows[rows >= 0]):
            cells[thread, context].touched = len(touched)


def _by_cell(table: ColumnsView, selected: Mask) -> Iterator[tuple[tuple[int, int], Rows]]:
    rows = np.flatnonzero(selected)
    for (thread, context), own in groups_by(table["thread"][rows], table["context"][rows]):
        yield (thread, context), rows[own]


def grid_of_contexts(
    recording: Recording, buffers: Buffers, owners: list[Owner], owner: Owner, moment: int | None
) -> ContextGrid:
    now = recording.duration if moment is None else moment
    cells: dict[tuple[int, int], Cell] = defaultdict(Cell)
    _add_current(recording, cells, now)
    _add_uses(recording, buffers, cells, now)
    for key, rows in _by_cell(buffers.rows, buffers.is_held & (buffers.rows["start"] <= now)):
        cells[key].allocated = len(rows)
    for key, rows in _by_cell(recording.work, recording.work["start"] <= now):
        cells[key].queued = count_rows(recording, rows).rows.total()
    contexts = [
        context
        for context in recording.contexts.values()
        if owner.process in (None, context.process)
        and (owner.thread or owner.context in (None, context.id))
        and (moment is None or context.start <= moment)
    ]
    for context in contexts if not recording.manifest.source else ():
        cells[context.thread, context.id].created = context.start
        if context.end is not None and context.end <= now:
            cells[context.end_thread, context.id].destroyed = context.end
    threads = {
        (each.process, each.thread): each.thread
        for each in owners
        if each.thread and owner.process in (None, each.process) and owner.thread in (None, each.thread)
    }
    shown = [threads[key] for key in sorted(threads)]
    return ContextGrid(shown, [context.id for context in contexts], dict(cells), not recording.manifest.source)
