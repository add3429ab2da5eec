"""The row of tabs: the start page, and then each recording with a sign of its state."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QIcon, QMouseEvent
from PySide6.QtWidgets import QTabBar, QToolButton

from gpuinspect.wording import printable
from gpuinspect_ui.style.glyphs import glyph
from gpuinspect_ui.style.icons import icon
from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.style.widgets import tooltip

if TYPE_CHECKING:
    from gpuinspect_ui.shell.tab import RecordingTab

_TITLE_PIXELS = 260


def _sign(tab: RecordingTab) -> str:
    document = tab.document
    if tab.problem:
        return "error"
    if document.running:
        return "pause" if document.paused or document.stopped_at else "live" if document.live_run else "run"
    return document.snapshot.outcome.tone if document.snapshot else "waiting"


class TabStrip(QTabBar):
    def __init__(self) -> None:
        super().__init__(expanding=False, elideMode=Qt.TextElideMode.ElideMiddle, iconSize=QSize(14, 14))
        self.setObjectName("recordings")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.addTab("Start")

    def add_recording(self, index: int) -> None:
        self.insertTab(index, "")
        close = QToolButton()
        close.setIconSize(self.iconSize())
        close.setToolTip("Close (Ctrl+W)")
        close.setAccessibleName("Close tab")
        close.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        close.clicked.connect(lambda: self.tabCloseRequested.emit(self.tabAt(close.geometry().center())))
        self.setTabButton(index, self.ButtonPosition.RightSide, close)

    def describe(self, tabs: list[RecordingTab]) -> None:
        self.setVisible(bool(tabs))
        if self._is_new_look(0, "home"):
            self.setTabIcon(0, icon("home"))
        for index, tab in enumerate(tabs, 1):
            document, sign = tab.document, _sign(tab)
            if not self._is_new_look(index, f"{sign} {document.unsaved}"):
                continue
            title = printable(document.source.title)
            title = self.fontMetrics().elidedText(title, Qt.TextElideMode.ElideRight, _TITLE_PIXELS)
            self.setTabText(index, title.replace("&", "&&") + " •" * document.unsaved)
            command = document.live_run.request.command_line if document.live_run else ""
            facts = command, "Not saved" * document.unsaved, document.source.trouble
            self.setTabToolTip(index, tooltip(document.source.title, *facts))
            colours = {"live": theme.colours.ok, "pause": theme.colours.warning, "run": theme.colours.accent}
            self.setTabIcon(index, icon(sign, colours[sign]) if sign in colours else QIcon(glyph(sign)))
            if isinstance(close := self.tabButton(index, self.ButtonPosition.RightSide), QToolButton):
                close.setIcon(icon("close", theme.colours.muted))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.MiddleButton and (index := self.tabAt(event.position().toPoint())) > 0:
            self.tabCloseRequested.emit(index)
        else:
            super().mouseReleaseEvent(event)

    def _is_new_look(self, index: int, state: str) -> bool:
        """A running program changes its tab's look far less often than its snapshot."""
        look, before = f"{state} {theme.colours.text}", self.tabData(index)
        self.setTabData(index, look)
        return bool(look != before)
