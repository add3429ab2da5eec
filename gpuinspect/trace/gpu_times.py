"""Pairs queued work with the times that the GPU reported for it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, Integers, Mask, Rows, find_sorted, groups, joined, taken
from gpuinspect.trace.columns import NO_TIME, TableSoFar
from gpuinspect.trace.growing import GrowingArray, Revision

_CALL = ("process", "correlation", "op")
_STRIDE = 4096  # rows
_MOST_SLOTS_PER_ROW = 16


def _keys(rows: Columns) -> Integers:
    """Nearly in order as they come, which makes sorting them quick."""
    keys: Integers = rows["process"].astype(np.int64)
    for column, bits in (("correlation", 32), ("op", 8)):
        keys <<= bits
        keys |= rows[column]
    return keys


def _sorted(rows: Columns) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """The rows in order of their keys, and the keys in that order."""
    keys = _keys(rows)
    order = np.argsort(keys, kind="stable")
    return order, keys[order]


def _calls(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The distinct keys, and where each begins and the last ends."""
    bounds = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    return keys[bounds[:-1]], bounds


def _slots(work: Columns, times: Columns) -> tuple[list[Rows], int] | None:
    """For each row of both, its call's place in an array, and that array's length. None if it would be mostly empty."""
    lowest = {name: min(int(work[name].min()), int(times[name].min())) for name in ("process", "correlation")}
    processes, calls = (max(int(work[name].max()), int(times[name].max())) - low + 1 for name, low in lowest.items())
    if processes * calls > _MOST_SLOTS_PER_ROW * len(work["op"]):
        return None
    slots = [np.subtract(rows["correlation"], lowest["correlation"], dtype=np.intp) for rows in (work, times)]
    for own, rows in zip(slots, (work, times), strict=True) if processes > 1 else ():
        own += np.multiply(rows["process"] - lowest["process"], calls, dtype=np.intp)
    return slots, processes * calls


def match_gpu_times(work: Columns, times: Columns) -> tuple[Integers, Integers]:
    """Start and end for each row of `work`, or -1.

    A graph launch or a batch is one call with many pieces of work. They are paired in order; if the driver split or
    merged them, each piece gets the span of the whole.
    """
    if not len(times["op"]) or not len(work["op"]):
        return np.full(len(work["op"]), NO_TIME, np.int64), np.full(len(work["op"]), NO_TIME, np.int64)
    if not (placed := _slots(work, times)):
        return _match_pieces(work, times)
    # Most calls have one row in each table, and CUPTI numbers calls densely, so a look-up takes the place of sorting.
    (work_slots, time_slots), count = placed
    occupants, is_shared = np.empty(count, np.int32), np.zeros(count, np.bool_)
    for slots in (work_slots, time_slots):
        occupants[:], rows = -1, np.arange(len(slots), dtype=np.int32)
        occupants[slots] = rows
        is_shared[slots[occupants.take(slots) != rows]] = True
    pieces, reported = np.flatnonzero(is_shared.take(work_slots)), np.flatnonzero(is_shared.take(time_slots))
    partners = work_slots  # with millions of rows, every array counts
    partners[:] = occupants.take(work_slots)
    del placed, slots, time_slots, occupants, rows
    start, end = times["start"].take(partners), times["end"].take(partners)
    unpaired = np.flatnonzero((partners < 0) | (times["op"].take(partners) != work["op"]))
    start[unpaired] = end[unpaired] = NO_TIME
    if len(pieces) and len(reported):
        start[pieces], end[pieces] = _match_pieces(taken(work, pieces), taken(times, reported))
    return start, end


def _match_pieces(work: Columns, times: Columns) -> tuple[Integers, Integers]:
    start, end = np.full((2, len(work["op"])), NO_TIME, np.int64)
    (time_order, timed_calls), (work_order, calls) = _sorted(times), _sorted(work)
    timed_calls, time_bounds = _calls(timed_calls)
    time_counts = np.diff(time_bounds)
    pieces = np.flatnonzero(np.repeat(time_counts > 1, time_counts))
    rows = time_order[pieces]
    time_order[pieces] = rows[np.lexsort((times["start"][rows], np.searchsorted(time_bounds, pieces, "right")))]

    calls, work_bounds = _calls(calls)
    work_counts = np.diff(work_bounds)
    call = np.searchsorted(timed_calls, calls).clip(max=len(timed_calls) - 1)
    found = timed_calls[call] == calls
    paired = found & (work_counts == time_counts[call])

    places = np.flatnonzero(np.repeat(paired, work_counts))
    rows = time_order[places + np.repeat((time_bounds[call] - work_bounds[:-1])[paired], work_counts[paired])]
    start[work_order[places]], end[work_order[places]] = times["start"][rows], times["end"][rows]
    if (whole := found & ~paired).any():
        rows, counts = work_order[np.repeat(whole, work_counts)], work_counts[whole]
        start[rows] = np.repeat(times["start"][time_order[time_bounds[call[whole]]]], counts)
        end[rows] = np.repeat(np.maximum.reduceat(times["end"][time_order], time_bounds[:-1])[call[whole]], counts)
    return start, end


