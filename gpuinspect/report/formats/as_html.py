"""The report as one HTML file, with no script and nothing to fetch. It follows the reader's light or dark scheme."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from gpuinspect.report.charts.drawing import WIDTH, Boxes, Drawing, Placed, Polygon, Shape, Text, severity_mark
from gpuinspect.report.charts.palette import COLOURS
from gpuinspect.report.model import Chart, Code, Item, Paragraph, Report, Step, Story, Table

RULES = """
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 28px 20px; max-width: calc(var(--width) + 40px); background: var(--paper);
  color: var(--text); font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; print-color-adjust: exact; }
h1, code, .code { font-family: ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
h1 { font-size: 19px; margin: 2px 0 6px; }
h2 { font-size: 17px; margin: 28px 0 10px; padding-bottom: 4px; border-bottom: 1px solid var(--rule); }
h3 { font-size: 15px; margin: 2px 0 8px; }
p { margin: 0 0 6px; }
small, th { font-size: 12px; color: var(--muted); }
.conclusion { font-size: 17px; font-weight: bold; color: var(--tone); }
.facts { display: grid; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); gap: 8px; margin: 14px 0; }
.facts div { background: var(--panel); padding: 8px 10px; }
.facts b { display: block; font-size: 18px; }
aside { background: var(--warning-tint); padding: 10px 14px; }
aside ul { margin: 4px 0 0; padding-left: 18px; }
article { border-left: 3px solid var(--tone); padding-left: 14px; margin: 14px 0 22px; break-inside: avoid; }
article > p:first-child { color: var(--tone); margin: 0; }
article svg { margin-right: 6px; }
code { font-size: 13px; }
article p code { font-weight: bold; margin-right: 6px; }
.code { background: var(--panel); font-size: 12px; margin: 0 0 10px; padding: 4px 0; }
.code div { display: flex; padding: 0 10px; min-height: 1.45em; white-space: pre-wrap; }
.code .marked { background: var(--tint); font-weight: bold; }
.code [data-line]::before { content: attr(data-line); flex: 0 0 5ch; margin-right: 2ch; text-align: right;
  color: var(--muted); white-space: nowrap; }
