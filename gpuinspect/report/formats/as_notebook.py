"""A short report as a piece of HTML for a notebook's output, whose styles reach nothing around it."""

from __future__ import annotations

import re
from dataclasses import replace

from gpuinspect.report.charts.drawing import WIDTH
from gpuinspect.report.compose import ONE_PAGE, compose
from gpuinspect.report.formats.as_html import RULES, colour_variables, render_body
from gpuinspect.report.privacy.public_copy import Privacy
from gpuinspect.suppressions import Verdict
from gpuinspect.trace.recording import Recording

_CLASS = "gpuinspect-trace"
_ROOT = f"div.{_CLASS}.{_CLASS}.{_CLASS}"  # repeated, to outweigh the notebook's rules for tables and headings
_LEFT_OUT = ("Where the time went", "Program output")
_DARK_PAGES = ('body[data-jp-theme-light="false"]', "body.vscode-dark", 'html[theme="dark"]')
_RESET = """
* { color: inherit; background: none; }
h1, h2, h3, p, dl, dt, dd, code, small, b { line-height: inherit; text-align: left; float: none; width: auto; }
h1, h2, h3 { font-weight: bold; }
code { padding: 0; }
table { font-size: inherit; margin-left: 0; }
"""


def _scoped(rules: str) -> str:
    def within(found: re.Match[str]) -> str:
        return ", ".join(_ROOT if part == "body" else f"{_ROOT} {part}" for part in found[0].split(", "))

    return re.sub(r"^\S[^{]*(?= \{)", within, rules, flags=re.MULTILINE)


def render_notebook(recording: Recording, verdict: Verdict) -> str:
    """Masked like any HTML report, since a notebook keeps its outputs wherever it is sent."""
    report = compose(recording, verdict, Privacy(), ONE_PAGE)
    report = replace(report, sections=[section for section in report.sections if section.title not in _LEFT_OUT])
    light, dark = colour_variables()
    style = (
        f"{_ROOT} {{ --width: {WIDTH}px; {light} }}\n"
        f"{', '.join(f'{page} {_ROOT}' for page in _DARK_PAGES)} {{ {dark} }}"
        f"{_scoped(_RESET + RULES)}{_ROOT} {{ margin: 0; padding: 12px 16px; }}"
    )
    # Without the last two classes, MathJax would typeset what lies between two dollar signs.
    classes = f"{_CLASS} tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{style}</style>\n{render_body(report, anchors=False)}</div>'
