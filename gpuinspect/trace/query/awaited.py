"""What the GPU was running while the host waited."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gpuinspect.trace.arrays import Columns, Integers, Rows, groups_by
from gpuinspect.trace.events import Op
from gpuinspect.trace.memo import remember
from gpuinspect.trace.query.graphs import graph_title
from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Direction

Awaited = list[tuple[str, float]]  # names of work with their shares of the time, the largest first
_SAMPLES = 200
_NOTHING = -1
_CLOCK_SLACK = 20_000  # the GPU's times and the host's agree only so well


def _streams(recording: Recording) -> list[tuple[int, Rows, Integers]]:
    """Each stream's process, and its timed rows of work with their ends, in order."""

    def make() -> list[tuple[int, Rows, Integers]]:
        ends, found = recording.work_times.end, []
        for (stream,), rows in groups_by(recording.work["stream"]):
            rows = rows[ends[rows] != NO_TIME]
            rows = rows[np.argsort(ends[rows], kind="stable")]
            if len(rows) and stream in recording.streams:
                found.append((recording.streams[stream].process, rows, ends[rows]))
        return found

    sources = [recording.chunks.get(name) for name in ("work", "gpu_times", "streams")]
    return remember(recording.memo, "timed work by stream", sources, make)


def _running(recording: Recording, processes: Integers, moments: Integers, wait_ends: Integers) -> Rows:
    """The row of work at each moment, on the stream that finished last before its wait ended."""
    starts, found, latest = recording.work_times.start, np.full(len(moments), _NOTHING), moments.copy()
    for process, rows, ends in _streams(recording):
        last = np.searchsorted(ends, wait_ends + _CLOCK_SLACK, "right") - 1
        # A pageable upload returns once its bytes are staged, so the wait's own copy may end later.
        following = (last + 1).clip(max=len(rows) - 1)
        last = np.where(recording.work["end"][rows[following]] == wait_ends, following, last)
        is_later = (processes == process) & (last >= 0) & (ends[last] > latest)
        running = rows[np.searchsorted(ends, moments).clip(max=len(rows) - 1)]
        found[is_later] = np.where(starts[running] <= moments, running, _NOTHING)[is_later]
        latest[is_later] = ends[last][is_later]
    return found


def work_name(recording: Recording, row: int) -> str:
    work = recording.work
    op = int(work["op"][row])
    if op == Op.LAUNCH:
        return recording.catalog.kernel(int(work["kernel"][row])).title
    if op == Op.GRAPH_LAUNCH:
        return f"a {graph_title(recording, int(work['graph'][row]))}"
    direction = int(work["direction"][row])
    return f"{Direction(direction * (direction < len(Direction))).label} copy".strip() if op == Op.COPY else "memset"


def awaited_work(recording: Recording, waits: Columns, row_groups: Sequence[Rows]) -> list[Awaited]:
    """For each group of waits. It looks at moments spread evenly over their time, so its cost does not follow their
    number. What is missing from the shares is time in which the awaited stream ran nothing."""
    moments, owners = [np.zeros(0, np.int64)], [np.zeros(0, np.intp)]
    for rows in row_groups:
        totals = np.cumsum(waits["end"][rows] - waits["start"][rows])
        offsets = ((np.arange(_SAMPLES) + 0.5) / _SAMPLES * totals[-1]).astype(np.int64)
        inside = np.searchsorted(totals, offsets).clip(max=len(rows) - 1)
        owners.append(rows[inside])
        moments.append(waits["end"][rows[inside]] - (totals[inside] - offsets))
    sampled = np.concatenate(owners)
    running = _running(recording, waits["process"][sampled], np.concatenate(moments), waits["end"][sampled])
    names = {row: work_name(recording, row) for row in set(running.tolist()) - {_NOTHING}}
    counts = (Counter(names[row] for row in own if row in names) for own in running.reshape(-1, _SAMPLES).tolist())
    return [[(name, count / _SAMPLES) for name, count in own.most_common()] for own in counts]
