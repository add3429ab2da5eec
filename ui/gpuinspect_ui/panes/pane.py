from __future__ import annotations

from PySide6.QtWidgets import QWidget

from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.theme import theme
from gpuinspect_ui.widgets import column, label, row

_HEADER_HEIGHT = 26


class Pane(QWidget):
    """A view of the latest snapshot. `refresh` runs when that or the theme changes."""

    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__()
        self.selection, self.snapshot = selection, snapshot
        theme.changed.connect(self.refresh)

    def refresh(self) -> None:
        raise NotImplementedError

    def lay_out(self, title: str, tools: list[QWidget | None], *body: QWidget) -> None:
        header = QWidget()
        header.setLayout(row(*([label(title, "heading")] if title else []), *tools, margins=(8, 1), spacing=8))
        header.setFixedHeight(max(_HEADER_HEIGHT, self.fontMetrics().height() + 10))
        self.setLayout(column(header, *body))
