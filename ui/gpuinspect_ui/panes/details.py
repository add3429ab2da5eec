"""The story of the selected finding, buffer, work or owner, with its stack; without one, a summary of the run."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import PurePosixPath

from PySide6.QtCore import Qt, QUrl
from PySide6.QtWidgets import QToolButton

from gpuinspect.report.conclusion import split_message
from gpuinspect.trace.catalog import COMPILED_CODE
from gpuinspect.trace.events import Op
from gpuinspect.trace.findings import FAILED, Finding, Place
from gpuinspect.trace.query.graph_replay import replay_event
from gpuinspect.trace.query.suite import name_cases
from gpuinspect.wording import format_bytes
from gpuinspect_ui.model.call_outline import Call
from gpuinspect_ui.model.query import Subject
from gpuinspect_ui.model.scenes import work_row, work_span
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.model.spans import format_moment
from gpuinspect_ui.model.story import Link, Section, Story
from gpuinspect_ui.panes.finding_commands import FindingCommands
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.style.theme import code_font, theme
from gpuinspect_ui.style.widgets import ElidedLabel, Sheet, button, coloured, escape

_LONG_FUNCTION, _MOST_LINES, _INDENT = 40, 200, 10
_BRACKETED = re.compile(r"<[^<>]*>|\([^()]*\)")


def _heading(text: str, colour: str = "") -> str:
    return f'<p style="margin:10px 0 3px 0"><b>{coloured(text, colour or theme.colours.muted)}</b></p>'


def _link(target: str, text: str) -> str:
    return f'<a href="{target}" style="text-decoration:none; color:{theme.colours.accent}">{escape(text)}</a>'


def _table(rows: list[str], padding: int) -> str:
    return f'<table width="100%" style="margin-top:4px" cellspacing="0" cellpadding="{padding}">{"".join(rows)}</table>'


def _row(cells: str, background: str = "") -> str:
    return f'<tr bgcolor="{background}">{cells}</tr>' if background else f"<tr>{cells}</tr>"


def _section(section: Section) -> str:
    def line(link: Link) -> str:
        own = _link(f"{link.target.kind}/{link.target.id}", link.text) if link.target else ""
        return " ".join(filter(None, [escape(link.before), own])) + escape(link.after)

    if not section.links:
        return ""
    heading = _heading(section.heading, theme.colours.error * section.is_alarming) if section.heading else ""
    return heading + _table([_row(f"<td>{line(link)}</td>") for link in section.links], 1)


def _note(text: str) -> str:
    return f'<p style="margin:6px 0 2px 0">{coloured(text, theme.colours.muted)}</p>' if text else ""


def _shortened(function: str) -> str:
    """A long C++ name without its template arguments, parameters and return type."""
    if len(function) <= _LONG_FUNCTION:
        return function
    while (shorter := _BRACKETED.sub("", function)) != function:
        function = shorter
    return function.removesuffix(" const").rpartition(" ")[2].removeprefix("::")


def _title(text: str) -> str:
    return f'<p style="margin:0 0 6px 0"><b>{escape(text)}</b></p>' if text else ""


def _lines(text: str) -> str:
    return "<br>".join(map(escape, text.splitlines()[-_MOST_LINES:]))


def _verbatim(text: str) -> str:
    style = f"white-space:pre-wrap; margin:6px 0; font-family:'{code_font().family()}'; font-size:small"
    return f'<p style="{style}">{_lines(text)}</p>' if text else ""


class DetailsPane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.sheet, self.topic, self.commands = Sheet(), ElidedLabel("muted"), FindingCommands(self, selection)
        self.sheet.setAccessibleName("Details")
        self.sheet.anchorClicked.connect(self._follow_link)
        self.stop_here, self.copy, self.suppress = tools = QToolButton(), QToolButton(), QToolButton()
        self.look = button("Look inside", "Show what this buffer holds", self._look_inside)
        for tool, action in zip(
            tools, (self.commands.stop_here, self.commands.copy, self.commands.suppress), strict=True
        ):
            tool.setDefaultAction(action)
            tool.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._about: object = None
        self.lay_out("Details", [self.topic, None, self.look, *tools], self.sheet)
        selection.finding_changed.connect(self.refresh)

    def refresh(self) -> None:
        finding, story = self.selection.told_finding(self.snapshot), self.snapshot.story
        self.commands.offer(self.snapshot, finding)
        self.copy.setVisible(bool(finding))
        self.suppress.setVisible(self.commands.suppress.isEnabled())
        is_stopped, subject = bool(self.selection.query.stop), self.selection.query.subject
        can_rerun = self.commands.stop_here.isEnabled() and not self.snapshot.recording.manifest.source
        self.stop_here.setVisible(can_rerun and not is_stopped)
        self.look.setVisible(is_stopped and bool(subject and subject.kind == "buffer"))
        self.topic.show_text(finding.severity if finding else story.topic)
        self.sheet.show_html(self._explain(finding) if finding else self._tell(story))
        if (about := finding.id if finding else self.snapshot.query.subject) != self._about:
            self._about = about
            self.sheet.verticalScrollBar().setValue(0)

    def _look_inside(self) -> None:
        finding = self.selection.told_finding(self.snapshot)
        self.selection.contents_requested.emit(finding.buffer if finding else self.selection.buffer)

    def _follow_link(self, link: QUrl) -> None:
        match link.toString().split("/"):
            case ["step", number]:
                self.selection.select_step(int(number))
                if (step := self.selection.chosen_step(self.snapshot)) and step.time:
                    ran = None if self.snapshot.is_loading else work_span(self.snapshot.recording, step.work)
                    self.selection.time.bring_into_view(ran[0] if ran else step.time)
                    self.selection.revealed.emit()
            case ["frame", number, frame]:
                self.selection.select_step(int(number), int(frame))
            case ["deep"]:
                self.commands.verify.trigger()
            case ["look"]:
                self._look_inside()
            case ["rerun"]:
                self.commands.stop_here.trigger()
            case [kind, key]:
                self.selection.pick(Subject(kind, int(key)))

    def _explain(self, finding: Finding) -> str:
        title, rest = split_message(finding.message) if finding.severity == FAILED else (finding.message, "")
        colours, markup = theme.colours, _title(title)
        if processes := self.snapshot.recording.processes_of(finding):
            markup += f'<p style="margin:0">{coloured(f"In {processes}", colours.muted)}</p>'
        for kind, names in name_cases(self.snapshot.recording, finding).items():
            markup += f'<p style="margin:0">{coloured(f"In {kind} {names}", colours.muted)}</p>'
        if finding.fix:  # before the story, which on a small screen would push it out of sight
            fix = f"<td><b>{coloured('Fix:', colours.ok)}</b> {escape(finding.fix)}</td>"
            markup += _table([_row(fix, colours.tint(colours.ok))], 6)
        cause = f'<p style="margin:6px 0"><b>Cause:</b> {escape(finding.cause)}</p>' * bool(finding.cause)
        if finding.rule == "out-of-memory":  # its steps only list holders, which the flame graph shows too
            markup, cause = markup + cause, ""
        markup += self._steps(finding.places)
        if finding.severity == FAILED:
            paragraphs = "".join(
                f'<p style="margin:6px 0">{escape(line)}</p>' for line in rest.splitlines()[:_MOST_LINES] if line
            )
            return markup + paragraphs + (_verbatim(finding.cause) or self._chosen_stack())
        markup += cause
        links = [_link("deep", self.commands.verify.text())] * self.commands.verify.isEnabled()
        if self.commands.stop_here.isEnabled() and not self.snapshot.recording.manifest.source:
            links.append(_link("rerun", self.commands.stop_here.text()))
        if self.snapshot.buffers.find(finding.buffer):
            links.append(_link(f"buffer/{finding.buffer}", f"Life of buffer #{finding.buffer}"))
            links += [_link("look", "Look inside")] * bool(self.selection.query.stop)
        links += self._graph_links(finding)[:1]
        markup += f'<p style="margin:6px 0 0 0">{" · ".join(links)}</p>' * bool(links)
        return markup + self._chosen_stack()

    def _graph_links(self, finding: Finding) -> list[str]:
        """To the replays among its steps."""
        recording, links = self.snapshot.recording, []
        for place in () if self.snapshot.is_loading else finding.places:
            if (row := work_row(recording, place.work)) is not None:
                work = recording.work_at(row)
                if work["op"] == Op.GRAPH_LAUNCH:
                    links.append(_link(f"work/{place.work}", "Show the graph"))
                elif "GraphLaunch" in recording.catalog.name(work["api"]):
                    event = replay_event(recording, work["thread"], work["start"])
                    links += [_link(f"event/{event}", "Show the graph")] * (event is not None)
        return links

    def _tell(self, story: Story) -> str:
        if story.shows_every_stack:
            stacks = (self._stack(step, place.stack, place.label) for step, place in enumerate(story.steps))
            return _title(story.title) + "".join(stacks) + _note(story.footnote)
        muted = theme.colours.muted
        width = max(map(self.sheet.fontMetrics().horizontalAdvance, story.facts), default=0) + 12
        facts = [
            _row(f'<td width="{width}">{coloured(name, muted)}</td><td>{_lines(fact)}</td>')
            for name, fact in story.facts.items()
            if fact
        ]
        markup = _title(story.title) + _table(facts, 1) + _verbatim(story.verbatim)
        if story.tree:
            markup += _heading(story.tree_heading) + _table([self._call(story, call) for call in story.tree], 1)
        markup += _section(Section(story.heading, [Link(*link) for link in story.links])) + _note(story.note)
        markup += "".join(map(_section, story.sections))
        for first, last in pairwise(sorted({0, *story.step_headings, len(story.steps)})):
            if part := story.steps[first:last]:
                markup += _heading(story.step_headings[first]) if first in story.step_headings else ""
                markup += self._steps(part, story.gap, timed=True, first=first)
        return markup + "".join(map(_section, story.later_sections)) + _note(story.footnote) + self._chosen_stack()

    def _call(self, story: Story, call: Call) -> str:
        """A row of a call tree. A line of the user's leads to its source."""
        colours, frames = theme.colours, self.snapshot.recording.catalog.frames(call.stack)
        is_users = call.frame is not None and call.frame.owner == "user"
        text = coloured(call.label, colours.text if is_users else colours.muted)
        stacks, lines = [step.stack for step in story.steps], [(frame.file, frame.line) for frame in frames]
        if call.frame and is_users and call.stack in stacks and (line := (call.frame.file, call.frame.line)) in lines:
            text = _link(f"frame/{stacks.index(call.stack)}/{lines.index(line)}", call.label)
        size = "" if call.size is None else format_bytes(call.size)
        width = self.sheet.fontMetrics().horizontalAdvance("1000 MiB")
        style = f"margin-left:{20 + _INDENT * call.depth}px; text-indent:-12px"
        text = f'<p style="{style}">{"↳ " * bool(call.frame and not size)}{text}</p>'
        return _row(f'<td width="{width}" align="right">{size}</td><td>{text}</td>')

    def _steps(
        self, places: Sequence[Place], gap: tuple[int, str] | None = None, timed: bool = False, first: int = 0
    ) -> str:
        """`first` is the index of the first among all the story's steps."""
        colours, recording, rows = theme.colours, self.snapshot.recording, []
        chosen = min(self.selection.step, len(self.selection.told_steps(self.snapshot)) - 1)
        width = max(16 if len(places) < 10 else 24, self.sheet.fontMetrics().horizontalAdvance(f"{len(places)}0"))
        for step, place in enumerate(places, first):
            where = [_link(f"step/{step}", recording.catalog.place(place.stack))] if place.stack else []
            facts = recording.whereabouts(replace(place, context=0) if timed else place)
            facts = [fact for fact in facts if place.stack or fact not in place.label]
            where += [coloured(fact.replace(" ", "\xa0"), colours.muted) for fact in facts]
            when = f"at {format_moment(place.time)}".replace(" ", "\xa0")
            text = escape(place.label) + coloured(f" {when}", colours.muted) * (timed and place.time > 0)
            text += f"<br>{coloured(' · ', colours.muted).join(where)}" * bool(where)
            number = f'<td width="{width}"><b>{_link(f"step/{step}", str(step - first + 1))}</b></td>'
            rows.append(_row(number * (len(places) > 1) + f"<td>{text}</td>", colours.selected * (step == chosen)))
            if gap and gap[0] == step:
                rows.append(_row(f"<td></td><td>{coloured(f'… {gap[1]}', colours.muted)}</td>"))
        return _table(rows, 3) if rows else ""

    def _chosen_stack(self) -> str:
        steps = self.selection.told_steps(self.snapshot)
        chosen = min(self.selection.step, len(steps) - 1)
        return self._stack(chosen, steps[chosen].stack) if steps else ""

    def _stack(self, step: int, stack: int, title: str = "") -> str:
        colours, catalog = theme.colours, self.snapshot.recording.catalog
        frames, rows = catalog.frames(stack), []
        chosen = self.selection.chosen_frame(self.snapshot)

        def folded_into(index: int) -> str | int:
            frame = frames[index]
            if frame.owner == "user" or frame is chosen:
                return index
            if frame.is_compiled:
                return COMPILED_CODE
            if "/c++/" in frame.file or "/libstdc++" in frame.module:
                return "the C++ library"
            return index if frame.line or frame.function else PurePosixPath(frame.module).name

        for library, (index, *others) in groupby(range(len(frames)), folded_into):
            frame = frames[index]
            if others:
                text = coloured(f"{len(others) + 1} frames in {library}", colours.muted)
            elif frame.line:
                name = coloured(_shortened(frame.function), colours.text if frame.owner == "user" else colours.muted)
                text = f"{_link(f'frame/{step}/{index}', frame.place)} {name}"
            else:
                text = coloured(frame.place, colours.text if frame.owner == "user" else colours.muted)
            rows.append(_row(f"<td>{text}</td>", colours.selected if frame is chosen else ""))
        several = len(self.selection.told_steps(self.snapshot)) > 1
        heading = f"Stack of entry {step + 1}" if several else "Stack"
        if not self.selection.told_finding(self.snapshot) and max(self.snapshot.story.step_headings, default=0):
            heading = "Stack of the selected row"  # whose number is not its index
        return _heading(title or heading) + _table(rows, 1) if rows else ""
