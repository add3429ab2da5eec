"""What qualifies the findings: what was not observed, and what looks wrong and is not."""

from __future__ import annotations

from gpuinspect.report.run_facts import LINES_HINT
from gpuinspect.wording import counted
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.model.table import sentence
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.style.widgets import Sheet, coloured, escape, glyph_rows

_MOST_SHOWN = 50


def _section(title: str, glyph: str, texts: list[str]) -> str:
    shown = texts[:_MOST_SHOWN] + [f"and {counted(len(texts) - _MOST_SHOWN, 'other')}"] * (len(texts) > _MOST_SHOWN)
    heading = f'<p style="margin:4px 0 2px 0"><b>{coloured(title, theme.colours.tone(glyph))}</b></p>'
    return heading + glyph_rows([(glyph, escape(sentence(text))) for text in shown]) if texts else ""


class ObservationsPane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.sheet = Sheet()
        self.lay_out("Observations", [None], self.sheet)

    def refresh(self) -> None:
        recording = self.snapshot.recording
        markup = _section("Not observed", "gap", self.snapshot.gaps)
        markup += _section("No source lines", "note", [LINES_HINT] * self.snapshot.lacks_lines)
        markup += _section("What happened, and why it is fine", "ok", recording.remarks)
        if not self.snapshot.gaps:
            closing = "No gaps so far." if recording.live else "The trace has no gaps."
            closing += " Accesses inside kernels are checked only with --deep." * (not recording.manifest.deep)
            markup += f'<p style="margin-top:6px">{coloured(closing, theme.colours.muted)}</p>'
        self.sheet.show_html(markup)
