"""What the timeline and the memory chart both draw over time: the measured stretch, the time cursor, the pointer."""

from __future__ import annotations

from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from gpuinspect.wording import format_duration
from gpuinspect_ui.model.spans import format_moment
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.timeline.geometry import Scale


def faded(colour: str, opacity: float) -> QColor:
    result = QColor(colour)
    result.setAlphaF(opacity)
    return result


def premultiplied(colour: str, opacity: float) -> QColor:
    """`faded`, for `paint_columns`."""
    solid = QColor(colour)
    return QColor.fromRgbF(solid.redF() * opacity, solid.greenF() * opacity, solid.blueF() * opacity, opacity)


def flag_area(painter: QPainter, scale: Scale, text: str, x: float, top: float) -> QRectF:
    """Centred on x, as far as the edges allow."""
    metrics = painter.fontMetrics()
    width = metrics.horizontalAdvance(text) + 10
    return QRectF(round(max(scale.left, min(x - width / 2, scale.right - width))), top, width, metrics.height() + 2)


def paint_flag(painter: QPainter, area: QRectF, text: str, colour: str) -> None:
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(colour))
    painter.drawRoundedRect(area, 3, 3)
    painter.setPen(QColor(theme.colours.base))
    painter.drawText(area, Qt.AlignmentFlag.AlignCenter, text)
    painter.restore()


def ruler_flags(painter: QPainter, scale: Scale, selection: Selection) -> list[tuple[QRectF, str, str]]:
    """Each with its area, text and colour. None covers another."""
    colours, time, wanted = theme.colours, scale.time, []
    if (
        (stretch := selection.measuring or selection.query.stretch)
        and stretch[0] < time.end
        and stretch[1] > time.start
    ):
        middle = (max(stretch[0], time.start) + min(stretch[1], time.end)) / 2
        wanted.append((middle, f"↔ {format_duration(stretch[1] - stretch[0])}", colours.accent))
    for moment, colour in ((selection.query.moment, colours.text), (selection.hover, colours.muted)):
        if moment is not None:
            wanted.append((moment, format_moment(moment), colour))
    if stop := selection.query.stop:
        wanted.append((stop.time, "stopped", colours.warning))
    flags: list[tuple[QRectF, str, str]] = []
    for at, text, colour in wanted:
        area = flag_area(painter, scale, text, scale.x(at), 3)
        if time.start <= at <= time.end and not any(area.intersects(other) for other, _, _ in flags):
            flags.append((area, text, colour))
    return flags


def paint_time_marks(painter: QPainter, scale: Scale, selection: Selection, top: float, bottom: float) -> None:
    colours, area = theme.colours, QRectF(scale.left, top, scale.width, bottom - top)
    painter.save()
    painter.setClipRect(area)

    def line(time: int, pen: QPen) -> None:
        painter.setPen(pen)
        painter.drawLine(QLineF(scale.x(time), top, scale.x(time), bottom))

    if (moment := selection.query.moment) is not None:
        painter.fillRect(QRectF(scale.x(moment), top, 2 * scale.width, area.height()), faded(colours.base, 0.62))
        line(moment, QPen(QColor(colours.text), 2))
    if stretch := selection.measuring or selection.query.stretch:
        left, right = map(scale.x, stretch)
        painter.fillRect(QRectF(left, top, right - left, area.height()), faded(colours.accent, 0.15))
        for time in stretch:
            line(time, QPen(QColor(colours.accent)))
    if stop := selection.query.stop:
        line(stop.time, QPen(QColor(colours.warning), 2))
    if selection.hover is not None:
        line(selection.hover, QPen(faded(colours.muted, 0.7)))
    painter.restore()
