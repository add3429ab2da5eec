"""A pane that leaves the room it cannot fill to its neighbours."""

from __future__ import annotations

from PySide6.QtCore import Signal

from gpuinspect_ui.panes.pane import Pane


class ModestPane(Pane):
    height_wanted = Signal()
    most_height: int | None = None  # None for as much as it can get

    def need_height(self, height: int) -> None:
        """It never gives back what it has needed, or the panes would move with every filter and fold."""
        if self.most_height is None or height > self.most_height:
            self.most_height = height
            self.height_wanted.emit()
