"""Sets a report as a column of strips, each as wide as the text, between which a page may break."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from gpuinspect.report.charts.drawing import WIDTH, Font, Placed, Shape, Text, box, severity_mark
from gpuinspect.report.model import Chart, Code, Fact, Item, Paragraph, Report, Story, Table
from gpuinspect_ui.dialogs.reports.painting import Fonts

BODY, STRONG, SMALL = Font(14), Font(14, bold=True), Font(12)
_CODE, _PLACE = Font(12, code=True), Font(12, bold=True, code=True)
_STORY_INDENT, _WIDEST_PLACE, _GAP = 17, 220, 8


@dataclass(frozen=True)
class Strip:
    height: float
    shapes: Sequence[Shape] = ()  # none in a gap, which a page does not begin with
    joined: bool = False  # to the next strip, if a page can hold them both


@dataclass(frozen=True)
class _Cell:
    text: str
    left: float = 0
    right: float = WIDTH
    font: Font = BODY
    colour: str = "text"
    aside: str = ""  # follows the text, muted


def _joined(strips: Sequence[Strip]) -> list[Strip]:
    return [replace(strip, joined=True) for strip in strips]


def _together(strips: Sequence[Strip]) -> list[Strip]:
    return [*_joined(strips[:-1]), *strips[-1:]]


def _backed(strips: Sequence[Strip], colour: str, left: float = 0, width: float = WIDTH) -> list[Strip]:
    """Each box reaches a little into the next, or PDF viewers would show a seam."""
    return [replace(strip, shapes=[box(left, 0, width, strip.height + 0.4, colour), *strip.shapes]) for strip in strips]


def _rule() -> Strip:
    return Strip(1, [box(0, 0, WIDTH, 1, "rule")])


class Typesetter:
    def __init__(self) -> None:
        self._fonts = Fonts()

    def report(self, report: Report) -> list[Strip]:
        strips = [
            *self._row(_Cell("gpuinspect report", font=SMALL, colour="muted")),
            *self._row(_Cell(report.title, font=Font(19, bold=True, code=True))),
            Strip(4),
            *self._row(_Cell(report.conclusion, font=Font(17, bold=True), colour=report.tone)),
            *self._row(_Cell(report.outcome)),
            Strip(2),
            *self._row(_Cell(report.stamp, font=SMALL, colour="muted")),
            *(self._row(_Cell(report.privacy, font=SMALL, colour="muted")) if report.privacy else ()),
            Strip(12),
            self._facts(report.facts),
            *self._gaps(report.gaps),
        ]
        for section in report.sections:
            heading = [*self._row(_Cell(section.title, font=Font(17, bold=True))), Strip(2), _rule(), Strip(10)]
            strips += [Strip(18), *_joined(heading)]
            for item in section.items:
                strips += self._item(item)
        return strips

    def _row(self, *cells: _Cell) -> list[Strip]:
        """Cells side by side, each wrapped within its own bounds."""
        size = max(cell.font.size for cell in cells)
        baseline, lines = round(size * 1.08), list[list[Shape]]()
        for cell in cells:
            plain = len(cell.text)
            for index, line in enumerate(self._fonts.wrap(cell.text + cell.aside, cell.font, cell.right - cell.left)):
                lines += [[]] if index == len(lines) else []
                text, aside = line[:plain], line[plain:]
                lines[index].append(Text(cell.left, baseline, text, cell.colour, font=cell.font))
                if aside:
                    left = cell.left + self._fonts.width(text, cell.font)
                    lines[index].append(Text(left, baseline, aside, "muted", font=SMALL))
                plain -= len(text)
        return _together([Strip(round(size * 1.45), shapes) for shapes in lines])

    def _facts(self, facts: Sequence[Fact]) -> Strip:
        pitch, shapes, height = (WIDTH + _GAP) / len(facts), list[Shape](), 0
        for index, fact in enumerate(facts):
            y = 5
            for text, font in ((fact.label, SMALL), (fact.value, Font(18, bold=True)), (fact.detail, SMALL)):
                for line in self._fonts.wrap(text, font, pitch - _GAP - 16) if text else ():
                    y += font.size + 4
                    shapes.append(Text(index * pitch + 10, y, line, "text" if font.bold else "muted", font=font))
            height = max(height, y + 11)
        tiles = [box(round(index * pitch), 0, round(pitch - _GAP), height, "panel") for index in range(len(facts))]
        return Strip(height, [*tiles, *shapes])

    def _gaps(self, gaps: Sequence[str]) -> list[Strip]:
        strips = _joined([Strip(8), *self._row(_Cell("Not observed", 14, font=STRONG))])
        for gap in gaps:
            strips += self._row(_Cell("•", 16), _Cell(gap, 30, WIDTH - 14))
        return [Strip(12), *_backed([*strips, Strip(8)], "warning-tint")] if gaps else []

    def _item(self, item: Item) -> list[Strip]:
        match item:
            case Paragraph():
                strips = [*self._row(_Cell(item.text, colour=item.colour)), Strip(5)]
                return _joined(strips) if item.text.endswith(":") else strips
            case Table():
                return self._table(item)
            case Code():
                return self._code(item)
            case Chart():
                title = self._row(_Cell(item.title, font=STRONG))
                caption = self._row(_Cell(item.caption, font=SMALL, colour="muted"))
                picture = Strip(item.drawing.height, [Placed(0, 0, item.drawing)])
                return [*_joined([*title, *caption, Strip(6)]), picture, Strip(16)]
            case Story():
                return self._story(item)

    def _table(self, table: Table) -> list[Strip]:
        edges = [WIDTH * share / 100 for share in accumulate(table.shares, initial=0)]

        def row(texts: Sequence[str], font: Font = BODY, colour: str = "text") -> list[Strip]:
            cells = (_Cell(text, edges[at], edges[at + 1] - _GAP, font, colour) for at, text in enumerate(texts))
            return _together([Strip(2), *self._row(*cells), Strip(2), _rule()])

        heads = _joined(row(table.heads, Font(12, bold=True), "muted"))
        return [*heads, *(strip for texts in table.rows for strip in row(texts)), Strip(10)]

    def _code(self, code: Code, left: float = 0, tint: str = "panel") -> list[Strip]:
        strips = []
        for line in code.lines:
            number = [_Cell(f"{line.number:5}", left + 6, font=_CODE, colour="muted")] if line.number else []
            text = _Cell(line.text, left + (58 if number else 10), WIDTH - 8, _PLACE if line.marked else _CODE)
            strips += _backed(self._row(*number, text), tint if line.marked else "panel", left, WIDTH - left)
        edge = _backed([Strip(4)], "panel", left, WIDTH - left)
        whole = [*_joined(edge + strips[:1]), *strips[1:-1], *_joined(strips[1:][-1:]), *edge]
        return [*whole, Strip(8)] if strips else []

    def _story(self, story: Story) -> list[Strip]:
        left, severity = _STORY_INDENT, story.severity
        name = f"{story.number}. {severity}[{story.rule}]"
        first, *rest = self._row(_Cell(name, left + 17, font=STRONG, colour=severity, aside=f"  {story.extent}"))
        strips = [replace(first, shapes=[*first.shapes, severity_mark(left + 5, 10, severity)]), *rest]
        strips += [*self._row(_Cell(story.message, left, font=Font(15, bold=True))), Strip(6)]
        widest = max(self._fonts.width(step.place, _PLACE) for step in story.steps)
        for step in story.steps:
            place, told = _Cell(step.place, left, font=_PLACE), _Cell(step.label, left, aside=step.whereabouts)
            if widest <= _WIDEST_PLACE:
                strips += self._row(place, replace(told, left=left + widest + 12))
            else:
                strips += [*self._row(place), *self._row(told)]
            strips += [Strip(3), *self._code(step.source, left, f"{severity}-tint")]
        for fact in story.closing:
            strips += [*self._row(_Cell(fact.label, left, font=STRONG), _Cell(fact.value, left + 58)), Strip(3)]
        return [*_together(_backed(strips, severity, 0, 3)), Strip(18)]
