"""What every pane has: the selection, the latest snapshot, and a header."""

from __future__ import annotations

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QDockWidget, QWidget

from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.style.widgets import column, label, row

_HEADER_HEIGHT = 26
WORKING = "Working…"


class Pane(QWidget):
    """A view of the latest snapshot. `refresh` runs when that or the theme changes."""

    part = ""  # of the snapshot, if it is only made while this pane is on screen

    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__()
        self.selection, self.snapshot = selection, snapshot
        self._dock: QDockWidget | None = None
        self._exposure = QTimer(self, singleShot=True, interval=0)  # after the layout has settled
        self._exposure.timeout.connect(self.exposure_changed)
        theme.changed.connect(self.refresh)

    def refresh(self) -> None:
        raise NotImplementedError

    def lay_out(self, title: str, tools: list[QWidget | None], *body: QWidget) -> None:
        header = QWidget()
        header.setLayout(row(*([label(title, "heading")] if title else []), *tools, margins=(8, 1), spacing=6))
        header.setFixedHeight(max(_HEADER_HEIGHT, self.fontMetrics().height() + 10))
        header.setMinimumWidth(1)  # its tools give way instead of widening the column
        self.setLayout(column(header, *body))

    def showEvent(self, event: QShowEvent) -> None:
        # Behind another tab a dock is only moved out of sight, and its content gets no event.
        if not self._dock and isinstance(dock := self.parentWidget(), QDockWidget):
            self._dock = dock
            dock.visibilityChanged.connect(self._check_exposure)
        self._check_exposure()

    def hideEvent(self, event: QHideEvent) -> None:
        self._check_exposure()

    def _check_exposure(self) -> None:
        self._exposure.start()

    def exposure_changed(self) -> None:
        """It may have come on screen, or left it."""
        if self.part:
            self.selection.want(self.part, not self.visibleRegion().isEmpty())
