"""The source around the selected step, as it was when the program ran."""

from __future__ import annotations

import html
import re
from itertools import chain

from pygments.lexers import get_lexer_by_name
from pygments.styles import get_style_by_name
from PySide6.QtCore import Qt

from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.findings import FAILED
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.model.table import why_lacking
from gpuinspect_ui.panes.finding_commands import open_frame
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.style.theme import code_font, theme
from gpuinspect_ui.style.widgets import ElidedLabel, Notice, Sheet, button, coloured

_ARROW = "▶"
_REACH = 30
_LONGEST_LINE = 400
_DEEPEST_INDENT = 32
_INVITATION = "Select a finding, a buffer, or anything on the timeline to see its line."
_TRACEBACK_LINE = re.compile(r'^  File "(.*)", line (\d{1,9}), in (.*)$', re.MULTILINE)


def _last_frame(traceback: str) -> Frame | None:
    for file, line, function in _TRACEBACK_LINE.findall(traceback)[-1:]:
        return Frame(function, file, int(line), "", 0, "user")
    return None


def _highlight(file: str, lines: list[str]) -> list[str]:
    """Markup for each line, without its indentation."""
    lines = [line.lstrip().replace("\r", "").replace("\n", "")[:_LONGEST_LINE] for line in lines]
    lexer = get_lexer_by_name("python" if file.endswith(".py") else "cuda", stripnl=False)
    style, markup = get_style_by_name(theme.colours.syntax), [""]
    # An excerpt may begin inside a docstring, which would turn the rest inside out.
    pieces = [line + "\n" for line in lines] if file.endswith(".py") else ["".join(line + "\n" for line in lines)]
    for token, text in chain.from_iterable(map(lexer.get_tokens, pieces)):
        colour = style.style_for_token(token)["color"] or theme.colours.text[1:]
        first, *others = (f'<span style="color:#{colour}">{html.escape(part)}</span>' for part in text.split("\n"))
        markup[-1] += first
        markup += others
    return markup


class SourcePane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.sheet, self.place = Sheet(), ElidedLabel("muted", Qt.TextElideMode.ElideMiddle)
        self.sheet.setFont(code_font())
        self.sheet.document().setDocumentMargin(4)
        self._drawn: object = None
        self._frame: Frame | None = None
        self.open, self.notice = button("Open in editor", "Open this line in your editor", self._open), Notice()
        self.lay_out("Source", [self.place, None, self.open], self.notice, self.sheet)
        # The text is laid out after it is set, and again on every resize.
        self.sheet.verticalScrollBar().rangeChanged.connect(self._centre, Qt.ConnectionType.QueuedConnection)
        selection.finding_changed.connect(self.refresh)

    def refresh(self) -> None:
        finding, colours = self.selection.told_finding(self.snapshot), theme.colours
        traceback = finding.cause * (finding.severity == FAILED) if finding else self.snapshot.story.verbatim
        self._frame = frame = self.selection.chosen_frame(self.snapshot) or _last_frame(traceback)
        lines = self.snapshot.recording.catalog.source_around(frame, _REACH) if frame else []
        if (frame, lines or self._why_empty(), colours) == self._drawn:
            return
        self._drawn = (frame, lines or self._why_empty(), colours)
        self.notice.hide()
        self.open.setVisible(bool(frame and frame.line))
        self.place.show_text(frame.place if frame else "")
        if not frame or not lines:
            reason, family = coloured(self._why_empty(), colours.muted), html.escape(self.font().family())
            self.sheet.show_html(f'<p style="margin:4px"><font face="{family}">{reason}</font></p>')
            return
        rows, letter = [], self.sheet.fontMetrics().horizontalAdvance("0")
        digits_width = letter * (len(str(lines[-1][0])) + 1)
        for (number, text), code in zip(lines, _highlight(frame.file, [text for _, text in lines]), strict=False):
            marked = number == frame.line
            background = f' bgcolor="{colours.tint(colours.warning, 0.25)}"' if marked else ""
            margin = f'<td width="14">{coloured(_ARROW * marked, colours.warning)}</td>'
            margin += f'<td width="{digits_width}">{coloured(str(number), colours.muted)}</td>'
            # The pane is narrow: indentation is halved, and a line that wraps hangs below its own start.
            indent = min(len(text.expandtabs(4)) - len(text.expandtabs(4).lstrip()), _DEEPEST_INDENT) * letter // 2
            style = f"white-space:pre-wrap; margin:0 0 0 {indent + 3 * letter}px; text-indent:{-3 * letter}px"
            rows.append(f'<tr{background}>{margin}<td><p style="{style}">{code}</p></td></tr>')
        self.sheet.show_html(f'<table width="100%" cellspacing="0">{"".join(rows)}</table>')
        self._centre()

    def _centre(self) -> None:
        bar = self.sheet.verticalScrollBar()
        if not (arrow := self.sheet.document().find(_ARROW)).isNull():
            bar.setValue(bar.value() + self.sheet.cursorRect(arrow).bottom() - bar.pageStep() // 2)

    def _open(self) -> None:
        if self._frame:
            self.notice.show_text(open_frame(self.snapshot.recording, self._frame))

    def _why_empty(self) -> str:
        if self._frame:
            return "The trace holds no source for this place."
        unknown = "No line is known for this step." if self.selection.told_steps(self.snapshot) else ""
        return why_lacking(self.snapshot.recording, "stacks") or unknown or _INVITATION
