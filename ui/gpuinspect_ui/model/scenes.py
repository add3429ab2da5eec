"""Stretches of time that are worth looking at, and what connects one lane with another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Rows, find_sorted, groups
from gpuinspect.trace.findings import FAILED, Finding, Place
from gpuinspect.trace.query.active_part import active_part
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect_ui.model.lanes import Timeline, work_times
from gpuinspect_ui.model.timeline import calls_of

_NEARBY_NANOSECONDS = 250_000_000
_LEAST_MARGIN_NANOSECONDS = 20_000
_BUILD_UP = ("leak", "out-of-memory", "stray-context")
RACES = ("unsynchronized-host-read", "unsynchronized-host-write", "stream-race")


@dataclass(frozen=True)
class Race:
    """Work that was under way, or at least not waited for, when something else touched its memory."""

    victim: Place
    start: int
    end: int


def busy_stretch(recording: Recording) -> tuple[int, int]:
    first, last = active_part(recording, calls_of(recording).last_end)
    if recording.dropped and recording.dropped.is_chosen and not recording.live and (kept := recording.kept):
        return (max(first, kept[0]), min(last, kept[1])) if first < kept[1] and last > kept[0] else kept
    return first, last


def work_rows(recording: Recording, ids: Rows) -> Rows:
    """-1 for an id that the recording does not have."""
    return find_sorted(recording.work["id"], ids)


def work_row(recording: Recording, work_id: int) -> int | None:
    row = int(work_rows(recording, np.array([work_id]))[0]) if 0 < work_id < 2**63 else -1
    return None if row < 0 else row


def work_span(recording: Recording, work_id: int) -> tuple[int, int] | None:
    """When a piece of work ran on the GPU; failing that, when it was queued."""
    if (row := work_row(recording, work_id)) is None:
        return None
    work = recording.work
    prefix = "" if work["gpu_end"][row] == NO_TIME else "gpu_"
    return int(work[f"{prefix}start"][row]), int(work[f"{prefix}end"][row])


def with_margin(times: list[int]) -> tuple[float, float]:
    margin = max(0.4 * (max(times) - min(times)), _LEAST_MARGIN_NANOSECONDS)
    return min(times) - margin, max(times) + margin


def scene_of(recording: Recording, timeline: Timeline, finding: Finding) -> tuple[float, float] | None:
    """A finding's own call, with the GPU work that it involves or else the steps that were close in time.

    None for what only makes sense against the whole run.
    """
    if finding.rule in _BUILD_UP or finding.severity == FAILED:
        return None
    times = []
    for place in finding.places:
        if span := work_span(recording, place.work):
            times += [place.time, *span]
    times = times or [place.time for place in finding.places if abs(place.time - finding.time) < _NEARBY_NANOSECONDS]
    times.append(finding.time)
    lane = timeline.thread_lanes.get(finding.places[0].thread)
    for spans in () if lane is None else timeline.lanes[lane].layers:
        if (index := spans.touching(np.array([finding.time, finding.time + 1]))[0]) >= 0:
            times += [int(spans.starts[index]), int(spans.ends[index])]
    return with_margin(times)


def race_of(recording: Recording, finding: Finding) -> Race | None:
    """Order comes from waits and not from the clock, so work that happened to end early is still unsafe."""
    for place in finding.places[1:] if finding.rule in RACES else ():
        if (row := work_row(recording, place.work)) is not None:
            end = int(work_times(recording, np.array([row]))[1][0])
            intruder = work_span(recording, finding.places[0].work) or (finding.time,)
            return Race(place, min(place.time, finding.time), max(end, intruder[0]))
    return None


def event_arrows(recording: Recording) -> Columns:
    """From where each event was reached to where its waiter went on, in order of the latter."""
    edges, work = recording.columns("edges"), recording.work
    rows = work_rows(recording, edges["from_work"])
    edges["from_time"] = edges["record_time"].copy()
    edges["from_time"][rows >= 0] = np.maximum(work["gpu_end"][rows[rows >= 0]], edges["record_time"][rows >= 0])
    edges["to_time"] = np.maximum(edges["wait_end"], edges["from_time"])
    waiters = dict(groups(edges["to_stream"], np.flatnonzero(edges["to_stream"])))
    for stream, queued in groups(work["stream"]) if waiters else ():
        if (own := waiters.get(stream)) is not None:
            following = np.searchsorted(np.maximum.accumulate(work["start"][queued]), edges["wait_start"][own])
            own, following = own[following < len(queued)], following[following < len(queued)]
            edges["to_time"][own] = np.maximum(edges["to_time"][own], work["gpu_start"][queued[following]])
    order = np.argsort(edges["to_time"], kind="stable")
    return {name: edges[name][order] for name in ("from_stream", "from_time", "to_stream", "to_thread", "to_time")}
