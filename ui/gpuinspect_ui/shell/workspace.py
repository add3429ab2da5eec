"""The panes of one recording, and their arrangement."""

from __future__ import annotations

import time

from PySide6.QtCore import QByteArray, QSignalBlocker, Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QWidget

from gpuinspect_ui.model.parts import rest_after
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.allocations import AllocationsPane
from gpuinspect_ui.panes.breakdown import BreakdownPane
from gpuinspect_ui.panes.contexts import ContextsPane
from gpuinspect_ui.panes.details import DetailsPane
from gpuinspect_ui.panes.findings import FindingsPane
from gpuinspect_ui.panes.memory import MemoryPane
from gpuinspect_ui.panes.memory_map import MemoryMapPane
from gpuinspect_ui.panes.observations import ObservationsPane
from gpuinspect_ui.panes.output import OutputPane
from gpuinspect_ui.panes.owners import OwnersPane
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.panes.source import SourcePane
from gpuinspect_ui.panes.timeline import TimelinePane
from gpuinspect_ui.panes.transfers import TransfersPane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.shell.docks import LEFT, MIDDLE, RIGHT, TABS, Dock, DockArea

# Attribute of the workspace, title, class, place, and share of that column's height.
# A pane in the tabs can add a count to its label with `setWindowTitle`.
PANES: tuple[tuple[str, str, type[Pane], str, int], ...] = (
    ("owners", "Owners", OwnersPane, LEFT, 62),
    ("observations", "Observations", ObservationsPane, LEFT, 38),
    ("memory", "Memory", MemoryPane, MIDDLE, 25),
    ("timeline", "Timeline", TimelinePane, MIDDLE, 46),
    ("findings", "Findings", FindingsPane, RIGHT, 20),
    ("details", "Details", DetailsPane, RIGHT, 53),
    ("source", "Source", SourcePane, RIGHT, 27),
    ("allocations", "Allocations", AllocationsPane, TABS, 0),
    ("memory_map", "Memory map", MemoryMapPane, TABS, 0),
    ("transfers", "Transfers", TransfersPane, TABS, 0),
    ("contexts", "Contexts", ContextsPane, TABS, 0),
    ("breakdown", "nvidia-smi", BreakdownPane, TABS, 0),
    ("output", "Output", OutputPane, TABS, 0),
)
_SHARE_OF_A_MESSAGE = 10
# These show every moment of a running program. Text takes longer to lay out than to read, so the others rest.
_PROMPT_PANES = ("memory", "timeline", "findings")


class Workspace(DockArea):
    timeline: TimelinePane
    allocations: AllocationsPane

    def __init__(self, snapshot: Snapshot, arrangement: QByteArray | None, parent: QWidget) -> None:
        super().__init__(parent)
        self.selection = Selection(self)
        self._state: object = None
        self._rests: dict[str, float] = {}  # until when
        self.panes = {name: kind(self.selection, snapshot) for name, _, kind, _, _ in PANES}
        lacks_memory = bool(snapshot.recording.manifest.why_no("allocations"))
        for name, title, _, place, share in PANES:
            share = _SHARE_OF_A_MESSAGE if name == "memory" and lacks_memory else share
            pane = self.panes[name]
            setattr(self, name, pane)
            self.add_dock(Dock(self, name, title, pane, place, share))
            pane.windowTitleChanged.connect(self.docks[name].setWindowTitle)
        self.arrange(arrangement)
        if lacks_memory and not self.docks["transfers"].isHidden():
            self.show_pane("transfers")

        QShortcut(QKeySequence.StandardKey.Find, self, self._find)
        QShortcut(QKeySequence(Qt.Key.Key_Escape), self, self.selection.clear)
        self.show_snapshot(snapshot)

    def show_snapshot(self, snapshot: Snapshot) -> None:
        recording, state = snapshot.recording, (snapshot.query, [finding.id for finding in snapshot.findings])
        only_grew, self._state, now = recording.live and state == self._state, state, time.monotonic()
        due = [name for name in self.panes if not only_grew or name in _PROMPT_PANES or now >= self._rests.get(name, 0)]
        for name in due:
            self.panes[
                name
            ].snapshot = snapshot  # all at once, since one pane's refresh may change the selection of all
        with QSignalBlocker(self.selection.time):  # or the charts would be drawn twice
            self.selection.time.set_extent(*snapshot.busy, None if recording.live else recording.duration)
        for name in due:
            began = time.thread_time()
            self.panes[name].refresh()
            self._rests[name] = now + rest_after(time.thread_time() - began)
        self.label_loose_panes()

    def _find(self) -> None:
        self.show_pane("allocations")
        self.allocations.filter.setFocus()
        self.allocations.filter.selectAll()