dl { display: grid; grid-template-columns: 58px 1fr; gap: 4px 0; margin: 0; }
dt { font-weight: bold; }
dd { margin: 0; }
figure { margin: 14px 0 20px; break-inside: avoid; }
figcaption small { display: block; margin-bottom: 6px; }
figure svg { display: block; width: 100%; height: auto; overflow: visible; font-size: 12px; }
table { width: 100%; table-layout: fixed; border-collapse: collapse; margin-bottom: 8px; }
th, td { text-align: left; vertical-align: top; padding: 3px 8px 3px 0; border-bottom: 1px solid var(--rule); }
"""


def colour_variables() -> list[str]:
    """For a light page, and for a dark one."""
    return [" ".join(f"--{role}: {pair[index]};" for role, pair in COLOURS.items()) for index in (0, 1)]


def _style() -> str:
    light, dark = colour_variables()
    return (
        f":root {{ color-scheme: light dark; --width: {WIDTH}px; {light} }}\n"
        f"@media screen and (prefers-color-scheme: dark) {{ :root {{ {dark} }} }}{RULES}"
    )


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _lines(parts: Iterable[str]) -> str:
    return "\n".join(parts)


def _shape(shape: Shape) -> str:
    match shape:
        case Boxes():
            path = "".join(f"M{x:g} {y:g}h{width:g}v{height:g}h{-width:g}z" for x, y, width, height in shape.boxes)
            return f'<path fill="var(--{shape.colour})" d="{path}"/>'
        case Polygon():
            points = " ".join(f"{x:g},{y:g}" for x, y in shape.points)
            return f'<polygon fill="var(--{shape.colour})" points="{points}"/>'
        case Text():
            weight = ' font-weight="bold"' if shape.font.bold else ""
            return (
                f'<text x="{shape.x:g}" y="{shape.baseline:g}" fill="var(--{shape.colour})" '
                f'text-anchor="{shape.anchor}"{weight}>{escape(shape.text)}</text>'
            )
        case Placed():
            return f'<g transform="translate({shape.x:g} {shape.y:g})">{_lines(map(_shape, shape.drawing.shapes))}</g>'


def _svg(drawing: Drawing, label: str) -> str:
    width, height = f"{drawing.width:g}", f"{drawing.height:g}"
    return (
        f'<svg role="img" aria-label="{escape(label)}" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}">{_lines(map(_shape, drawing.shapes))}</svg>'
    )


def _code(code: Code) -> str:
    lines = []
    for line in code.lines:
        number, mark = f' data-line="{line.number}"' if line.number else "", ' class="marked"' if line.marked else ""
        lines.append(f"<div{number}{mark}>{escape(line.text)}</div>")
    return f'<div class="code">{_lines(lines)}</div>' if lines else ""


def _step(step: Step) -> str:
    whereabouts = f" {_tag('small', step.whereabouts)}" if step.whereabouts else ""
    return f"<p>{_tag('code', step.place)} {escape(step.label)}{whereabouts}</p>{_code(step.source)}"


def _story(story: Story, anchors: bool) -> str:
    mark = _svg(Drawing(12, 12, [severity_mark(6, 6, story.severity)]), story.severity)
    closing = "".join(_tag("dt", fact.label) + _tag("dd", fact.value) for fact in story.closing)
    anchor = f'id="finding-{story.number}" ' * anchors
    return (
        f"<article {anchor}"
        f'style="--tone: var(--{story.severity}); --tint: var(--{story.severity}-tint)">'
        f"<p>{mark}{_tag('b', f'{story.number}. {story.severity}[{story.rule}]')} {_tag('small', story.extent)}</p>"
        f"{_tag('h3', story.message)}\n{_lines(map(_step, story.steps))}\n<dl>{closing}</dl></article>"
    )


def _item(item: Item, anchors: bool) -> str:
    match item:
        case Paragraph():
            return f'<p style="color: var(--{item.colour})">{escape(item.text)}</p>'
        case Table():
            heads = zip(item.heads, item.shares, strict=True)
            head = "".join(f'<th style="width: {share}%">{escape(text)}</th>' for text, share in heads)
            rows = (f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in item.rows)
            return f"<table><tr>{head}</tr>{_lines(rows)}</table>"
        case Code():
            return _code(item)
        case Chart():
            caption = f"<figcaption>{_tag('b', item.title)}{_tag('small', item.caption)}</figcaption>"
            return f"<figure>{caption}{_svg(item.drawing, item.title)}</figure>"
        case Story():
            return _story(item, anchors)


def render_body(report: Report, anchors: bool = True) -> str:
    """`anchors` gives each finding an id, which only a page with one report can have."""
    facts = (
        f"<div>{_tag('small', fact.label)}{_tag('b', fact.value)}{_tag('small', fact.detail)}</div>"
        for fact in report.facts
    )
    gaps = _lines(_tag("li", gap) for gap in report.gaps)
    sections = (
        f"<section>{_tag('h2', section.title)}\n{_lines(_item(item, anchors) for item in section.items)}</section>"
        for section in report.sections
    )
    return f"""<header>
<small>gpuinspect report</small>
{_tag("h1", report.title)}
<p class="conclusion" style="--tone: var(--{report.tone})">{escape(report.conclusion)}</p>
{_tag("p", report.outcome)}
{_tag("small", report.stamp)}<br>
{_tag("small", report.privacy)}
<div class="facts">{_lines(facts)}</div>
{f"<aside><b>Not observed</b><ul>{gaps}</ul></aside>" if gaps else ""}
</header>
<main>{_lines(sections)}</main>"""


def render_html(report: Report) -> str:
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{_tag("title", f"gpuinspect report: {report.title}")}
<style>{_style()}</style>
</head>
<body>
{render_body(report)}
</body>
</html>
"""
