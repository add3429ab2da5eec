"""What the window shows before a recording is open."""

from __future__ import annotations

from pathlib import Path

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QFrame, QGridLayout, QLabel, QPushButton, QScrollArea, QWidget

from gpuinspect.samples import ASSETS, DEFAULT_SAMPLE, SAMPLES, Sample
from gpuinspect_ui.glyphs import glyph
from gpuinspect_ui.machine import Machine
from gpuinspect_ui.theme import theme
from gpuinspect_ui.widgets import ElidedLabel, column, label, row

_WIDTH, _CARDS_ACROSS = 1040, 3


def application_icon() -> QIcon:
    return QIcon(str(ASSETS / "icon.svg"))


class _Card(QPushButton):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.setObjectName("card")
        self.setAccessibleName(sample.title)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        description = label(sample.description, "muted", wrap=True)
        self.setLayout(column(label(sample.title, "heading"), description, None, margins=(12, 9), spacing=3))
        self.setFixedHeight(3 * self.fontMetrics().height() + 26)

    def sizeHint(self) -> QSize:
        return QSize(_WIDTH // _CARDS_ACROSS, self.height())


class StartPage(QScrollArea):
    run_requested = Signal()
    open_requested = Signal()
    sample_chosen = Signal(Path)

    def __init__(self) -> None:
        super().__init__(widgetResizable=True)
        self._machine: Machine | None = None
        self.demo, self.run = QPushButton("Watch the demo"), QPushButton("Run a program…")
        self.open = QPushButton("Open a trace…")
        self.run.clicked.connect(self.run_requested)
        self.open.clicked.connect(self.open_requested)
        self.obstacle = label(wrap=True)
        self._buttons = row(
            self.run, self.open, self.demo, label("or drop a .gputrace file here", "muted"), None, spacing=10
        )

        self.cards = {sample.name: _Card(sample) for sample in SAMPLES}
        self.demo.clicked.connect(self.cards[DEFAULT_SAMPLE].click)
        gallery = QGridLayout()
        gallery.setSpacing(10)
        for index, sample in enumerate(SAMPLES):
            self.cards[sample.name].clicked.connect(lambda _=False, path=sample.trace: self.sample_chosen.emit(path))
            gallery.addWidget(self.cards[sample.name], *divmod(index, _CARDS_ACROSS))
        self._checks = QFrame()
        self._checks.setLayout(QGridLayout())

        logo = QLabel()
        logo.setPixmap(application_icon().pixmap(56))
        motto = label("See what a CUDA program does with memory, and why it goes wrong.", "muted", scale=1.1)
        content = QWidget()
        content.setMaximumWidth(_WIDTH)
        content.setLayout(
            column(
                row(logo, column(label("gpuinspect", "heading", scale=2.2), motto), None, spacing=14),
                self._buttons,
                self.obstacle,
                row(label("Samples", "heading", scale=1.2), label("Real recordings. They need no GPU.", "muted"), None),
                gallery,
                column(label("This machine", "heading", scale=1.2), self._checks),
                margins=(20, 12),
                spacing=12,
            )
        )
        page, centred = QWidget(), row(None, content, None)
        centred.setStretch(1, 100)
        page.setObjectName("sheet")
        page.setLayout(column(None, centred, None))
        self.setWidget(page)
        theme.changed.connect(self._refresh)
        self._refresh()

    def show_machine(self, machine: Machine) -> None:
        self._machine = machine
        self._refresh()

    def _refresh(self) -> None:
        obstacle = self._machine and self._machine.obstacle
        leading = self.demo if obstacle else self.run
        self._buttons.removeWidget(leading)
        self._buttons.insertWidget(0, leading)
        for button in (self.run, self.open, self.demo):
            button.setObjectName("primary" if button is leading else "large")
            button.setStyleSheet("/**/")  # makes Qt look the new name up
        self.run.setEnabled(not obstacle)
        self.obstacle.setText(f"Run cannot work here: {obstacle}.")
        self.obstacle.setVisible(bool(obstacle))
        self._list_checks()

    def _list_checks(self) -> None:
        grid = self._checks.layout()
        assert isinstance(grid, QGridLayout)
        for old in self._checks.findChildren(QLabel):
            old.hide()
            old.deleteLater()
        grid.setContentsMargins(0, 6, 0, 0)
        grid.setVerticalSpacing(3)
        grid.setColumnStretch(2, 1)
        if not self._machine:
            grid.addWidget(label("Checking…", "muted"), 0, 2)
            return
        for line, check in enumerate(self._machine.checks):
            symbol, detail = QLabel(), ElidedLabel("muted" if check.ok else "")
            symbol.setPixmap(glyph("ok" if check.ok else "error" if check.required else "warning", size=14))
            detail.show_text(check.detail)
            for place, widget in enumerate((symbol, label(check.subject), detail)):
                grid.addWidget(widget, line, place)
