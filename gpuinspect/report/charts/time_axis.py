"""The time axis that the charts share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.report.charts.drawing import Shape, Text, box
from gpuinspect.report.charts.ticks import time_step
from gpuinspect.trace.query.active_part import active_part
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import format_duration

LEFT, COLUMNS = 160, 510  # labels go to the left of the plot, and totals to its right
RIGHT = LEFT + COLUMNS
AXIS_HEIGHT = 22
_LEAST_MARGIN = 500
_LONGEST_LABEL = 9  # in letters, for neighbours not to touch
_UNITS = (("s", 9), ("ms", 6), ("µs", 3), ("ns", 0))


@dataclass(frozen=True)
class TimeAxis:
    start: int
    length: int
    is_chosen: bool = False  # by the user, so no chart may show another stretch

    @staticmethod
    def of(recording: Recording, stretch: tuple[int, int] | None = None) -> TimeAxis:
        """From the stretch's begin to its end, or else over the run's active part."""
        if stretch:
            return TimeAxis(stretch[0], max(stretch[1] - stretch[0], 1), is_chosen=True)
        return TimeAxis.around(*active_part(recording), recording.duration)

    @staticmethod
    def around(first: int, last: int, duration: int) -> TimeAxis:
        """With a margin, as far as the run goes."""
        margin = max((last - first) // 30, _LEAST_MARGIN)
        start = max(first - margin, 0)
        return TimeAxis(start, max(min(last + margin, max(last, duration)) - start, 1))

    @property
    def end(self) -> int:
        return self.start + self.length

    def includes(self, time: int) -> bool:
        return self.start <= time <= self.end

    def describe(self, duration: int) -> str:
        """A sentence for a caption. Empty for the whole run."""
        if self.start <= 0 and self.end >= duration:
            return ""
        shown, start, whole = map(format_duration, (self.length, self.start, duration))
        return f"Shown: {shown} of {whole}, from {start}."

    def columns(self, times: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(((times - self.start) * (COLUMNS / self.length)).clip(0, COLUMNS - 1), np.int64)

    def x(self, time: int) -> int:
        return LEFT + int(self.columns(np.array(time)))

    def column_starts(self) -> NDArray[np.int64]:
        return np.asarray(self.start + np.ceil(np.arange(COLUMNS) * (self.length / COLUMNS)), np.int64)

    def ticks(self) -> list[tuple[int, str]]:
        """Times of the run. Where those would need too many digits, they count from the left edge."""
        step = time_step(self.length / 7)

        def labelled(origin: int, sign: str) -> list[tuple[int, str]]:
            unit, exponent = next((found for found in _UNITS if self.end - origin >= 10 ** found[1]), _UNITS[-1])
            digits = max(0, exponent - math.floor(math.log10(step)))
            times = range(-((origin - self.start) // step) * step, self.end - origin + 1, step)
            return [(origin + at, f"{sign}{at / 10**exponent:.{digits}f} {unit}" if at else "0") for at in times]

        ticks = labelled(0, "")
        return ticks if all(len(label) <= _LONGEST_LABEL for _, label in ticks) else labelled(self.start, "+")

    def shapes(self, bottom: float) -> list[Shape]:
        shapes: list[Shape] = [box(LEFT, bottom, COLUMNS, 1, "grey")]
        for time, label in self.ticks():
            x = LEFT + round((time - self.start) / self.length * COLUMNS)
            shapes += [box(x, bottom, 1, 4, "grey"), Text(x, bottom + 17, label, "muted", "middle")]
        return shapes
