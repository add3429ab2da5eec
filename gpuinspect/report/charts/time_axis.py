"""The time axis that the charts share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.report.charts.drawing import Shape, Text, box
from gpuinspect.report.charts.ticks import time_step

LEFT, COLUMNS = 160, 510  # labels go to the left of the plot, and totals to its right
RIGHT = LEFT + COLUMNS
AXIS_HEIGHT = 22


@dataclass(frozen=True)
class TimeAxis:
    start: int
    length: int

    def columns(self, times: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(((times - self.start) * (COLUMNS / self.length)).clip(0, COLUMNS - 1), np.int64)

    def x(self, time: int) -> int:
        return LEFT + int(self.columns(np.array(time)))

    def column_starts(self) -> NDArray[np.int64]:
        return np.asarray(self.start + np.ceil(np.arange(COLUMNS) * (self.length / COLUMNS)), np.int64)

    def shapes(self, bottom: float) -> list[Shape]:
        """Labels count from the left edge."""
        step = time_step(self.length / 7)
        units = (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1))
        unit, scale = next(found for found in units if self.length >= found[1])
        shapes: list[Shape] = [box(LEFT, bottom, COLUMNS, 1, "grey")]
        for index in range(int(self.length / step) + 1):
            x = LEFT + round(index * step / self.length * COLUMNS)
            label = f"{'+' if self.start else ''}{index * step / scale:g} {unit}" if index else "0"
            shapes += [box(x, bottom, 1, 4, "grey"), Text(x, bottom + 17, label, "muted", "middle")]
        return shapes
