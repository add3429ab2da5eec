"""An array cut into pages: contiguous runs of bytes that are small enough to read at once, and show as a grid."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gpuinspect.trace.contents import ArrayLayout, item_size

PAGE_BYTES = 16 << 20


@dataclass(frozen=True)
class Page:
    offset: int  # in bytes, like `size`
    size: int
    plane: tuple[int, ...]  # the indices of all but the last two sides
    rows: range  # an array of one side has one row
    columns: range


class Pages:
    """Each plane of the last two sides has pages of whole rows, or parts of a row if that is too long."""

    def __init__(self, layout: ArrayLayout) -> None:
        self.layout, self._item = layout, item_size(layout.type_name)
        *self._planes, self._height, self._width = layout.shape if len(layout.shape) > 1 else (1, *layout.shape)
        self._columns = min(self._width, PAGE_BYTES // self._item)
        self._rows = min(self._height, PAGE_BYTES // self._item // self._columns)
        self._down, self._across = -(-self._height // self._rows), -(-self._width // self._columns)
        self.count = math.prod(self._planes) * self._down * self._across

    def page(self, number: int) -> Page:
        plane, down, across = _unravel(number, (math.prod(self._planes), self._down, self._across))
        rows = range(self._height)[down * self._rows :][: self._rows]
        columns = range(self._width)[across * self._columns :][: self._columns]
        first = (plane * self._height + rows.start) * self._width + columns.start
        size = len(rows) * len(columns) * self._item
        return Page(first * self._item, size, _unravel(plane, tuple(self._planes)), rows, columns)

    def number_of(self, flat_index: int) -> int:
        plane, row, column = _unravel(flat_index, (math.prod(self._planes), self._height, self._width))
        return (plane * self._down + row // self._rows) * self._across + column // self._columns

    def describe(self, page: Page) -> str:
        """As NumPy would slice it: `[2, 0:512, :]`."""
        sides = (page.rows, self._height), (page.columns, self._width)
        slices = [":" if len(part) == whole else f"{part.start}:{part.stop}" for part, whole in sides]
        return f"[{', '.join([*map(str, page.plane), *slices][-len(self.layout.shape) :])}]"

    def describe_index(self, flat_index: int) -> str:
        return str(list(_unravel(flat_index, self.layout.shape)))


def _unravel(number: int, sides: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(number // math.prod(sides[at + 1 :]) % side for at, side in enumerate(sides))
