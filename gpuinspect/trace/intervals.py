"""The time that some stretches cover, however they overlap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Integers

Stretch = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Intervals:
    """In order, and none touches another."""

    starts: Integers
    ends: Integers
    _totals: Integers  # up to each one's end

    @staticmethod
    def of(starts: Integers, ends: Integers) -> Intervals:
        if (starts[1:] < starts[:-1]).any():
            order = np.argsort(starts, kind="stable")
            starts, ends = starts[order], ends[order]
        reach = np.maximum.accumulate(np.maximum(starts, ends))
        is_apart = starts[1:] > reach[:-1]
        starts = np.concatenate([starts[:1], starts[1:][is_apart]])
        ends = np.concatenate([reach[:-1][is_apart], reach[-1:]])
        return Intervals(starts, ends, np.cumsum(ends - starts))

    def covered_before(self, times: Integers) -> Integers:
        if not len(self.starts):
            return np.zeros(len(times), np.int64)
        latest = np.searchsorted(self.starts, times, "right") - 1
        return np.where(latest < 0, 0, self._totals[latest] - (self.ends[latest] - times).clip(min=0))

    def covered(self, starts: Integers, ends: Integers) -> Integers:
        """How much of each of those stretches."""
        return self.covered_before(ends) - self.covered_before(starts)

    def within(self, stretch: Stretch) -> int:
        return int(np.diff(self.covered_before(np.array(stretch)))[0])

    def gaps(self, stretch: Stretch) -> tuple[Integers, Integers]:
        """The starts and ends of what is not covered in there."""
        own = slice(np.searchsorted(self.ends, stretch[0], "right"), np.searchsorted(self.starts, stretch[1]))
        starts, ends = np.append(stretch[0], self.ends[own]), np.append(self.starts[own], stretch[1])
        return starts[starts < ends], ends[starts < ends]
