"""A value over time, and its reduction to pixel columns that loses no peak."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gpuinspect.trace.arrays import Integers, Mask, Rows
from gpuinspect.trace.growing import GrowingArray, Revision
from gpuinspect.trace.query.memory_changes import Account, Changes

_FAN = 64  # values of one level of the pyramid for each of the next


def _highest_in_slices(values: Integers, begins: Rows, ends: Rows) -> Integers:
    """Of each of some ascending slices, or 0 for an empty one."""
    last = len(values) - 1
    if len(begins) and (ends - begins).max() <= _FAN and ends[-1] - begins[0] > 4 * _FAN * len(begins):
        # Short slices far apart. reduceat would go once over all that lies between the first and the last.
        rows = np.minimum(begins[:, None] + np.arange(_FAN), ends[:, None] - 1)
        return np.where(begins < ends, values.take(rows, mode="clip").max(axis=1), 0)
    # Backwards, so that reduceat does not go over what lies between each two slices.
    bounds = np.column_stack([begins, ends - 1])[::-1].ravel().clip(0, last)
    reach = int(bounds.max())  # its last slice runs to the end
    inner = np.maximum.reduceat(values[: reach + 1], np.append(bounds, reach))[:-1:2][::-1]
    return np.where(begins < ends, np.maximum(inner, values[(ends - 1).clip(0, last)]), 0)


class _Pyramid:
    """Values, the highest of every whole group of them, the highest of every whole group of those, and so on."""

    def __init__(self) -> None:
        self._levels: list[GrowingArray] = []

    def write_from(self, first: int, values: Integers) -> list[Integers]:
        views: list[Integers] = []
        while True:
            if len(views) == len(self._levels):
                self._levels.append(GrowingArray(np.int64))
            self._levels[len(views)].write_from(first, values)
            views.append(level := self._levels[len(views)].view())
            if len(level) <= _FAN**2:
                del self._levels[len(views) :]
                return views
            first = first // _FAN if len(views) < len(self._levels) else 0
            whole = level[first * _FAN : len(level) - len(level) % _FAN]
            values = np.maximum.reduceat(whole, np.arange(0, len(whole), _FAN))


class Steps:
    """A value that starts at 0, is never negative, and holds from each time until the next."""

    def __init__(self, times: Integers, pyramid: Sequence[Integers]) -> None:
        self.times, self.values, self._pyramid = times, pyramid[0], pyramid

    @staticmethod
    def of(times: Integers, values: Integers) -> Steps:
        return Steps(times, _Pyramid().write_from(0, values))

    @cached_property
    def peak(self) -> int:
        *lower, top = self._pyramid
        return max(int(level.max(initial=0)) for level in (top, *(level[-_FAN:] for level in lower)))

    @cached_property
    def peak_time(self) -> int:
        """When it was first reached."""
        begin = 0
        for level in reversed(self._pyramid):
            hits = np.flatnonzero(level[begin * _FAN :][: _FAN**2] == self.peak)
            begin = begin * _FAN + int(hits[0]) if len(hits) else len(level)  # or else it lies after the whole groups
        return int(self.times[begin]) if begin < len(self.times) else 0

    def at(self, times: Integers) -> Integers:
        return self._before(np.searchsorted(self.times, times, "right"))

    def value_at(self, time: int) -> int:
        return int(self.at(np.array([time]))[0])

    def highest_between(self, edges: Integers) -> Integers:
        """One value for each pair of neighbouring edges, so that no peak is lost, however brief."""
        bounds = np.searchsorted(self.times, edges, "right")
        return np.maximum(self._before(bounds[:-1]), self._highest(bounds[:-1], bounds[1:]))

    def highest_moments(self, starts: Integers) -> Integers:
        """When the value was highest, from each start until the next. The last stretch has no end."""
        bounds = np.append(np.searchsorted(self.times, starts), len(self.times))
        moments = starts.copy()
        for index in np.flatnonzero(self._highest(bounds[:-1], bounds[1:]) > self.at(starts)).tolist():
            begin, end = bounds[index : index + 2]
            moments[index] = self.times[begin + self.values[begin:end].argmax()]
        return moments

    def _highest(self, begins: Rows, ends: Rows) -> Integers:
        highest = np.zeros(len(begins), np.int64)
        for level in self._pyramid if len(self.times) else ():
            if level is self._pyramid[-1] or (ends - begins).clip(min=0).sum() < 4 * _FAN * len(begins):
                return np.maximum(highest, _highest_in_slices(level, begins, ends))
            first, last = -(-begins // _FAN), ends // _FAN  # the whole groups are left to the next level
            head = _highest_in_slices(level, begins, np.minimum(first * _FAN, ends))
            tail = _highest_in_slices(level, np.maximum(last * _FAN, begins), ends)
            highest, begins, ends = np.maximum(highest, np.maximum(head, tail)), first, last
        return highest

    def _before(self, passed: Rows) -> Integers:
        if not len(self.times):
            return np.zeros(len(passed), np.int64)
        return np.where(passed > 0, self.values[passed - 1], 0)


class LiveBytes:
    """The bytes of some accounts over time, kept up to date as changes come."""

    def __init__(self) -> None:
        self._totals = _Pyramid()
        self._steps = Steps.of(*np.zeros((2, 0), np.int64))
        self._revision = Revision()
        self._selected: Mask = np.zeros(0, np.bool_)

    def advance(self, changes: Changes, includes: Callable[[Account], object]) -> Steps:
        selected = np.array([bool(includes(account)) for account in changes.accounts], np.bool_)
        first = min(changes.revision.first_change_since(self._revision), len(self._steps.times))
        if not np.array_equal(selected[: len(self._selected)], self._selected):
            first = 0
        self._revision, self._selected = changes.revision, selected
        # The other accounts' changes count as zero, so that all series share their times.
        totals = changes.amounts[first:] * (selected.all() or selected[changes.codes[first:]])
        totals[:1] += self._steps.values[first - 1] if first else 0
        self._steps = Steps(changes.times, self._totals.write_from(first, np.cumsum(totals, out=totals)))
        return self._steps


def bytes_over_time(changes: Changes, includes: Callable[[Account], object]) -> Steps:
    return LiveBytes().advance(changes, includes)
