"""What stands left of a row of the timeline: its name, the triangle that folds it, and its pin."""

from __future__ import annotations

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter

from gpuinspect.wording import printable
from gpuinspect_ui.model.lane_rows import Row
from gpuinspect_ui.style.glyphs import glyph
from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.style.widgets import tooltip

_INDENTS = {"heading": 16, "quiet": 24, "lane": 24, "ranges": 32}
_PIN_WIDTH, _SYMBOL = 20, 12
_FOLDED_THINGS = {"heading": "these lanes", "quiet": "the threads that make few calls", "lane": "its ranges"}


def is_on_pin(row: Row, x: float, gutter: int) -> bool:
    return row.kind == "lane" and gutter - _PIN_WIDTH <= x < gutter


def describe_label(row: Row, x: float, gutter: int) -> str:
    if is_on_pin(row, x, gutter):
        return tooltip("Put this lane back" if row.is_pinned else "Pin this lane to the top")
    if row.is_folded is None:
        return tooltip(row.label) if row.label else ""
    return tooltip(row.label, f"Click to {'show' if row.is_folded else 'fold'} {_FOLDED_THINGS[row.kind]}.")


def paint_label(painter: QPainter, row: Row, area: QRectF, gutter: int) -> None:
    colours, indent, top = theme.colours, _INDENTS[row.kind], round(area.center().y() - _SYMBOL / 2)
    right = area.right() if row.kind == "heading" and not row.is_folded else gutter - 4
    if row.kind == "lane":
        right = gutter - _PIN_WIDTH
        pin = glyph("pin", colours.accent if row.is_pinned else colours.wait, _SYMBOL)
        painter.drawPixmap(QPointF(right + 2, top), pin)
    if row.is_folded is not None:
        triangle = glyph("folded" if row.is_folded else "unfolded", colours.muted, _SYMBOL)
        painter.drawPixmap(QPointF(indent - _SYMBOL - 1, top), triangle)
    name = QRectF(indent, area.top(), right - indent, area.height())
    painter.setPen(QColor(colours.text if row.kind == "lane" else colours.muted))
    text = painter.fontMetrics().elidedText(printable(row.label), Qt.TextElideMode.ElideMiddle, int(name.width()))
    painter.drawText(name, Qt.AlignmentFlag.AlignVCenter, text)
