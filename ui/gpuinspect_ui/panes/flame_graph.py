"""A flame graph with its root at the top, and the bar of roles above it."""

from __future__ import annotations

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea, QToolTip, QWidget

from gpuinspect.trace.events import TensorRole
from gpuinspect.trace.query.call_tree import ROOT, CallTree, Cell
from gpuinspect.wording import counted, format_bytes, printable
from gpuinspect_ui.model.memory import ROLE_ORDER
from gpuinspect_ui.style.glyphs import paint_fill
from gpuinspect_ui.style.theme import small_font, theme
from gpuinspect_ui.style.widgets import paint_message, tooltip

_MARGIN, _NARROWEST_LABEL, _ROOMY = 8, 36, 180


def matches(tree: CallTree, node: int, word: str) -> bool:
    return bool(word) and word in f"{tree.label(node)} {tree.frames[node].file}".casefold()


def matching_bytes(tree: CallTree, word: str) -> int:
    """A match below another one counts once."""
    total, waiting = 0, [ROOT]
    while waiting:
        if matches(tree, node := waiting.pop(), word):
            total += int(tree.bytes[node])
        else:
            waiting += tree.children(node)
    return total


class FlameGraph(QAbstractScrollArea):
    picked = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Flame graph")
        self.setFrameShape(self.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.tree: CallTree | None = None
        self.top, self.chosen = ROOT, -1
        self.cells: list[Cell] = []
        self._word = self._message = ""

    def show_tree(self, tree: CallTree | None, chosen: int, word: str, message: str) -> None:
        """`message` says why there is nothing to show."""
        if tree and self.tree and tree.frames is not self.tree.frames:  # its nodes have other numbers
            self.top = ROOT
        self.tree, self.chosen, self._word, self._message = tree, chosen, word, message
        self._lay_out()

    def zoom_to(self, node: int) -> None:
        self.top = node
        self._lay_out()

    def area_of(self, cell: Cell) -> QRectF:
        width, height = self.viewport().width() - _MARGIN, self._row_height()
        top = cell.depth * height - self.verticalScrollBar().value()
        return QRectF(_MARGIN + cell.left * width, top, max(cell.width * width - 1, 1), height - 1)

    def _row_height(self) -> int:
        return self.fontMetrics().height() + 4

    def _lay_out(self) -> None:
        self.cells = []
        if self.tree and self.tree.has(ROOT):
            *callers, top = self.tree.lineage(self.top if self.tree.has(self.top) else ROOT)
            self.cells = [Cell(node, depth, 0, 1) for depth, node in enumerate(callers)]
            below = self.tree.cells(top, 1.5 / max(self.viewport().width(), 2))
            self.cells += [cell._replace(depth=cell.depth + len(callers)) for cell in below]
        height = (max((cell.depth for cell in self.cells), default=0) + 1) * self._row_height()
        bar = self.verticalScrollBar()
        bar.setRange(0, max(0, height - self.viewport().height()))
        bar.setSingleStep(self._row_height())
        bar.setPageStep(self.viewport().height())
        bar.setEnabled(bar.maximum() > 0)
        self.viewport().update()

    def _node_at(self, position: QPointF) -> int | None:
        return next(
            (cell.node for cell in self.cells if self.area_of(cell).adjusted(0, 0, 1, 1).contains(position)), None
        )

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._lay_out()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if (node := self._node_at(event.position())) is not None:
            self.picked.emit(node)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.zoom_to(self._node_at(event.position()) or ROOT)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not (tree := self.tree) or not tree.has(ROOT):
            return
        node, key = self.chosen if self.chosen >= 0 and tree.has(self.chosen) else ROOT, Qt.Key
        parent = int(tree.parents[node])
        siblings = tree.children(parent) if node else [ROOT]
        place = siblings.index(node)
        moves = {
            key.Key_Up: parent,
            key.Key_Down: next(iter(tree.children(node)), node),
            key.Key_Left: siblings[max(place - 1, 0)],
            key.Key_Right: siblings[min(place + 1, len(siblings) - 1)],
        }
        if event.key() in (key.Key_Return, key.Key_Enter):
            self.zoom_to(node)
        elif event.key() in moves:
            self.picked.emit(moves[key(event.key())])
        else:
            super().keyPressEvent(event)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            QToolTip.showText(event.globalPos(), self.describe(QPointF(event.pos())), self)
            return True
        return super().viewportEvent(event)

    def describe(self, position: QPointF) -> str:
        if (node := self._node_at(position)) is None or not (tree := self.tree):
            return ""
        size = int(tree.bytes[node])
        share = size / max(tree.bytes[ROOT], 1)
        amount = f"{format_bytes(size)} in {counted(int(tree.buffers[node]), 'buffer')}, {share:.0%}"
        return tooltip(tree.label(node), amount, tree.frames[node].file, "Click for its source. Double-click to zoom.")

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, tree = theme.colours, self.tree
        with QPainter(self.viewport()) as painter:
            painter.fillRect(self.viewport().rect(), QColor(colours.base))
            if not (tree and self.cells):
                paint_message(painter, QRectF(self.viewport().rect()), self._message)
                return
            painter.setFont(small_font())
            metrics, callers = painter.fontMetrics(), tree.lineage(self.top)[:-1] if tree.has(self.top) else []
            for cell in self.cells:
                if (area := self.area_of(cell)).bottom() < 0 or area.top() > self.viewport().height():
                    continue
                hue = colours.accent if tree.frames[cell.node].owner == "user" else colours.muted
                hue = colours.warning if matches(tree, cell.node, self._word) else hue
                painter.fillRect(area, QColor(colours.tint(hue, 0.14 if cell.node in callers else 0.36)))
                painter.setPen(QColor(colours.text))
                if cell.node == self.chosen:
                    painter.drawRect(area.adjusted(0.5, 0.5, -0.5, -0.5))
                if area.width() >= _NARROWEST_LABEL:
                    text = printable(tree.caption(cell.node, area.width() >= _ROOMY)[:300])
                    text = metrics.elidedText(text, Qt.TextElideMode.ElideRight, int(area.width()) - 6)
                    painter.drawText(area.adjusted(4, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, text)


class RoleBar(QWidget):
    """Its colours are those of the memory chart when that is stacked by role."""

    def __init__(self) -> None:
        super().__init__()
        self.roles: list[tuple[TensorRole, int]] = []
        self.setFixedHeight(self.fontMetrics().height() + 22)

    def show_roles(self, roles: list[tuple[TensorRole, int]]) -> None:
        self.roles = roles
        self.setVisible(bool(roles))
        self.setToolTip(tooltip("By role", *(f"{role.label}: {format_bytes(size)}" for role, size in roles)))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        total, width = max(sum(size for _, size in self.roles), 1), self.width() - _MARGIN - 10
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.colours.base))
            painter.setFont(small_font())
            painter.setPen(QColor(theme.colours.text))
            x = key = float(_MARGIN)
            for role, size in self.roles:
                paint_fill(painter, ROLE_ORDER.index(role), QRectF(x, 4, max(width * size / total - 1, 1), 10))
                x += width * size / total
                text = f"{role.label} {format_bytes(size)}"
                if key + (room := painter.fontMetrics().horizontalAdvance(text) + 14) <= self.width():
                    paint_fill(painter, ROLE_ORDER.index(role), QRectF(key, 21, 10, 10))
                    painter.drawText(QRectF(key + 14, 16, room, 20), Qt.AlignmentFlag.AlignVCenter, text)
                key += room + 10
