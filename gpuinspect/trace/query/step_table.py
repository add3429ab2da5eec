"""The program's steps, each with its time and its device memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpuinspect.trace.arrays import Columns, Integers, joined, taken
from gpuinspect.trace.catalog import CELL_NAME, cell_of
from gpuinspect.trace.loops import WHAT_WORK_DOES, Loop, find_loop
from gpuinspect.trace.memo import remember
from gpuinspect.trace.query.buffers import BUFFER_TABLES
from gpuinspect.trace.query.memory_changes import memory_changes
from gpuinspect.trace.query.steps import Steps, bytes_over_time
from gpuinspect.trace.query.suite import suite_of
from gpuinspect.trace.query.usage import peaks
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import Kind, from_columns

_FIGURES = ("start", "end", "live", "peak")
_WARM_UP_STEPS = 2
_PHRASES = {"optimizer": "optimizer steps", "ranges": "repeated NVTX ranges", "pattern": "a repeating pattern of calls"}


@dataclass(frozen=True, eq=False)
class StepTable:
    process: int
    basis: str
    rows: Columns  # `live` is as of each step's end
    in_use: Steps  # the process's device memory

    def __len__(self) -> int:
        return len(self.rows["start"])

    @property
    def basis_phrase(self) -> str:
        return _PHRASES.get(self.basis, self.basis)

    @property
    def growth(self) -> int:
        """Bytes a step after the warm-up. It is a median, so one jump is no growth."""
        live: Integers = self.rows["live"]
        live = live[_WARM_UP_STEPS:-1] if len(live) > 2 * _WARM_UP_STEPS + 1 else live
        reach = max(len(live) // 8, 1)
        return round(float(np.median(live[reach:] - live[:-reach])) / reach) if len(live) > 1 else 0

    def peak_time(self, step: int) -> int:
        start, end = (int(self.rows[edge][step]) for edge in ("start", "end"))
        first, last = np.searchsorted(self.in_use.times, [start, end])
        times = np.append(start, self.in_use.times[first:last])
        return int(times[self.in_use.at(times).argmax()])

    def as_table(self) -> pa.Table:
        count = len(self)
        return from_columns("steps", {**self.rows, "process": [self.process] * count, "basis": [self.basis] * count})


def _of_process(recording: Recording, table: str, process: int, *names: str) -> Columns:
    rows = recording.columns(table, "process", *names)
    return rows if recording.extent(table, "process") == (process, process) else taken(rows, rows["process"] == process)


def _find(recording: Recording, process: int) -> Loop | None:
    """A memory snapshot has no work, only blocks."""
    table, *more = ("work", *WHAT_WORK_DOES) if recording.written("work").rows else ("blocks",)
    ranges = _of_process(recording, "ranges", process, "thread", "name", "start", "end")
    work = _of_process(recording, table, process, "stack", "thread", "start", *more)
    if any(map(cell_of, recording.catalog.sources)):  # cells are numbered as steps may be, but are none
        cells = [name for name, text in recording.catalog.names.items() if CELL_NAME.fullmatch(text or "")]
        ranges = taken(ranges, ~np.isin(ranges["name"], cells))
    if recording.dropped and (resumed := recording.dropped.resumed):  # the steps before that are in their table
        work, ranges = taken(work, work["start"] >= resumed), taken(ranges, ranges["start"] >= resumed)
    if (runner := suite_of(recording).runner_of.get(process)) and len(work["start"]):
        # Tests are no steps, however alike. The loop is that of the busiest one, or of what ran outside them.
        tests = runner.tests.at(work["start"])
        busiest = np.bincount(tests + 1).argmax() - 1
        is_inside = (runner.tests.at(ranges["start"]) == busiest) & (runner.tests.at(ranges["end"]) == busiest)
        work, ranges = taken(work, tests == busiest), taken(ranges, is_inside)
    return find_loop(work, recording.catalog, ranges)


def step_table(recording: Recording, process: int | None = None) -> StepTable | None:
    """By default, of the process that held the most."""
    sources = [recording.chunks.get(name) for name in ("work", "ranges", "steps", "tests", *BUFFER_TABLES)]
    return remember(recording.memo, f"steps of {process}", sources, lambda: _step_table(recording, process))


def _step_table(recording: Recording, process: int | None) -> StepTable | None:
    held = memory_changes(recording).held
    if process is None:
        by_process = peaks(recording, held, "process")
        (process,) = max(sorted(by_process), key=by_process.__getitem__, default=(0,))  # ranks often tie
    kept = _of_process(recording, "steps", process, *_FIGURES, "basis")  # those whose events were dropped
    earlier = {name: kept[name] for name in _FIGURES}
    series = bytes_over_time(held, lambda account: account.process == process and account.kind == Kind.DEVICE)
    if not (loop := _find(recording, process)):
        return StepTable(process, kept["basis"][0], earlier, series) if len(kept["end"]) else None
    edges = loop.edges
    if recording.dropped and (len(kept["end"]) or not recording.dropped.is_chosen):  # its first step is cut
        last = kept["end"][-1:]
        edges = np.append(last, edges[1:][edges[1:] > last.max(initial=0)])
    rows = {"start": edges[:-1], "end": edges[1:], "live": series.at(edges[1:]), "peak": series.highest_between(edges)}
    table = StepTable(process, loop.basis, joined(earlier, rows), series)
    return table if len(table) else None
