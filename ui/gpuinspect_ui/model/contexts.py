"""Threads against contexts: which was current when, who made and ended it, and whose memory each thread touched."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from gpuinspect.trace.events import Op
from gpuinspect.trace.recording import Columns, Recording
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.lanes import Activity, Spans
from gpuinspect_ui.model.owners import Owner
from gpuinspect_ui.model.scenes import work_rows
from gpuinspect_ui.model.steps import groups


@dataclass
class Cell:
    current: Spans | None = None
    current_time: int = 0
    is_current: bool = False  # at the time cursor, or now in a live run
    created: int | None = None
    destroyed: int | None = None
    allocated: int = 0  # buffers
    touched: int = 0


@dataclass(frozen=True)
class ContextGrid:
    threads: list[int]
    contexts: list[int]
    cells: dict[tuple[int, int], Cell] = field(default_factory=dict)  # by thread and context
    knows_current: bool = True


def _add_current(recording: Recording, cells: dict[tuple[int, int], Cell], now: int) -> None:
    events = recording.columns("events", "op", "thread", "context", "start")
    switches = np.flatnonzero(np.isin(events["op"], [Op.CONTEXT_SET, Op.THREAD_EXIT]) & (events["start"] <= now))
    for thread, rows in groups(events["thread"], switches):
        process = recording.catalog.processes.get(recording.catalog.thread(thread).process)
        starts = events["start"][rows]
        ends = np.append(starts[1:], now if not process or process.end is None else min(now, process.end))
        for key, own in groups(np.where(events["op"][rows] == Op.THREAD_EXIT, 0, events["context"][rows])):
            if context := recording.contexts.get(key):
                until = ends[own] if context.end is None else np.minimum(ends[own], context.end)
                cell = cells[thread, key]
                cell.current = spans = Spans.of(Activity.CALL, starts[own], until, own)
                cell.current_time = int((spans.ends - spans.starts).sum())
                cell.is_current = bool(until.max() >= now)


def _add_touches(
    recording: Recording, buffers: Buffers, uses: Columns, cells: dict[tuple[int, int], Cell], now: int
) -> None:
    work, launches = recording.work, work_rows(recording, uses["work"])
    copies, known = np.flatnonzero((work["op"] != Op.LAUNCH) & (work["start"] <= now)), np.flatnonzero(launches >= 0)
    known = known[work["start"][launches[known]] <= now]
    # A call that failed queued nothing, and the host's own accesses are no work.
    tried = [f for f in recording.findings if 0 < f.buffer < 2**32 and f.time <= now and f.rule != "leak"]
    threads = [work["thread"][copies]] * 2 + [work["thread"][launches[known]], [f.places[0].thread for f in tried]]
    ids = [work["source"][copies], work["destination"][copies], uses["buffer"][known], [f.buffer for f in tried]]
    all_ids = np.concatenate([np.asarray(part, np.uint32) for part in ids])
    for thread, own in groups(np.concatenate([np.asarray(part, np.int64) for part in threads])):
        rows = buffers.rows_of(np.unique(all_ids[own]))
        for context, touched in groups(buffers.rows["context"], rows[rows >= 0]):
            cells[thread, context].touched = len(touched)


def grid_of_contexts(
    recording: Recording, buffers: Buffers, uses: Columns, owners: list[Owner], owner: Owner, moment: int | None
) -> ContextGrid:
    now = recording.duration if moment is None else moment
    cells: dict[tuple[int, int], Cell] = defaultdict(Cell)
    _add_current(recording, cells, now)
    _add_touches(recording, buffers, uses, cells, now)
    for thread, rows in groups(
        buffers.rows["thread"], np.flatnonzero(buffers.is_held & (buffers.rows["start"] <= now))
    ):
        for key, own in groups(buffers.rows["context"], rows):
            cells[thread, key].allocated = len(own)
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
