"""Stretches of time that are worth looking at."""

from __future__ import annotations

import numpy as np

from gpuinspect.trace.findings import Finding
from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect_ui.model.lanes import Timeline

_NEARBY_NANOSECONDS = 250_000_000
_LEAST_MARGIN_NANOSECONDS = 20_000


def busy_stretch(recording: Recording) -> tuple[int, int]:
    """The run without the start and the shutdown of CUDA, which can take far longer than all that a program does."""
    work, events = recording.work, recording.columns("events", "api", "start", "end")
    moments = np.array([finding.time for finding in recording.findings], np.int64)
    starts = np.concatenate([recording.allocations["start"], work["start"], moments])
    ends = np.concatenate([events["end"][events["api"] != 0], work["gpu_end"], starts])
    first = int((starts if len(starts) else events["start"]).min(initial=recording.duration))
    if recording.live or recording.open_calls or work["unfinished"].any():
        return first, recording.duration
    return (first, int(ends.max())) if len(ends) else (0, recording.duration)


def work_span(recording: Recording, work_id: int) -> tuple[int, int] | None:
    """When a piece of work ran on the GPU; failing that, when it was queued."""
    work = recording.work
    row = int(np.searchsorted(work["id"], np.uint64(max(0, work_id))))
    if row == len(work["id"]) or work["id"][row] != work_id:
        return None
    prefix = "" if work["gpu_end"][row] == NO_TIME else "gpu_"
    return int(work[f"{prefix}start"][row]), int(work[f"{prefix}end"][row])


def scene_of(recording: Recording, timeline: Timeline, finding: Finding) -> tuple[float, float]:
    """A finding's own call, with the GPU work that it involves or else the steps that were close in time."""
    times = []
    for place in finding.places:
        if span := work_span(recording, place.work):
            times += [place.time, *span]
    times = times or [place.time for place in finding.places if abs(place.time - finding.time) < _NEARBY_NANOSECONDS]
    times.append(finding.time)
    for lane in timeline.lanes:
        for spans in lane.layers if lane.thread == finding.places[0].thread != 0 else ():
            if (index := spans.touching(np.array([finding.time, finding.time + 1]))[0]) >= 0:
                times += [int(spans.starts[index]), int(spans.ends[index])]
    margin = max(0.4 * (max(times) - min(times)), _LEAST_MARGIN_NANOSECONDS)
    return min(times) - margin, max(times) + margin
