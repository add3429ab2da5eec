"""The part of a run between the start and the shutdown of CUDA, either of which can outlast all that it does."""

from __future__ import annotations

import numpy as np

from gpuinspect.trace.arrays import Columns
from gpuinspect.trace.query.memory_changes import buffer_lifetimes, memory_changes
from gpuinspect.trace.recording import NO_TIME, Recording


def calls_table(recording: Recording) -> str:
    """Another tool's file has only the calls that queued work."""
    return "work" if recording.manifest.source else "events"


def last_call_end(known: int, calls: Columns) -> int:
    return int(np.where(calls["api"] != 0, calls["end"], NO_TIME).max(initial=known))


def active_start(recording: Recording) -> int:
    """The first allocation, work or finding; failing those, the first call."""
    memory = memory_changes(recording)
    starts = [*memory.driver.times[:1].tolist(), *memory.held.times[:1].tolist(), *recording.extent("work", "start")]
    starts += [finding.time for finding in recording.findings]
    return int(min(starts or [recording.duration, *recording.extent(calls_table(recording), "start")]))


def active_part(recording: Recording, last_call: int | None = None) -> tuple[int, int]:
    """`last_call` saves a pass over the calls, for one who already knows when the last of them ended."""
    first, times = active_start(recording), recording.work_times
    if recording.live or recording.open_calls or len(times.unfinished):
        return first, recording.duration
    if last_call is None:
        last_call = recording.fold("last call", calls_table(recording), ["api", "end"], last_call_end, NO_TIME)
    buffers = buffer_lifetimes(recording)
    ends = [buffers["start"], times.end, *([buffers["end"][buffers["is_block"]]] if recording.manifest.source else [])]
    moments = [*(finding.time for finding in recording.findings), *recording.extent("work", "start")]
    last = max(last_call, *moments, *(int(each.max(initial=-1)) for each in ends))
    return (first, last) if last >= 0 else (0, recording.duration)
