"""The program's steps. Choosing one shows what it left behind, and choosing two shows their difference."""

from __future__ import annotations

from gpuinspect_ui.model.query import Subject
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.table import TablePane
from gpuinspect_ui.selection import Selection


class StepsPane(TablePane):
    field = part = "steps"

    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot, "", ("", ""))
        self.view.setStyleSheet("QTableView::item { padding: 0 1px; } QHeaderView::section { padding: 3px; }")
        self.lay_out("Steps", [self.summary, None], self.view)

    def _select(self) -> None:
        table, rows = self.model.table, [row for part in self._selected_rows() for row in (part[0], part[-1])]
        if self._updating or not rows or not (steps := self.snapshot.step_table):
            return
        first, last = min(map(table.key, rows)), max(map(table.key, rows))
        begin = steps.rows["start"][first] if first == last else steps.rows["end"][first]
        self._marked = Subject("step", last)
        stretch = int(begin), int(steps.rows["end"][last])
        self.selection.pick(self._marked, stretch=stretch, other_step=None if first == last else first)
