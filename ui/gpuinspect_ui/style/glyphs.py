"""Small drawn symbols. Each meaning has a shape of its own, so colour is never the only sign."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QByteArray, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QIcon, QPainter, QPixmap, QPixmapCache
from PySide6.QtSvg import QSvgRenderer

from gpuinspect.trace.schema import ALLOCATION_KINDS
from gpuinspect_ui.style.theme import KIND_COLOURS, KIND_PATTERNS, PATTERN_INK, theme

CACHED = -1  # the style of memory that a pool keeps free
_TRIANGLE = "M8 1 15.5 14.5H.5z"
_DISC = "M1 8a7 7 0 1 0 14 0A7 7 0 1 0 1 8"
# On a grid of 16: a filled shape, and strokes that are cut out of it or, without one, stand alone.
_SHAPES = {
    "error": ("M5 1h6l4 4v6l-4 4H5l-4-4V5z", "m5.5 5.5 5 5m0-5-5 5"),
    "warning": (_TRIANGLE, "M8 6v3.5m0 2.7v.1"),
    "note": (_DISC, "M8 7.5v4M8 4.6v.1"),
    "ok": (_DISC, "m4.8 8.2 2.2 2.3 4.2-4.8"),
    "waiting": ("M3 1.5h10V4L9.5 8l3.5 4v2.5H3V12l3.5-4L3 4z", ""),
    "failed": ("M8 .5 15.5 8 8 15.5.5 8z", "m5.8 5.8 4.4 4.4m0-4.4-4.4 4.4"),
    "gap": ("", f"{_DISC}M3.2 12.8l9.6-9.6"),
    "unknown": ("", f"{_DISC}M5 8h6"),
    "run": ("M4 2l10 6-10 6z", ""),
    "stop": ("M3 3h10v10H3z", ""),
    "folded": ("M5.5 3.5 11.5 8l-6 4.5z", ""),
    "unfolded": ("M3.5 5.5h9L8 11.5z", ""),
    "pin": ("M4.5 1h7v1.5l-1 .5v4L13 9v1.3H8.7L8 15.5l-.7-5.2H3V9l2.5-2V3l-1-.5z", ""),
    "close": ("", "m4 4 8 8m0-8-8 8"),
}


def paint_glyph(painter: QPainter, name: str, area: QRectF, colour: str = "") -> None:
    (shape, strokes), colour = _SHAPES[name], colour or theme.colours.tone(name)
    ink = theme.colours.base if shape else colour
    pen = f'stroke="{ink}" stroke-width="1.7" stroke-linecap="round" stroke-linejoin="round"'
    paths = f'<path d="{shape}" fill="{colour}"/>' if shape else ""
    paths += f'<path d="{strokes}" fill="none" {pen}/>' if strokes else ""
    QSvgRenderer(QByteArray(f'<svg viewBox="0 0 16 16">{paths}</svg>'.encode())).render(painter, area)


def _canvas(size: int) -> QPixmap:
    pixmap = QPixmap(2 * size, 2 * size)
    pixmap.setDevicePixelRatio(2)
    pixmap.fill(Qt.GlobalColor.transparent)
    return pixmap


def glyph(name: str, colour: str = "", size: int = 16) -> QPixmap:
    key = f"glyph {name} {colour} {size} {theme.colours.base}"
    if not QPixmapCache.find(key, pixmap := QPixmap()):
        pixmap = _canvas(size)
        with QPainter(pixmap) as painter:
            paint_glyph(painter, name, QRectF(0, 0, size, size), colour)
        QPixmapCache.insert(key, pixmap)
    return pixmap


def fill_of(style: int) -> tuple[QColor, QBrush]:
    """A colour and the pattern over it. The first styles are the kinds of memory."""
    colours, patterns = theme.colours, Qt.BrushStyle
    colour, pattern = [
        *((KIND_COLOURS[kind], KIND_PATTERNS[kind]) for kind in ALLOCATION_KINDS),
        (colours.kernel, patterns.FDiagPattern),
        (colours.muted, patterns.HorPattern),
        (colours.tint(colours.muted, 0.25), patterns.Dense7Pattern),
    ][style]
    return QColor(colour), QBrush(QColor(colours.muted) if style == CACHED else PATTERN_INK, pattern)


def paint_fill(painter: QPainter, style: int, area: QRectF) -> None:
    for brush in fill_of(style):
        painter.fillRect(area, brush)


def swatch_icon(paint: Callable[[QPainter, QRectF], None]) -> QIcon:
    pixmap = _canvas(12)
    with QPainter(pixmap) as painter:
        paint(painter, QRectF(0, 0, 12, 12))
    return QIcon(pixmap)


def kind_icon(kind: int) -> QIcon:
    key = f"kind {kind} {theme.colours.base}"
    if not QPixmapCache.find(key, pixmap := QPixmap()):
        pixmap = _canvas(12)
        with QPainter(pixmap) as painter:
            paint_fill(painter, kind, QRectF(0, 0, 12, 12))
        QPixmapCache.insert(key, pixmap)
    return QIcon(pixmap)
