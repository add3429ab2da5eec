"""Where the timeline's rows lie: the pinned ones stay under the ruler, and the others scroll beneath them."""

from __future__ import annotations

import numpy as np

from gpuinspect_ui.model.lane_rows import Row


def _is_slim(row: Row) -> bool:
    return row.kind != "lane"


def roomy_height(rows: list[Row], line: int) -> int:
    """With every row as high as it ever gets."""
    return sum(line + 2 if _is_slim(row) else line * 2 + 6 for row in rows)


class RowLayout:
    """Depths count down from the ruler. Lanes grow a little where there is room."""

    def __init__(self, rows: list[Row], line: int, room: int) -> None:
        self.rows, self.room = rows, room
        slim = np.array([*map(_is_slim, rows)], bool)
        share = (room - slim.sum() * (line + 2)) // max(1, np.count_nonzero(~slim))
        self._tops = np.concatenate([[0], np.cumsum(np.where(slim, line + 2, np.clip(share, line + 7, line * 2 + 6)))])
        pinned = sum(row.is_pinned for row in rows)
        self.fixed = pinned if self._tops[pinned] <= room * 2 / 3 else 0  # or no room would be left to scroll in
        self.fixed_height, self.height = int(self._tops[self.fixed]), int(self._tops[-1])
        self.row_of_lane = {
            lane: index for index, row in enumerate(rows) for lane in (row.lane, *row.hidden) if lane is not None
        }

    def extent(self, index: int, scrolled: int) -> tuple[int, int]:
        """A row's depth and height."""
        top = int(self._tops[index])
        return top - scrolled * (index >= self.fixed), int(self._tops[index + 1]) - top

    def exposed_extent(self, index: int, scrolled: int) -> tuple[int, int]:
        """The same, less what the pinned rows cover. A row that they cover wholly lies above them."""
        top, height = self.extent(index, scrolled)
        if index < self.fixed or not self.fixed or top >= self.fixed_height:
            return top, height
        left = top + height - self.fixed_height
        return (self.fixed_height, left) if left > 0 else (top - self.fixed_height, height)

    def index_at(self, depth: float, scrolled: int) -> int | None:
        index = int(np.searchsorted(self._tops, depth + scrolled * (depth >= self.fixed_height), "right")) - 1
        return index if depth >= 0 and index < len(self.rows) else None

    def scrolling(self, scrolled: int) -> range:
        """The rows in view below the pinned ones."""
        first, last = np.searchsorted(
            self._tops, [scrolled + self.fixed_height, scrolled + self.room], "right"
        ).tolist()
        return range(first - 1, min(last, len(self.rows)))

    def scrolled_to(self, index: int, scrolled: int) -> int:
        """The nearest position at which a row is wholly in view."""
        if index < self.fixed:
            return scrolled
        return min(max(scrolled, int(self._tops[index + 1]) - self.room), int(self._tops[index]) - self.fixed_height)
