"""Each test's device memory: what was in use before it, its peak, and what it left allocated."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuinspect.trace.arrays import Columns, taken
from gpuinspect.trace.events import Op
from gpuinspect.trace.query.holders import NEVER_HELD, held_buffers
from gpuinspect.trace.query.steps import Steps
from gpuinspect.trace.query.suite import NEVER, Case, Runner, Suite, suite_of
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import Kind


class CaseMemory(NamedTuple):
    """Of the test's process and those that it started, on all GPUs. None where that was not observed or not kept."""

    case: Case
    before: int | None = None
    peak: int | None = None
    left: int | None = None  # allocated by the test and its own fixtures, and live at its end


def _exits(recording: Recording) -> dict[int, int]:
    """By process. Its `end` is only when the collector noticed, which may be a test or two later."""

    def add(known: dict[int, int], events: Columns) -> dict[int, int]:
        exits = taken(events, events["op"] == Op.PROCESS_EXIT)
        return known | dict(zip(exits["process"].tolist(), exits["start"].tolist(), strict=True))

    return recording.fold("exits", "events", ["process", "op", "start"], add, {})


def _device_buffers(recording: Recording, suite: Suite, runner: Runner) -> Columns:
    """A process's memory goes when it ends."""
    ends = np.zeros(max(recording.catalog.processes, default=0) + 2, np.int64)
    for process in (key for key, own in suite.runner_of.items() if own is runner):
        ends[process] = _exits(recording).get(process) or recording.catalog.processes[process].end or NEVER
    rows = held_buffers(recording)
    until = np.minimum(rows["until"], ends.take(rows["process"], mode="clip"))
    chosen = (rows["kind"] == Kind.DEVICE) & (rows["until"] != NEVER_HELD) & (until > rows["start"])
    return taken({"start": rows["start"], "until": until, "size": rows["size"].view(np.int64)}, chosen)


def _of_runner(recording: Recording, suite: Suite, runner: Runner) -> Iterator[CaseMemory]:
    rows, tests = _device_buffers(recording, suite, runner), runner.tests.cases
    times = np.concatenate([rows["until"], rows["start"]])  # at one instant frees come first
    order = np.argsort(times, kind="stable")
    in_use = Steps.of(times[order], np.cumsum(np.concatenate([-rows["size"], rows["size"]])[order]))
    starts = np.array([case.start for case in tests], np.int64)
    ends = np.minimum([case.until for case in tests], recording.duration)
    edges = np.maximum.accumulate(np.column_stack([starts, ends]).ravel())
    owners, left = runner.own_test(rows["start"]), np.zeros(len(tests), np.int64)
    is_left = (owners >= 0) & (rows["until"] > ends[owners])
    np.add.at(left, owners[is_left], rows["size"][is_left])
    figures = in_use.at(starts).tolist(), in_use.highest_between(edges)[::2].tolist(), left.tolist()
    dropped = recording.dropped
    is_whole = not (dropped and (dropped.allocations or dropped.blocks))
    first, last = (0, NEVER) if is_whole else recording.kept or (NEVER, 0)
    for case, before, peak, size in zip(tests, *figures, strict=True):
        is_known = recording.observed_cuda and first <= case.start and min(case.until, recording.duration) <= last
        yield CaseMemory(case, before, peak, None if case.end is None else size) if is_known else CaseMemory(case)


def memory_of_tests(recording: Recording) -> list[CaseMemory]:
    """In order of their start."""
    suite = suite_of(recording)
    found = [own for runner in suite.runners if runner.tests.cases for own in _of_runner(recording, suite, runner)]
    return sorted(found, key=lambda own: own.case.start)
