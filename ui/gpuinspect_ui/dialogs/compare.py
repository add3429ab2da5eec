"""Shows what changed between two runs."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QDialog, QPushButton, QWidget

from gpuinspect.report.charts.drawing import Drawing
from gpuinspect.report.diff.compare import STATUSES, Diff, compare
from gpuinspect.report.diff.picture import overlay_chart
from gpuinspect.report.diff.views import (
    HEADINGS,
    conclusion,
    figures,
    finding_text,
    gap_sections,
    latest,
    render_text,
)
from gpuinspect.report.model import Chart
from gpuinspect.suppressions import Suppression
from gpuinspect.trace.recording import Recording
from gpuinspect_ui.dialogs.reports.painting import Fonts, paint
from gpuinspect_ui.style.theme import DARK, theme
from gpuinspect_ui.style.widgets import ElidedLabel, Sheet, coloured, column, escape, glyph_rows, label, row, split

_MOST_LINES = _MOST_FINDINGS = 200
_POLL_MILLISECONDS = 15
_GLYPHS = {"fixed": "ok", "unconfirmed": "unknown"}  # the others show their severity


def _heading(text: str) -> str:
    return f'<p style="margin-top:10px; margin-bottom:2px"><b>{escape(text)}</b></p>'


def _findings_markup(diff: Diff) -> str:
    parts, muted = [], theme.colours.muted
    for status in STATUSES:
        changes, rows = diff.with_status(status), []
        for change in changes[:_MOST_FINDINGS]:
            finding = latest(diff, change)[1]
            details = (coloured(line, muted) for line in finding_text(diff, change)[1])
            headline = f"<b>{escape(finding.rule)}</b>: {escape(finding.message)}"
            rows.append((_GLYPHS.get(status, finding.severity), "<br>".join([headline, *details])))
        if len(changes) > _MOST_FINDINGS:
            rows.append(("note", f"and {len(changes) - _MOST_FINDINGS:,} more, which “Copy as text” includes"))
        parts += [_heading(f"{HEADINGS[status]} ({len(changes):,})"), glyph_rows(rows)] if rows else []
    parts = parts or [_heading("Findings"), coloured("None to compare.", muted)]
    for title, gaps in gap_sections(diff):
        parts += [_heading(title), glyph_rows([("gap", coloured(gap, muted)) for gap in gaps])]
    return "".join(parts)


def _figures_markup(diff: Diff) -> str:
    colours = theme.colours
    lines: list[str] = []

    def line(first: str, cells: Sequence[str], background: str, above: int = 3) -> str:
        style = f'style="padding-top:{above}px"'
        numbers = "".join(f'<td align="right" width="80" {style}>{cell}</td>' for cell in cells)
        return f'<tr bgcolor="{background}"><td {style}>{first}</td>{numbers}</tr>'

    for table in figures(diff, _MOST_LINES):
        titles = [coloured(title * bool(table.rows), colours.muted) for title in ("before", "after", "change")]
        lines.append(line(f"<b>{escape(table.title)}</b>", titles, colours.base, 14 if lines else 3))
        for index, (name, *values, change) in enumerate(table.rows):
            first = "&nbsp;" * 4 + coloured(name, colours.muted) if name.startswith(" ") else escape(name)
            cells = [coloured(value, colours.muted if value == "unknown" else colours.text) for value in values]
            cells.append(coloured(change, {"+": colours.warning, "-": colours.ok}.get(change[:1], colours.muted)))
            lines.append(line(first, cells, colours.base if index % 2 else colours.stripe))
        if table.note:
            lines.append(f'<tr><td colspan="4">{coloured(table.note, colours.muted)}</td></tr>')
    return f'<table width="100%" cellspacing="0" cellpadding="3">{"".join(lines)}</table>'


class _Overlay(QWidget):
    """The two runs' memory over time."""

    def __init__(self) -> None:
        super().__init__()
        self.drawing: Drawing | None = None
        self.hide()

    def show_chart(self, chart: Chart | None) -> None:
        self.drawing = chart.drawing if chart else None
        self.setFixedHeight(round(chart.drawing.height) + 8 if chart else 0)
        self.setToolTip(chart.caption if chart else "")
        self.setVisible(bool(chart))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.colours.base))
            if self.drawing:
                painter.translate(max(0, self.width() - round(self.drawing.width)) // 2, 4)
                paint(painter, self.drawing, Fonts(), theme.colours is DARK)


class DiffDialog(QDialog):
    ready = Signal()

    def __init__(
        self,
        before: Recording,
        after: Recording,
        names: tuple[str, str],
        parent: QWidget | None = None,
        suppressions: Sequence[Suppression] = (),
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Compare runs")
        self.resize(1040, 680)
        self.diff: Diff | None = None
        self._runs, self._names, self._suppressions = (before, after), names, suppressions
        self._pending: Future[Diff] | None = None
        self._timer = QTimer(self, interval=_POLL_MILLISECONDS)
        self._timer.timeout.connect(self._collect)

        self.verdict, self.subjects = label(role="heading", wrap=True, scale=1.2), ElidedLabel("muted")
        self.findings, self.figures, self.overlay = Sheet(), Sheet(), _Overlay()
        self.swap_button, self.copy_button = QPushButton("&Swap runs"), QPushButton("Copy as &text")
        close = QPushButton("Close", default=True)
        self.swap_button.clicked.connect(self._swap)
        self.copy_button.clicked.connect(self._copy)
        close.clicked.connect(self.accept)
        layout = column(
            column(self.verdict, self.subjects, margins=(12, 10), spacing=4),
            self.overlay,
            split(Qt.Orientation.Horizontal, (self.findings, 11), (self.figures, 10)),
            row(self.swap_button, self.copy_button, None, close, margins=(12, 8)),
        )
        layout.setStretch(2, 1)
        self.setLayout(layout)
        theme.changed.connect(self._draw)
        self._start()

    def _start(self) -> None:
        self.verdict.setText("Comparing…")
        self.subjects.show_text(f"Before: {self._names[0]}    After: {self._names[1]}")
        self._allow_actions(False)
        # The thread never touches the dialog, which may be gone by the time that it ends.
        worker = ThreadPoolExecutor(1, "gpuinspect diff")
        self._pending = worker.submit(compare, *self._runs, self._suppressions)
        worker.shutdown(wait=False)
        self._timer.start()

    def _collect(self) -> None:
        if not self._pending or not self._pending.done():
            return
        self._timer.stop()
        if error := self._pending.exception():
            self.verdict.setText(f"The runs could not be compared: {error}")
            return
        self.diff = self._pending.result()
        self.verdict.setText(conclusion(self.diff))
        self.overlay.show_chart(overlay_chart(self.diff))
        self._allow_actions(True)
        self._draw()
        self.ready.emit()

    def _allow_actions(self, allowed: bool) -> None:
        for button in (self.swap_button, self.copy_button):
            button.setEnabled(allowed)

    def _draw(self) -> None:
        if self.diff:
            self.findings.show_html(_findings_markup(self.diff))
            self.figures.show_html(_figures_markup(self.diff))

    def _swap(self) -> None:
        self._runs, self._names = self._runs[::-1], self._names[::-1]
        self._start()

    def _copy(self) -> None:
        if self.diff:
            QApplication.clipboard().setText(render_text(self.diff, self._names))
