"""The source around the selected step, or else the selected buffer's allocation, as it was when the program ran."""

from __future__ import annotations

import html

from pygments.lexers import get_lexer_by_name
from pygments.styles import get_style_by_name
from PySide6.QtCore import Qt

from gpuinspect.trace.catalog import Frame
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.theme import code_font, theme
from gpuinspect_ui.widgets import ElidedLabel, Sheet, coloured

_ARROW = "▶"
_REACH = 30
_LONGEST_LINE = 400
_DEEPEST_INDENT = 32


def _highlight(file: str, lines: list[str]) -> list[str]:
    """Markup for each line, without its indentation."""
    lines = [line.lstrip().replace("\r", "").replace("\n", "")[:_LONGEST_LINE] for line in lines]
    lexer = get_lexer_by_name("python" if file.endswith(".py") else "cuda", stripnl=False)
    style, markup = get_style_by_name(theme.colours.syntax), [""]
    for token, text in lexer.get_tokens("".join(line + "\n" for line in lines)):
        colour = style.style_for_token(token)["color"] or theme.colours.text[1:]
        first, *others = (f'<span style="color:#{colour}">{html.escape(part)}</span>' for part in text.split("\n"))
        markup[-1] += first
        markup += others
    return markup


class SourcePane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.sheet, self.place = Sheet(), ElidedLabel("muted")
        self.sheet.setFont(code_font())
        self.sheet.document().setDocumentMargin(4)
        self._drawn: object = None
        self.lay_out("Source", [self.place, None], self.sheet)
        # The text is laid out after it is set, and again on every resize.
        self.sheet.verticalScrollBar().rangeChanged.connect(self._centre, Qt.ConnectionType.QueuedConnection)
        selection.finding_changed.connect(self.refresh)
        selection.buffer_changed.connect(self.refresh)

    def refresh(self) -> None:
        frame, colours = self._frame(), theme.colours
        lines = self.snapshot.recording.catalog.source_around(frame, _REACH) if frame else []
        if (frame, lines, colours) == self._drawn:
            return
        self._drawn = (frame, lines, colours)
        self.place.show_text(frame.place if frame else "")
        if not frame or not lines:
            reason = "The trace holds no source for this place." if frame else "Select a finding or a buffer."
            self.sheet.show_html(coloured(reason, colours.muted))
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

    def _frame(self) -> Frame | None:
        finding, catalog = self.snapshot.finding(self.selection.finding), self.snapshot.recording.catalog
        if not finding:
            buffers = self.snapshot.recording.allocations
            stacks = buffers["stack"][buffers["id"] == self.selection.buffer]
            return catalog.location(int(stacks[0])) if len(stacks) else None
        stack = finding.places[min(self.selection.step, len(finding.places) - 1)].stack
        frames, chosen = catalog.frames(stack), self.selection.frame
        return frames[chosen] if chosen is not None and chosen < len(frames) else catalog.location(stack)
