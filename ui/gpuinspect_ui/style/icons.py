"""The icons of the application and of its toolbar. They are drawn in the theme's colours, at several scales."""

from __future__ import annotations

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QIcon, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from gpuinspect.samples import ASSETS
from gpuinspect_ui.style.theme import theme

# Strokes on a grid of 16.
_OUTLINES = {
    "restart": "M13.4 9A5.5 5.5 0 1 1 12 4.3M12.5 1.2v3.6H8.9",
    "open": "M1.5 3h4.5l1.5 2h7v8h-13z",
    "save": "M8 2v8M4.5 7 8 10.5 11.5 7M2 11v3h12v-3",
    "report": "M3 1.5h7l3 3v10H3zM6 8h4M6 11h4",
    "screenshot": "M1.5 4.5h3l1.3-2h4.4l1.3 2h3v9h-13zM5.8 8.8a2.2 2.2 0 1 0 4.4 0 2.2 2.2 0 1 0-4.4 0",
    "home": "M1.5 8 8 2l6.5 6M3.5 7v7h9V7",
    "close": "m4.5 4.5 7 7m0-7-7 7",
}
_SOLIDS = {
    "run": "M4 2l10 6-10 6z",
    "pause": "M3.5 2.5h3.2v11H3.5zM9.3 2.5h3.2v11H9.3z",
    "resume": "M2 2.5h2.5v11H2zM6.5 2.5l8.5 5.5-8.5 5.5z",
    "stop": "M3 3h10v10H3z",
    "skip": "M2 2.5l9 5.5-9 5.5zM11.5 2.5H14v11h-2.5z",
    "live": "M3.5 8a4.5 4.5 0 1 0 9 0 4.5 4.5 0 1 0-9 0",
}


def application_icon() -> QIcon:
    return QIcon(str(ASSETS / "icon.svg"))


def icon(name: str, colour: str = "") -> QIcon:
    colours, drawn = theme.colours, QIcon()
    for mode, ink in ((QIcon.Mode.Normal, colour or colours.text), (QIcon.Mode.Disabled, colours.disabled)):
        pen = f'fill="none" stroke="{ink}" stroke-width="1.5" stroke-linecap="round" stroke-linejoin="round"'
        path = (
            f'<path d="{_SOLIDS[name]}" fill="{ink}"/>' if name in _SOLIDS else f'<path d="{_OUTLINES[name]}" {pen}/>'
        )
        renderer = QSvgRenderer(QByteArray(f'<svg viewBox="0 0 16 16">{path}</svg>'.encode()))
        for size in (16, 32, 48):
            pixmap = QPixmap(size, size)
            pixmap.fill(Qt.GlobalColor.transparent)
            with QPainter(pixmap) as painter:
                renderer.render(painter)
            drawn.addPixmap(pixmap, mode)
    return drawn
