"""Small building blocks. Text from a trace goes through these, so that Qt never takes it for markup."""

from __future__ import annotations

import html
from typing import Any

from PySide6.QtCore import QSize, Qt, QUrl
from PySide6.QtGui import QPainter, QPaintEvent, QTextDocument
from PySide6.QtWidgets import QBoxLayout, QLabel, QLayout, QSplitter, QTextBrowser, QWidget

from gpuinspect.wording import printable
from gpuinspect_ui.glyphs import glyph
from gpuinspect_ui.theme import theme

_LONGEST_TEXT = 2000


def escape(text: str) -> str:
    return html.escape(printable(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"))


def coloured(text: str, colour: str) -> str:
    return f'<span style="color:{colour}">{escape(text)}</span>'


def tooltip(title: str, *lines: str) -> str:
    wrapping = "pre" if max(map(len, (title, *lines))) < 80 else "normal"
    heading = f"<b>{escape(title)}</b>" if lines else escape(title)
    return f'<p style="white-space:{wrapping}">{"<br>".join([heading, *map(escape, filter(None, lines))])}</p>'


def glyph_rows(rows: list[tuple[str, str]]) -> str:
    """For a `Sheet`: pairs of a glyph's name and the markup beside it."""
    cells = (
        f'<tr><td width="22"><img src="{name}" width="14" height="14"></td><td>{text}</td></tr>' for name, text in rows
    )
    return f'<table width="100%" cellpadding="2" cellspacing="0">{"".join(cells)}</table>'


def label(text: str = "", role: str = "", wrap: bool = False, scale: float = 1.0) -> QLabel:
    """`role` names a rule in the theme's style sheet."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setObjectName(role)
    if scale != 1:
        font = widget.font()
        font.setPointSizeF(font.pointSizeF() * scale)
        widget.setFont(font)
    return widget


def _box(direction: QBoxLayout.Direction, items: tuple[Any, ...], margins: tuple[int, int], spacing: int) -> QBoxLayout:
    layout = QBoxLayout(direction)
    layout.setContentsMargins(*margins, *margins)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout


def row(*items: QWidget | QLayout | None, margins: tuple[int, int] = (0, 0), spacing: int = 6) -> QBoxLayout:
    """None takes up the spare room."""
    return _box(QBoxLayout.Direction.LeftToRight, items, margins, spacing)


def column(*items: QWidget | QLayout | None, margins: tuple[int, int] = (0, 0), spacing: int = 0) -> QBoxLayout:
    return _box(QBoxLayout.Direction.TopToBottom, items, margins, spacing)


def split(orientation: Qt.Orientation, *parts: tuple[QWidget, int]) -> QSplitter:
    """Widgets with their shares of the room."""
    splitter = QSplitter(orientation, handleWidth=1, childrenCollapsible=False)
    for widget, _ in parts:
        splitter.addWidget(widget)
    splitter.setSizes([share * 100 for _, share in parts])
    return splitter


class ElidedLabel(QLabel):
    """One line that gives way instead of widening the window."""

    def __init__(self, role: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setObjectName(role)

    def show_text(self, text: str) -> None:
        if printable(text) != self.text():
            self.setText(printable(text))
            self.setToolTip(tooltip(text) if text else "")

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width() + 1)
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), text)


class Sheet(QTextBrowser):
    """Formatted text. It loads nothing but glyphs, and follows no link by itself."""

    def __init__(self) -> None:
        super().__init__(openLinks=False)
        self.document().setDocumentMargin(8)
        self._shown: object = None

    def show_html(self, markup: str) -> bool:
        """Keeps the scroll position. False if nothing changed, which leaves the user's selection alone too."""
        if (markup, theme.colours) == self._shown:
            return False
        self._shown, position = (markup, theme.colours), self.verticalScrollBar().value()
        self.setHtml(markup)
        self.verticalScrollBar().setValue(position)
        return True

    def loadResource(self, kind: int, name: QUrl | str) -> Any:
        is_image = kind == QTextDocument.ResourceType.ImageResource
        return glyph(QUrl(name).toString(), size=14) if is_image else None
