"""Gathers a process's waits, copies, work and GPU times into windows of a bounded size."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gpuinspect.analysis.timing.window import Window
from gpuinspect.trace.arrays import Columns, joined, taken
from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.events import Op, is_about_blocks
from gpuinspect.trace.query.waits import WAIT_COLUMNS, is_finished_call, is_wait

_CALL = (
    *WAIT_COLUMNS,
    "process",
    "thread",
    "stack",
    "api",
    "result",
    "correlation",
    "start",
    "end",
    "source",
    "handle",
)
_WORK = ("id", "process", "context", "thread", "stream", "stack", "op", "kernel", "correlation", "start")
_TIMES = ("process", "correlation", "op", "start", "end")
_NEVER = 2**63 - 1
_MOST_ROWS = 200_000
_PREVIEW_PERIOD = 2_000_000_000


def _columns(table: pa.Table, names: tuple[str, ...]) -> Columns:
    """Copies, so that the table's memory can go."""
    return {name: np.array(table[name].to_numpy()) for name in names}


class TimingCollector:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._calls: list[Columns] = []
        self._work: list[Columns] = []
        self._times: list[Columns] = []
        self._new_rows = self._latest_end = self._next_preview = 0

    def add_events(self, table: pa.Table) -> None:
        events = {name: table[name].to_numpy() for name in _CALL}
        rows = np.flatnonzero(is_finished_call(events) & ~is_about_blocks(events["op"]) & (events["api"] != 0))
        if not len(rows):
            return
        waits = is_wait(events)[rows]
        own = np.flatnonzero((waits | (events["op"][rows] == Op.COPY)) & (events["result"][rows] == 0))
        starts, ends = events["start"][rows], events["end"][rows]
        if len(own):
            # The host's own work for a call lies between the calls around it.
            before = np.append(self._latest_end or starts[0], ends)[own].clip(max=starts[own])
            after = np.append(starts, ends[-1])[own + 1].clip(min=ends[own])
            self._calls.append({**taken(events, rows[own]), "waits": waits[own], "before": before, "after": after})
        self._new_rows, self._latest_end = self._new_rows + len(own), int(ends[-1])

    def add_work(self, work: pa.Table) -> None:
        self._work.append(_columns(work, _WORK))
        self._new_rows += work.num_rows

    def add_gpu_times(self, times: pa.Table) -> None:
        self._times.append(_columns(times, _TIMES))

    def take_window(self, time: int, final: bool) -> Window | None:
        """A closed one when enough has gathered, and until then a preview of it now and then."""
        is_closed = final or self._new_rows >= _MOST_ROWS
        if not is_closed and time < self._next_preview:
            return None
        self._next_preview = time + _PREVIEW_PERIOD
        calls, work, times = self._calls, self._work, self._times
        # Times arrive late, and the GPU must not look idle for lack of them.
        reported = max((int(batch["end"].max()) for batch in times[-8:]), default=time)
        until = _NEVER if final else min(time, max(reported, time - _PREVIEW_PERIOD))
        if is_closed:
            self._calls, self._work = _from(calls, "start", until), _from(work, "start", until)
            self._times, self._new_rows = _from(times, "end", until), 0
        if not (calls and work):
            return None
        calls_so_far, work_so_far = (taken(rows, rows["start"] < until) for rows in (joined(*calls), joined(*work)))
        return Window(self._catalog, calls_so_far, work_so_far, times, is_closed)


def _from(batches: list[Columns], column: str, time: int) -> list[Columns]:
    return [taken(batch, later) for batch in batches if (later := batch[column] >= time).any()]
