"""The horizontal layout that the timeline and the memory chart share, so that their times line up."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QApplication

from gpuinspect.report.charts.ticks import time_step
from gpuinspect.trace.arrays import Integers
from gpuinspect_ui.selection import TimeAxis

_TICK_SPACING = 90


def gutter_width() -> int:
    return round(QFontMetrics(QApplication.font()).horizontalAdvance("m") * 12.5)


@dataclass(frozen=True)
class Scale:
    """For one frame or one event."""

    time: TimeAxis
    left: int
    width: int

    @staticmethod
    def across(time: TimeAxis, right: int) -> Scale:
        return Scale(time, gutter_width(), max(1, right - gutter_width()))

    @property
    def right(self) -> int:
        return self.left + self.width

    @cached_property
    def edges(self) -> Integers:
        """Of the pixel columns."""
        return self.time.edges(self.width)

    def x(self, time: float) -> float:
        """Clamped to a little beyond the edges, since Qt cannot draw far outside them."""
        return self.left + min(max((time - self.time.start) / self.time.span, -1), 2) * self.width

    def fraction(self, x: float) -> float:
        return (x - self.left) / self.width

    def time_at(self, x: float) -> int:
        return round(self.time.start + self.fraction(x) * self.time.span)

    def ticks(self) -> list[tuple[int, str]]:
        step = time_step(self.time.span * _TICK_SPACING / self.width)
        unit, exponent = ("s", 9) if self.time.end >= 1e9 else ("ms", 6)
        digits = max(0, exponent - math.floor(math.log10(step)))
        times = range(max(0, math.ceil(self.time.start / step)) * step, int(self.time.end) + 1, step)
        return [(time, f"{time / 10**exponent:.{digits}f} {unit}") for time in times]
