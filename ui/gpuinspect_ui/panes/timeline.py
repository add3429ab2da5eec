"""The timeline with its legend and the controls of the time axis."""

from __future__ import annotations

from PySide6.QtWidgets import QToolButton

from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.timeline.painting import Legend
from gpuinspect_ui.timeline.view import TimelineView


class TimelinePane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.view, self._legend = TimelineView(selection, snapshot), Legend()
        self.fit, self.follow = QToolButton(), QToolButton()
        for button, text, key, hint in (
            (self.follow, "Follow", "L", "Keep this zoom, and move along with the program"),
            (self.fit, "Fit", "F", "Show all the activity. The wheel zooms, and dragging pans"),
        ):
            button.setText(text)
            button.setShortcut(key)
            button.setToolTip(f"{hint} ({key})")
        self.follow.setCheckable(True)
        self.fit.clicked.connect(selection.time.fit)
        self.follow.clicked.connect(selection.time.follow)
        self.lay_out("Timeline", [self._legend, None, self.follow, self.fit], self.view)
        selection.time.changed.connect(self._follow_axis)

    def refresh(self) -> None:
        self.view.show_snapshot(self.snapshot)
        # Unfinished work comes and goes many times a second, and the legend must not.
        kept = self._legend.activities if self.snapshot.recording.live else []
        self._legend.show_activities(sorted({*kept, *self.snapshot.timeline.activities}))
        self.follow.setVisible(self.snapshot.recording.live)

    def _follow_axis(self) -> None:
        self.follow.setChecked(self.selection.time.following)