class _HighestCorrelations:
    """For every few thousand rows of a table, the highest correlation of each process up to there."""

    def __init__(self) -> None:
        self._marks: list[dict[int, int]] = []

    def first_row_reaching(self, rows: Columns, floors: Mapping[int, int]) -> int:
        """No earlier row has a correlation as high as its process's floor."""
        for begin in range(len(self._marks) * _STRIDE, len(rows["op"]) - _STRIDE + 1, _STRIDE):
            mark, stride = dict(self._marks[-1] if self._marks else {}), taken(rows, slice(begin, begin + _STRIDE))
            for process, own in groups(stride["process"]):
                mark[process] = max(mark.get(process, -1), int(stride["correlation"][own].max()))
            self._marks.append(mark)
        return _STRIDE * bisect_left(
            self._marks, True, key=lambda mark: any(mark.get(process, -1) >= floor for process, floor in floors.items())
        )


@dataclass(frozen=True)
class WorkTimes:
    """When each row of `work` ran on the GPU, or NO_TIME."""

    start: Integers
    end: Integers
    unfinished: Rows  # those that have neither a time nor a wait that covers them
    revision: Revision  # of all three

    def unfinished_mask(self) -> Mask:
        mask = np.zeros(len(self.end), np.bool_)
        mask[self.unfinished] = True
        return mask


class WorkTimer:
    """Keeps the times of work up to date. They arrive a little after the work, so only recent rows are paired again."""

    def __init__(self) -> None:
        self._start, self._end = GrowingArray(np.int64), GrowingArray(np.int64)
        self._highest_work, self._highest_times = _HighestCorrelations(), _HighestCorrelations()
        self._times_seen = 0
        self._unfinished: Rows = np.zeros(0, np.intp)
        self._revision = Revision()

    def advance(self, work: TableSoFar, times: TableSoFar, progress: Columns) -> WorkTimes:
        work_seen = first = len(self._end)
        if work_seen:
            first = self._pair_recent(work.read(_CALL), times.read([*_CALL, "start", "end"]))
        else:
            start, end = match_gpu_times(work.peek(_CALL, 0), times.peek([*_CALL, "start", "end"], 0))
            self._start.write_from(0, start)
            self._end.write_from(0, end)
        self._times_seen, end = times.rows, self._end.view()

        before = self._unfinished
        rows = np.concatenate([before[end[before] == NO_TIME], work_seen + np.flatnonzero(end[work_seen:] == NO_TIME)])
        if len(rows) and len(progress["stream"]):
            queued = taken(work.read(["stream", "id"]), rows)
            waited = find_sorted(progress["stream"], queued["stream"])
            rows = rows[(waited < 0) | (queued["id"] > progress["finished_work"][waited])]
        first = int(before[find_sorted(rows, before) < 0].min(initial=first))
        self._unfinished, self._revision = rows, self._revision.after_change(first)
        return WorkTimes(self._start.view(), end, rows, self._revision)

    def _pair_recent(self, work: Columns, times: Columns) -> int:
        """Pairs again every call that has a new row in either table. Returns the first row of work that changed."""
        seen = len(self._end)
        new = joined(taken(work, slice(seen, None)), taken(times, slice(self._times_seen, None)))
        floors = {process: int(new["correlation"][own].min()) for process, own in groups(new["process"])}
        first = min(seen, self._highest_work.first_row_reaching(work, floors))
        recent = taken(work, slice(first, None))
        start, end = match_gpu_times(
            recent, taken(times, slice(self._highest_times.first_row_reaching(times, floors), None))
        )
        changed = (start[: seen - first] != self._start.view()[first:]) | (
            end[: seen - first] != self._end.view()[first:]
        )
        for process, own in groups(recent["process"], np.flatnonzero(changed)):
            # An older call may have its other rows before the recent ones.
            changed[own] = recent["correlation"][own].astype(np.int64) >= floors.get(process, 1 << 32)
        rows = np.flatnonzero(changed)
        for array, values in ((self._start, start), (self._end, end)):
            array.put(first + rows, values[rows])
            array.write_from(seen, values[seen - first :])
        return first + int(rows[0]) if len(rows) else seen
