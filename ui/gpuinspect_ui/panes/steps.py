"""The program's steps. Choosing one shows its peak, and choosing two shows what was kept between them."""

from __future__ import annotations

from gpuinspect_ui.model.query import Subject
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.table import TablePane
from gpuinspect_ui.selection import Selection


class StepsPane(TablePane):
    field = part = "steps"
    padding = 10
    follows_search = False

    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot, "", ("", ""))
        self.view.setStyleSheet("QTableView::item { padding: 0 1px; } QHeaderView::section { padding: 3px; }")
        self.lay_out("Steps", [self.summary, None], self.view)

    def _select(self) -> None:
        table, rows = self.model.table, [row for part in self._selected_rows() for row in (part[0], part[-1])]
        if self._updating or not rows or not (steps := self.snapshot.step_table):
            return
        first, last = min(map(table.key, rows)), max(map(table.key, rows))
        self._marked = Subject("step", last)
        if first == last:
            self.selection.pick(self._marked, stretch=None, moment=steps.peak_time(last), other_step=None)
        else:
            stretch = int(steps.rows["end"][first]), int(steps.rows["end"][last])
            self.selection.pick(self._marked, stretch=stretch, moment=None, other_step=first)
