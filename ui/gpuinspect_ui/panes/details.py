"""The selected finding's story, cause, fix and stack; without one, a summary of the run."""

from __future__ import annotations

import re
import shlex
from itertools import groupby
from pathlib import PurePosixPath

from PySide6.QtCore import QUrl

from gpuinspect.trace.findings import Finding, Place
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import counted, format_bytes, format_duration
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.theme import theme
from gpuinspect_ui.widgets import ElidedLabel, Sheet, coloured, escape

_LONG_FUNCTION = 40
_BRACKETED = re.compile(r"<[^<>]*>|\([^()]*\)")


def _heading(text: str) -> str:
    return f'<p style="margin:10px 0 3px 0"><b>{coloured(text, theme.colours.muted)}</b></p>'


def _link(target: str, text: str) -> str:
    return f'<a href="{target}" style="text-decoration:none; color:{theme.colours.accent}">{escape(text)}</a>'


def _table(rows: list[str], padding: int) -> str:
    return f'<table width="100%" style="margin-top:4px" cellspacing="0" cellpadding="{padding}">{"".join(rows)}</table>'


def _row(cells: str, background: str = "") -> str:
    return f'<tr bgcolor="{background}">{cells}</tr>' if background else f"<tr>{cells}</tr>"


def _shortened(function: str) -> str:
    """A long C++ name without its template arguments, parameters and return type."""
    if len(function) <= _LONG_FUNCTION:
        return function
    while (shorter := _BRACKETED.sub("", function)) != function:
        function = shorter
    return function.removesuffix(" const").rpartition(" ")[2].removeprefix("::")


def _whereabouts(recording: Recording, place: Place) -> str:
    context, stream = recording.contexts.get(place.context), recording.streams.get(place.stream)
    thread = recording.catalog.thread(place.thread).phrase if place.thread else ""
    return "".join(
        " · " + part.replace(" ", "\xa0")
        for part in (thread, context and context.label, stream and stream.name)
        if part
    )


class DetailsPane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.sheet, self._subject = Sheet(), ElidedLabel("muted")
        self.sheet.anchorClicked.connect(self._follow_link)
        self.lay_out("Details", [self._subject, None], self.sheet)
        selection.finding_changed.connect(self.refresh)
        selection.finding_revealed.connect(self._scroll_to_top)

    def refresh(self) -> None:
        finding = self.snapshot.finding(self.selection.finding)
        times = f", {finding.count:,} times" if finding and finding.count > 1 else ""
        self._subject.show_text(f"{finding.severity}: {finding.rule}{times}" if finding else "this run")
        self.sheet.show_html(self._explain(finding) if finding else self._summarize())

    def _scroll_to_top(self) -> None:
        self.sheet.verticalScrollBar().setValue(0)

    def _follow_link(self, link: QUrl) -> None:
        step, _, frame = link.toString().partition("/")
        self.selection.select_finding(self.selection.finding, int(step), int(frame) if frame else None)

    def _explain(self, finding: Finding) -> str:
        colours, recording = theme.colours, self.snapshot.recording
        chosen = min(self.selection.step, len(finding.places) - 1)
        markup = f'<p style="margin:0 0 6px 0"><b>{escape(finding.message)}</b></p>'
        steps = []
        for step, place in enumerate(finding.places):
            where = _link(str(step), recording.catalog.place(place.stack))
            where += coloured(_whereabouts(recording, place), colours.muted)
            cells = (
                f'<td width="16"><b>{_link(str(step), str(step + 1))}</b></td><td>{escape(place.label)}<br>{where}</td>'
            )
            steps.append(_row(cells, colours.selected if step == chosen else ""))
        markup += _table(steps, 3)
        if finding.cause:
            markup += f'<p style="margin:6px 0"><b>Cause:</b> {escape(finding.cause)}</p>'
        if finding.fix:
            fix = f"<td><b>{coloured('Fix:', colours.ok)}</b> {escape(finding.fix)}</td>"
            markup += _table([_row(fix, colours.tint(colours.ok))], 6)
        return markup + self._stack(chosen, finding.places[chosen].stack)

    def _stack(self, step: int, stack: int) -> str:
        colours, catalog = theme.colours, self.snapshot.recording.catalog
        frames, rows = catalog.frames(stack), []
        chosen = catalog.location(stack)
        if self.selection.frame is not None and self.selection.frame < len(frames):
            chosen = frames[self.selection.frame]

        def module_if_nameless(index: int) -> str | int:
            frame = frames[index]
            return index if frame.line or frame.function or frame.owner == "user" or frame is chosen else frame.module

        for _, (index, *others) in groupby(range(len(frames)), module_if_nameless):
            frame = frames[index]
            if others:
                text = coloured(f"{len(others) + 1} frames in {PurePosixPath(frame.module).name}", colours.muted)
            elif frame.line:
                name = coloured(_shortened(frame.function), colours.text if frame.owner == "user" else colours.muted)
                text = f"{_link(f'{step}/{index}', frame.place)} {name}"
            else:
                text = coloured(frame.place, colours.text if frame.owner == "user" else colours.muted)
            rows.append(_row(f"<td>{text}</td>", colours.selected if frame is chosen else ""))
        return _heading(f"Stack of step {step + 1}") + _table(rows, 1) if rows else ""

    def _summarize(self) -> str:
        recording, summary = self.snapshot.recording, self.snapshot.summary
        actors = [counted(summary.processes, "process", "processes"), counted(summary.contexts, "context")]
        peaks = [f"{format_bytes(peak)} {kind}" for kind, peak in summary.peak_bytes.items() if peak]
        facts = {
            "Command": shlex.join(recording.manifest.command),
            "Ran for": format_duration(recording.duration),
            "Ending": recording.ending.describe() if recording.ending else "",
            "Observed": ", ".join([*actors, counted(summary.threads, "thread")]),
            "Allocations": f"{summary.allocations:,}",
            "Peaks": ", ".join(peaks),
            "Kernels": f"{summary.kernels:,}",
            "Transfers": f"{summary.transfers:,} ({format_bytes(summary.transferred_bytes)})",
            "Driver": recording.manifest.driver,
        }
        rows = [
            _row(f'<td width="90">{coloured(name, theme.colours.muted)}</td><td>{escape(fact)}</td>')
            for name, fact in facts.items()
            if fact
        ]
        return _table(rows, 2)
