"""Puts strips on one long page, or on as many sheets as they need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuinspect.report.charts.drawing import WIDTH, Drawing, Placed, Shape, Text, fitted
from gpuinspect_ui.dialogs.reports.typesetting import Strip

MARGIN = 40
PAGE_WIDTH = WIDTH + 2 * MARGIN
SHEET_HEIGHT = round(PAGE_WIDTH * 297 / 210)  # A4
_ROOM = SHEET_HEIGHT - 2 * MARGIN - 24  # less the footer


def _height(strips: Sequence[Strip]) -> float:
    return sum(strip.height for strip in strips)


def _stacked(strips: Sequence[Strip], top: float) -> list[Shape]:
    shapes: list[Shape] = []
    for strip in strips:
        shapes += [Placed(MARGIN, top, Drawing(WIDTH, strip.height, [*strip.shapes]))] if strip.shapes else []
        top += strip.height
    return shapes


def one_page(strips: Sequence[Strip]) -> Drawing:
    return Drawing(PAGE_WIDTH, _height(strips) + 1.5 * MARGIN, _stacked(strips, 0.75 * MARGIN))


def _unbroken_runs(strips: Sequence[Strip]) -> Iterator[list[Strip]]:
    run: list[Strip] = []
    for index, strip in enumerate(strips, 1):
        run.append(strip)
        if not strip.joined or index == len(strips):
            yield from [run] if _height(run) <= _ROOM else ([each] for each in run)
            run = []


def sheets(strips: Sequence[Strip], footer: str) -> list[Drawing]:
    pages: list[list[Strip]] = [[]]
    for run in _unbroken_runs(strips):
        if _height(pages[-1]) + _height(run) <= _ROOM:
            pages[-1] += run
        elif any(strip.shapes for strip in run):
            pages.append(run)
    baseline = SHEET_HEIGHT - MARGIN + 8
    return [
        Drawing(
            PAGE_WIDTH,
            SHEET_HEIGHT,
            [
                *_stacked(page, MARGIN),
                Text(MARGIN, baseline, fitted(footer, WIDTH - 90), "muted"),
                Text(MARGIN + WIDTH, baseline, f"{number} / {len(pages)}", "muted", "end"),
            ],
        )
        for number, page in enumerate(pages, 1)
    ]
