"""The longest times in which a GPU had nothing to do, and what the host did meanwhile."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Columns, joined, taken
from gpuinspect.trace.events import is_about_blocks, is_observation
from gpuinspect.trace.intervals import Intervals, Stretch
from gpuinspect.trace.memo import Seen
from gpuinspect.trace.query.gpu_use import GpuActivity
from gpuinspect.trace.query.waits import is_finished_call
from gpuinspect.trace.recording import Recording

_CALL = ("process", "op", "flags", "api", "stack", "start", "end")
_Batches = tuple[tuple[int, int, int, int], ...]  # the first and the last row of each, and its times


@dataclass(frozen=True)
class IdleGap:
    gpu: str
    start: int
    end: int
    stack_before: int  # of the work that ran last, or 0
    stack_after: int  # of the work that ended the gap, or 0
    in_calls: int  # how much of it the host spent in CUDA calls
    api: int  # the call that took the most of that, or 0
    api_stack: int
    range_name: int  # the innermost range around it, or 0


def _batches(recording: Recording) -> _Batches:
    def advance(known: list[_Batches], _: Recording, seen: Seen) -> _Batches:
        for first, events in recording.written("events").batches(["start", "end"], seen["events"]):
            times = int(events["start"].min()), int(events["end"].max())
            known[0] += ((first, first + len(events["start"]), *times),)
        return known[0]

    return recording.follow("times of event batches", ["events"], lambda: list[_Batches]([()]), advance)


def _calls_during(recording: Recording, gaps: list[Stretch]) -> Columns:
    """Those that overlap any. Only the batches that can hold one are decoded."""
    events, idle = recording.written("events"), Intervals.of(*np.array(gaps, np.int64).reshape(-1, 2).T)
    parts = [events.peek(_CALL, 0, 0)]
    for first, last, start, end in _batches(recording):
        if idle.within((start, end)):
            rows = events.peek(_CALL, first, last)
            is_call = is_finished_call(rows) & ~is_about_blocks(rows["op"]) & (rows["api"] != 0)
            is_call &= ~is_observation(rows["op"])
            parts.append(taken(rows, is_call & (idle.covered(rows["start"], rows["end"]) > 0)))
    return joined(*parts)


def _stack_where(recording: Recording, times: np.typing.NDArray[np.int64], time: int) -> int:
    rows = np.flatnonzero(times == time)
    return int(recording.work["stack"][rows[0]]) if len(rows) else 0


def _explain(recording: Recording, gpu: GpuActivity, gap: Stretch, calls: Columns) -> IdleGap:
    processes = [recording.contexts[context].process for context in gpu.contexts]
    calls = taken(calls, np.isin(calls["process"], processes))
    lengths = (calls["end"].clip(*gap) - calls["start"].clip(*gap)).clip(min=0)
    api = stack = 0
    if lengths.any():
        apis, codes = np.unique(calls["api"], return_inverse=True)
        api = int(apis[np.bincount(codes, lengths).argmax()])
        stack = int(calls["stack"][np.where(calls["api"] == api, lengths, 0).argmax()])
    ranges = recording.columns("ranges", "process", "name", "start", "end")
    covered = ranges["end"].clip(*gap) - ranges["start"].clip(*gap)
    around = np.flatnonzero((2 * covered > gap[1] - gap[0]) & np.isin(ranges["process"], processes))
    name = ranges["name"][around[(ranges["end"] - ranges["start"])[around].argmin()]] if len(around) else 0
    times = recording.work_times
    neighbours = _stack_where(recording, times.end, gap[0]), _stack_where(recording, times.start, gap[1])
    in_calls = Intervals.of(calls["start"], calls["end"]).within(gap)
    return IdleGap(gpu.label, *gap, *neighbours, in_calls, api, stack, int(name))


def longest_gaps(recording: Recording, gpus: list[GpuActivity], stretch: Stretch, most: int) -> list[IdleGap]:
    found = []
    for gpu in gpus:
        starts, ends = gpu.anything.gaps(stretch)
        longest = np.argpartition(starts - ends, most)[:most] if len(starts) > most else range(len(starts))
        found += [(gpu, (int(starts[row]), int(ends[row]))) for row in longest]
    found = sorted(found, key=lambda entry: (entry[1][0] - entry[1][1], entry[1]))[:most]
    calls = _calls_during(recording, [gap for _, gap in found])
    return [_explain(recording, gpu, gap, calls) for gpu, gap in found]
