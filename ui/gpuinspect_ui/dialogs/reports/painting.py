"""Paints a `Drawing`, and measures text for it. Works on any thread."""

from __future__ import annotations

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QImage, QPainter, QPolygonF, QTextLayout, QTextOption

from gpuinspect.report.charts.drawing import Boxes, Drawing, Font, Placed, Polygon, Text
from gpuinspect.report.charts.palette import COLOURS

_TEXT_FAMILIES = ["Segoe UI", "Helvetica Neue", "Noto Sans", "Liberation Sans", "DejaVu Sans"]
_CODE_FAMILIES = ["Menlo", "Consolas", "DejaVu Sans Mono", "Liberation Mono"]


class Fonts:
    """Unhinted, so that a line is as wide on paper as on any screen. Each thread needs its own."""

    def __init__(self) -> None:
        self._known: dict[Font, tuple[QFont, QFontMetricsF]] = {}

    def _load(self, font: Font) -> tuple[QFont, QFontMetricsF]:
        if font not in self._known:
            loaded = QFont(_CODE_FAMILIES if font.code else _TEXT_FAMILIES)
            loaded.setStyleHint(QFont.StyleHint.Monospace if font.code else QFont.StyleHint.SansSerif)
            loaded.setStyleStrategy(QFont.StyleStrategy.NoSubpixelAntialias)
            loaded.setHintingPreference(QFont.HintingPreference.PreferNoHinting)
            loaded.setPixelSize(font.size)
            loaded.setBold(font.bold)
            self._known[font] = loaded, QFontMetricsF(loaded)
        return self._known[font]

    def qt_font(self, font: Font) -> QFont:
        return self._load(font)[0]

    def width(self, text: str, font: Font) -> float:
        return self._load(font)[1].horizontalAdvance(text)

    def wrap(self, text: str, font: Font, width: float) -> list[str]:
        """The lines join up to the text again."""
        if self.width(text, font) <= width:
            return [text]
        option = QTextOption()
        option.setWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        layout, units, lines = QTextLayout(text, self.qt_font(font)), text.encode("utf-16-le"), []
        layout.setTextOption(option)
        layout.beginLayout()
        while (line := layout.createLine()).isValid():
            line.setLineWidth(width)
            lines.append(units[2 * line.textStart() :][: 2 * line.textLength()].decode("utf-16-le", "replace"))
        layout.endLayout()
        return lines


def _colour(role: str, is_dark: bool = False) -> QColor:
    return QColor(COLOURS[role][is_dark])


def paint(painter: QPainter, drawing: Drawing, fonts: Fonts, is_dark: bool = False) -> None:
    for shape in drawing.shapes:
        match shape:
            case Placed():
                painter.translate(shape.x, shape.y)
                paint(painter, shape.drawing, fonts, is_dark)
                painter.translate(-shape.x, -shape.y)
            case Text():
                share = {"start": 0, "middle": 0.5, "end": 1}[shape.anchor]
                x = shape.x - (share and share * fonts.width(shape.text, shape.font))
                painter.setPen(_colour(shape.colour, is_dark))
                painter.setFont(fonts.qt_font(shape.font))
                painter.drawText(QPointF(x, shape.baseline), shape.text)
            case Boxes() | Polygon():
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(_colour(shape.colour, is_dark))
                # Smoothed edges would show as seams between boxes that touch.
                painter.setRenderHint(QPainter.RenderHint.Antialiasing, isinstance(shape, Polygon))
                if isinstance(shape, Polygon):
                    painter.drawPolygon(QPolygonF([QPointF(*point) for point in shape.points]))
                else:
                    painter.drawRects([QRectF(*box) for box in shape.boxes])


def to_image(drawing: Drawing, scale: float) -> QImage:
    image = QImage(round(drawing.width * scale), round(drawing.height * scale), QImage.Format.Format_RGB32)
    image.fill(_colour("paper"))
    with QPainter(image) as painter:
        painter.scale(scale, scale)
        paint(painter, drawing, Fonts())
    return image
