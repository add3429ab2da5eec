"""Draws one lane's spans, and the legend that explains them."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QBrush, QColor, QFontMetrics, QImage, QPainter, QPaintEvent, qGray
from PySide6.QtWidgets import QWidget

from gpuinspect.wording import printable
from gpuinspect_ui.model.lanes import Activity, Spans
from gpuinspect_ui.theme import small_font, theme
from gpuinspect_ui.timeline.geometry import Scale

# The part of a lane's height that each activity takes: a second sign besides its colour.
_BANDS = {
    Activity.HOST_TO_DEVICE: (0.0, 0.7),
    Activity.DEVICE_TO_HOST: (0.3, 1.0),
    Activity.DEVICE_TO_DEVICE: (0.15, 0.85),
    Activity.HOST_TO_HOST: (0.15, 0.85),
    Activity.MEMSET: (0.35, 0.65),
    Activity.CALL: (0.15, 0.85),
}
_OPEN_ENDED = (Activity.UNFINISHED, Activity.OPEN_CALL)
_LABEL_WIDTH = 36
_API_PREFIX = re.compile("^(cuda|cu)(?=[A-Z])")
_CENTRED = Qt.AlignmentFlag.AlignCenter


def _band(activity: Activity, lane: QRectF) -> QRectF:
    top, bottom = (round(lane.height() * part) for part in _BANDS.get(activity, (0, 1)))
    return QRectF(lane.left(), lane.top() + top, lane.width(), bottom - top)


def _paint_open_end(painter: QPainter, area: QRectF) -> None:
    colours = theme.colours
    painter.fillRect(area, QBrush(QColor(colours.muted), Qt.BrushStyle.BDiagPattern))
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(colours.warning))
    painter.drawPolygon([area.topRight(), QPointF(area.right() + 6, area.center().y()), area.bottomRight()])


def paint_spans(painter: QPainter, spans: Spans, scale: Scale, lane: QRectF, title: Callable[[int], str]) -> None:
    touching = spans.touching(scale.time.edges(scale.width))
    covered = touching >= 0
    if not covered.any():
        return
    colour, band = QColor(theme.colours.activity(spans.activity)), _band(spans.activity, lane)
    if np.count_nonzero(covered) < scale.width // 16:
        # A lone brief span gets a second column. In a busy lane that would close the gaps.
        covered = covered | np.concatenate([[False], covered[:-1]])
    pixels = np.where(covered, np.uint32(colour.rgba()), np.uint32(0))
    painter.drawImage(band, QImage(pixels.data, len(pixels), 1, QImage.Format.Format_ARGB32_Premultiplied))
    if spans.activity in _OPEN_ENDED:
        first, last = np.flatnonzero(touching >= 0)[[0, -1]].tolist()
        _paint_open_end(painter, QRectF(band.left() + first, band.top(), last + 1 - first, band.height()))

    metrics = painter.fontMetrics()
    ink = QColor("#10141a" if qGray(colour.rgb()) > 115 else "#ffffff")
    indexes, widths = np.unique(touching[touching >= 0], return_counts=True)
    for index, width in zip(indexes[widths >= 8].tolist(), widths[widths >= 8].tolist(), strict=True):
        left = band.left() + int(np.argmax(touching == index))
        painter.setPen(QColor(theme.colours.base))
        painter.drawLine(QLineF(left - 1, band.top(), left - 1, band.bottom()))
        if width >= _LABEL_WIDTH and band.height() >= metrics.height() - 2:
            text = printable(title(index))
            if metrics.horizontalAdvance(text) > width - 4:
                text = metrics.elidedText(_API_PREFIX.sub("", text), Qt.TextElideMode.ElideRight, width - 4)
            area = QRectF(left, band.top(), width, band.height())
            if spans.activity in _OPEN_ENDED:
                painter.fillRect(painter.boundingRect(area, _CENTRED, text).adjusted(-3, 0, 3, 0), colour)
            painter.setPen(ink)
            painter.drawText(area, _CENTRED, text)


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.activities: list[Activity] = []

    def show_activities(self, activities: list[Activity]) -> None:
        self.activities = activities
        self.updateGeometry()
        self.update()

    def _widths(self) -> list[int]:
        return [QFontMetrics(small_font()).horizontalAdvance(activity.label) + 26 for activity in self.activities]

    def sizeHint(self) -> QSize:
        return QSize(sum(self._widths()), 16)

    def paintEvent(self, event: QPaintEvent) -> None:
        left = 0
        with QPainter(self) as painter:
            painter.setFont(small_font())
            for activity, width in zip(self.activities, self._widths(), strict=True):
                if left + width > self.width():
                    break
                swatch = QRectF(left, self.height() // 2 - 6, 6 if activity in _OPEN_ENDED else 12, 12)
                painter.fillRect(swatch, QColor(theme.colours.base))
                painter.fillRect(_band(activity, swatch), QColor(theme.colours.activity(activity)))
                if activity in _OPEN_ENDED:
                    _paint_open_end(painter, swatch)
                painter.setPen(QColor(theme.colours.muted))
                painter.drawText(
                    QRectF(left + 16, 0, width, self.height()), Qt.AlignmentFlag.AlignVCenter, activity.label
                )
                left += width
