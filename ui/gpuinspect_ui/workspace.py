"""The panes of one recording, and their arrangement."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QTabWidget, QWidget

from gpuinspect_ui.model.owners import EVERYONE
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.allocations import AllocationsPane
from gpuinspect_ui.panes.details import DetailsPane
from gpuinspect_ui.panes.findings import FindingsPane
from gpuinspect_ui.panes.memory import MemoryPane
from gpuinspect_ui.panes.observations import ObservationsPane
from gpuinspect_ui.panes.output import OutputPane
from gpuinspect_ui.panes.owners import OwnersPane
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.panes.source import SourcePane
from gpuinspect_ui.panes.timeline import TimelinePane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.widgets import column, split


class Workspace(QWidget):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.selection = selection = Selection(self)
        self.owners = OwnersPane(selection, snapshot)
        self.observations = ObservationsPane(selection, snapshot)
        self.memory = MemoryPane(selection, snapshot)
        self.timeline = TimelinePane(selection, snapshot)
        self.allocations = AllocationsPane(selection, snapshot)
        self.output = OutputPane(selection, snapshot)
        self.findings = FindingsPane(selection, snapshot)
        self.details = DetailsPane(selection, snapshot)
        self.source = SourcePane(selection, snapshot)

        self.tabs = QTabWidget()
        self.tabs.addTab(self.allocations, "")
        self.tabs.addTab(self.output, "")
        self._tab_tools = QWidget()
        self._tab_tools.setLayout(column(self.allocations.filter, margins=(4, 2)))
        self.tabs.setCornerWidget(self._tab_tools)
        self.tabs.currentChanged.connect(self._show_tab_tools)
        down = Qt.Orientation.Vertical
        left = split(down, (self.owners, 62), (self.observations, 38))
        middle = split(down, (self.memory, 24), (self.timeline, 50), (self.tabs, 26))
        right = split(down, (self.findings, 18), (self.details, 55), (self.source, 27))
        self.setLayout(column(split(Qt.Orientation.Horizontal, (left, 20), (middle, 51), (right, 29))))

        QShortcut(QKeySequence.StandardKey.Find, self, self._find)
        QShortcut(QKeySequence(Qt.Key.Key_Escape), self, self._clear_selection)
        self.show_snapshot(snapshot)

    def show_snapshot(self, snapshot: Snapshot) -> None:
        for pane in self.findChildren(Pane):
            pane.snapshot = snapshot  # all at once, since one pane's refresh may change the selection of all
        self.selection.time.set_extent(*snapshot.busy, None if snapshot.recording.live else snapshot.recording.duration)
        for pane in self.findChildren(Pane):
            pane.refresh()
        shown, made = len(snapshot.allocations.rows), snapshot.summary.allocations
        self.tabs.setTabText(0, f"Allocations ({made:,})" if shown == made else f"Allocations ({shown:,} of {made:,})")
        lines = snapshot.output.rstrip("\n").count("\n") + 1
        self.tabs.setTabText(1, f"Output ({lines:,})" if snapshot.output else "Output")

    def _show_tab_tools(self) -> None:
        self._tab_tools.setVisible(self.tabs.currentWidget() is self.allocations)

    def _find(self) -> None:
        self.tabs.setCurrentWidget(self.allocations)
        self.allocations.filter.setFocus()
        self.allocations.filter.selectAll()

    def _clear_selection(self) -> None:
        self.allocations.filter.clear()
        self.selection.select_buffer(0)
        self.selection.select_owner(EVERYONE)
