"""Every allocation, as a table that sorts and filters."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, QPersistentModelIndex, QSize, Qt
from PySide6.QtWidgets import QLineEdit, QTableView

from gpuinspect.trace.schema import ALLOCATION_KINDS
from gpuinspect.wording import printable
from gpuinspect_ui.glyphs import kind_icon
from gpuinspect_ui.model.allocations import TITLES, AllocationTable, TableQuery
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.widgets import column, label, tooltip

Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_MEASURED_ROWS = 20
_WIDEST_COLUMN, _WIDEST_REMARK = 170, 900


def _alignment(title: str) -> Qt.AlignmentFlag:
    side = Qt.AlignmentFlag.AlignRight if title == "Size" else Qt.AlignmentFlag.AlignLeft
    return side | Qt.AlignmentFlag.AlignVCenter


class AllocationModel(QAbstractTableModel):
    def __init__(self, table: AllocationTable) -> None:
        super().__init__()
        self.table = table
        self._icons = [kind_icon(kind) for kind in ALLOCATION_KINDS]

    def replace(self, table: AllocationTable) -> None:
        self.beginResetModel()
        self.table = table
        self.endResetModel()

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.table.rows)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(TITLES)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return _alignment(TITLES[section])
        return TITLES[section] if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row, title = index.row(), TITLES[index.column()]
        match role:
            case Qt.ItemDataRole.DisplayRole:
                return printable(self.table.text(row, title))
            case Qt.ItemDataRole.TextAlignmentRole:
                return _alignment(title)
            case Qt.ItemDataRole.DecorationRole if title == "Kind":
                return self._icons[self.table.value(row, title)]
            case Qt.ItemDataRole.ToolTipRole:
                buffer, call, place, remark = (
                    self.table.text(row, t) for t in ("Buffer", "Call", "Allocated at", "Remark")
                )
                extent = f"{self.table.value(row, 'Size'):,} bytes at {self.table.text(row, 'Address')}"
                return tooltip(f"buffer {buffer}", extent, f"{call} at {place}", remark)
        return None


class AllocationsPane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.model = AllocationModel(snapshot.allocations)
        self.filter = QLineEdit(placeholderText="Filter: words, live, #3, 0x7f…", clearButtonEnabled=True)
        self.filter.setAccessibleName("Filter allocations")
        self.filter.setFixedWidth(self.fontMetrics().horizontalAdvance(self.filter.placeholderText()) + 40)
        self.empty = label(role="muted")
        self.view = QTableView(showGrid=False, wordWrap=False)
        self.view.setAccessibleName("Allocations")
        self.view.setModel(self.model)
        self.view.setAlternatingRowColors(True)
        self.view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.view.setTabKeyNavigation(False)
        self.view.setIconSize(QSize(10, 10))
        self.view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.view.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.view.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.view.verticalHeader().hide()
        self.view.verticalHeader().setMinimumSectionSize(0)
        self.view.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.view.viewport().setLayout(column(self.empty))
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        header = self.view.horizontalHeader()
        # With the view's selection model, the header would visit every row to paint itself.
        header.setSelectionModel(QItemSelectionModel(self.model, self))
        header.setStretchLastSection(True)
        header.setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorShown(True)
        self.setLayout(column(self.view))
        self._widths = [0] * len(TITLES)
        self._updating = False
        header.sortIndicatorChanged.connect(self._arrange)
        self.filter.textChanged.connect(self._arrange)
        self.view.selectionModel().selectionChanged.connect(self._select)
        selection.buffer_changed.connect(self._scroll_to_selection)

    def refresh(self) -> None:
        table = self.snapshot.allocations
        if table is not self.model.table:
            self.model.replace(table)
        self._widen_columns()
        self._mark_selection()
        any_made = len(self.snapshot.recording.allocations["id"])
        self.empty.setText("No allocation matches the filter." if any_made else "No allocation was observed.")
        self.empty.setVisible(not len(table.rows))

    def _widen_columns(self) -> None:
        """Only when longer text arrives, so that columns neither jitter nor undo the user's widths."""
        table, metrics = self.model.table, self.fontMetrics()
        rows = range(0, len(table.rows), len(table.rows) // _MEASURED_ROWS + 1)
        for index, title in enumerate(TITLES):
            texts = max((metrics.horizontalAdvance(table.text(row, title)) for row in rows), default=0)
            needed = max(texts + (32 if title == "Kind" else 14), metrics.horizontalAdvance(title) + 20)
            needed = min(needed, _WIDEST_REMARK if title == "Remark" else _WIDEST_COLUMN)
            if needed > self._widths[index]:
                self._widths[index] = needed
                self.view.setColumnWidth(index, needed)

    def _arrange(self) -> None:
        header = self.view.horizontalHeader()
        descending = header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        self.selection.arrange_table(TableQuery(self.filter.text(), header.sortIndicatorSection(), descending))

    def _select(self) -> None:
        if not self._updating:
            cells = self.view.selectedIndexes()
            self.selection.select_buffer(self.model.table.value(cells[0].row(), "Buffer") if cells else 0)

    def _mark_selection(self) -> QModelIndex:
        row = self.model.table.row_of(self.selection.buffer)
        index = _ROOT if row is None else self.model.index(row, 0)
        flags = QItemSelectionModel.SelectionFlag
        self._updating = True
        self.view.setAutoScroll(False)
        self.view.selectionModel().setCurrentIndex(index, flags.ClearAndSelect | flags.Rows)
        self.view.setAutoScroll(True)
        self._updating = False
        return index

    def _scroll_to_selection(self) -> None:
        sideways = self.view.horizontalScrollBar().value()
        self.view.scrollTo(self._mark_selection())
        self.view.horizontalScrollBar().setValue(sideways)
