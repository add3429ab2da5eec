"""Pictures as plain values, which the HTML report turns into SVG and the window's code paints. Units are pixels."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field
from typing import Literal

WIDTH = 800  # of a report's text and charts

Point = tuple[float, float]
Box = tuple[float, float, float, float]  # left, top, width, height


@dataclass(frozen=True)
class Font:
    size: int = 12
    bold: bool = False
    code: bool = False


@dataclass(frozen=True)
class Boxes:
    boxes: list[Box]
    colour: str


@dataclass(frozen=True)
class Polygon:
    points: list[Point]
    colour: str


@dataclass(frozen=True)
class Text:
    x: float
    baseline: float
    text: str
    colour: str = "text"
    anchor: Literal["start", "middle", "end"] = "start"
    font: Font = field(default_factory=Font)


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    shapes: list[Shape]


@dataclass(frozen=True)
class Placed:
    x: float
    y: float
    drawing: Drawing


Shape = Boxes | Polygon | Text | Placed


def box(left: float, top: float, width: float, height: float, colour: str) -> Boxes:
    return Boxes([(left, top, width, height)], colour)


def severity_mark(x: float, y: float, severity: str, radius: float = 5) -> Polygon:
    """A diamond, a triangle or a square, so that colour is not the only sign."""
    shapes: dict[str, list[Point]] = {
        "error": [(0, -1.15), (1.15, 0), (0, 1.15), (-1.15, 0)],
        "warning": [(0, -1), (1.1, 1), (-1.1, 1)],
    }
    corners = shapes.get(severity, [(-0.8, -0.8), (0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)])
    return Polygon([(x + right * radius, y + down * radius) for right, down in corners], severity)


def room_for(text: str) -> float:
    """Enough for chart text in a wide font. The reader's browser picks the real one."""

    def room(letter: str) -> float:
        if letter in "MWmw@%→…" or unicodedata.east_asian_width(letter) in "WF":
            return 12
        return 4.4 if letter in " .,:ijlft()" else 8.6 if letter.isupper() else 7.6

    return sum(map(room, text))


def fitted(text: str, width: float) -> str:
    if room_for(text) <= width:
        return text
    text = text[: int(width / 4)]
    while text and room_for(f"{text}…") > width:
        text = text[:-1]
    return f"{text}…"
