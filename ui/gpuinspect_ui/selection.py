"""What the user has picked and where they are looking: the only thing that panes share."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from PySide6.QtCore import QObject, Signal

from gpuinspect.trace.findings import Finding
from gpuinspect_ui.model.allocations import TableQuery
from gpuinspect_ui.model.memory import Integers
from gpuinspect_ui.model.owners import Owner
from gpuinspect_ui.model.scenes import scene_of
from gpuinspect_ui.model.snapshot import Query, Snapshot

_NARROWEST_NANOSECONDS = 2000
_FIT_MARGIN = 0.03


class TimeAxis(QObject):
    """The visible stretch of time. It shows everything, keeps up with the newest moment, or stays where it was put."""

    changed = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.start, self.end = self._fit = self._limits = 0.0, 1e9
        self.fitted, self.following = True, False

    @property
    def span(self) -> float:
        return self.end - self.start

    def edges(self, columns: int) -> Integers:
        return np.linspace(self.start, self.end, max(1, columns) + 1).astype(np.int64)

    def set_extent(self, first: int, last: int, duration: int | None = None) -> None:
        """What a fit shows. The `duration` of a run that has ended lets the view go beyond that."""
        margin = max(_FIT_MARGIN * (last - first), _NARROWEST_NANOSECONDS)
        self._fit = self._limits = (first - margin, max(first, last) + margin)
        if duration is not None:
            self._limits = (min(0, self._fit[0]), max(duration, self._fit[1]))
        if self.fitted:
            self.fit()
        elif self.following:
            self._move(last - self.span * (1 - _FIT_MARGIN), self.span)

    def fit(self) -> None:
        self.fitted, self.following = True, False
        self._move(self._fit[0], self._fit[1] - self._fit[0])

    def follow(self, following: bool) -> None:
        self.fitted, self.following = False, following
        self.changed.emit()

    def show(self, start: float, end: float) -> None:
        first, last = self._limits
        span = min(max(end - start, _NARROWEST_NANOSECONDS), last - first)
        self.fitted, self.following = self._limits == self._fit and span > last - first - 1, False
        self._move(min(max(start, first), last - span), span)

    def zoom(self, factor: float, anchor: float = 0.5) -> None:
        """`anchor` is the fraction of the width that stays in place."""
        span = max(self.span * factor, _NARROWEST_NANOSECONDS)
        start = self.start + (self.span - span) * anchor
        if self.following and span < self._fit[1] - self._fit[0]:
            self._move(self.end - span, span)
        else:
            self.show(start, start + span)

    def pan(self, fraction: float) -> None:
        self.show(self.start + self.span * fraction, self.end + self.span * fraction)

    def _move(self, start: float, span: float) -> None:
        self.start, self.end = start, start + span
        self.changed.emit()


class Selection(QObject):
    query_changed = Signal(Query)
    finding_changed = Signal()  # or its step, or that step's frame
    finding_revealed = Signal()
    buffer_changed = Signal()
    deep_run_requested = Signal()
    suppress_requested = Signal(Finding)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.time = TimeAxis(self)
        self.query = Query()
        self.finding: int | None = None
        self.step = 0
        self.frame: int | None = None  # None for the user's own line
        self.buffer = 0

    def select_owner(self, owner: Owner) -> None:
        self.query = replace(self.query, owner=owner)
        self.query_changed.emit(self.query)

    def arrange_table(self, table: TableQuery) -> None:
        self.query = replace(self.query, table=table)
        self.query_changed.emit(self.query)

    def select_finding(self, finding: int | None, step: int = 0, frame: int | None = None) -> None:
        self.finding, self.step, self.frame = finding, step, frame
        self.finding_changed.emit()

    def select_buffer(self, buffer: int) -> None:
        if buffer != self.buffer:
            self.buffer = buffer
            self.buffer_changed.emit()

    def reveal(self, snapshot: Snapshot, finding: Finding) -> None:
        self.select_finding(finding.id)
        self.select_buffer(finding.buffer)
        self.time.show(*scene_of(snapshot.recording, snapshot.timeline, finding))
        self.finding_revealed.emit()
