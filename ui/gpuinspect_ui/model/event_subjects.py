"""Between positions in the list of events and what the panes select."""

from __future__ import annotations

import numpy as np

from gpuinspect.trace.arrays import Mask, find_sorted
from gpuinspect.trace.query.event_list.index import EventIndex, Source
from gpuinspect.trace.query.event_list.sites import EventKind
from gpuinspect.trace.query.memory_changes import buffer_lifetimes
from gpuinspect_ui.model.owners import Owner
from gpuinspect_ui.model.query import Subject
from gpuinspect_ui.model.timeline import calls_of


def subject_at(index: EventIndex, position: int) -> Subject:
    row = int(index.row[position])
    match Source.of(index.site_at(position).kind):
        case Source.WORK:
            return Subject("work", int(index.recording.work["id"][row]))
        case Source.BUFFERS:
            return Subject("buffer", int(buffer_lifetimes(index.recording)["id"][row]))
        case Source.RANGES:
            return Subject("range", row)
    return Subject("event", row)


def position_of(index: EventIndex, subject: Subject | None) -> int | None:
    recording = index.recording
    match subject:
        case Subject("work" | "buffer" as kind, key) if 0 < key < 2**63:
            source, rows = (
                (Source.WORK, recording.work) if kind == "work" else (Source.BUFFERS, buffer_lifetimes(recording))
            )
            return index.position_of(source, int(find_sorted(rows["id"], np.array([key]))[0]))
        case Subject("range", row):
            return index.position_of(Source.RANGES, row)
        case Subject("call", row) if calls_of(recording).table == "work":
            return _call_that_queued(index, row)
        case Subject("call" | "event" | "graph", row):
            return index.position_of(Source.EVENTS, row)
    return None


def _call_that_queued(index: EventIndex, row: int) -> int | None:
    start, thread = (int(index.recording.work[column][row]) for column in ("start", "thread"))
    together = range(*np.searchsorted(index.start, [start, start + 1]).tolist())
    sites = ((position, index.site_at(position)) for position in together)
    return next((position for position, site in sites if site.kind == EventKind.CALL and site.thread == thread), None)


def sites_of(index: EventIndex, owner: Owner) -> Mask:
    """A range has no context, and goes with its thread."""
    sites = index.site_columns
    of_thread = Owner(owner.process, None, owner.thread).mask(sites)
    found: Mask = owner.mask(sites) | (of_thread & (sites["kind"] == EventKind.RANGE))
    return found
