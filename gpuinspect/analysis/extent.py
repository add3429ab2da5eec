"""The bytes that a copy touches: its rows, without the padding between them."""

from __future__ import annotations

from typing import NamedTuple

_MOST_ROWS_COMPARED = 1 << 16


class Extent(NamedTuple):
    begin: int
    width: int
    height: int = 1
    depth: int = 1
    pitch: int = 0
    slice_pitch: int = 0

    @property
    def end(self) -> int:
        return self.begin + (self.depth - 1) * self.slice_pitch + (self.height - 1) * self.pitch + self.width

    @property
    def is_contiguous(self) -> bool:
        return self.end - self.begin <= self.width * self.height * self.depth

    def first_byte_from(self, address: int) -> int | None:
        """The lowest address at or above the given one that belongs to a row."""
        if address <= self.begin or address >= self.end or self.is_contiguous:
            return max(address, self.begin) if address < self.end else None
        layer = min((address - self.begin) // self.slice_pitch, self.depth - 1) if self.slice_pitch else 0
        top = self.begin + layer * self.slice_pitch
        row, column = divmod(address - top, self.pitch) if self.pitch and self.height > 1 else (0, address - top)
        if row < self.height and column < self.width:
            return address
        return top + (row + 1) * self.pitch if row + 1 < self.height else top + self.slice_pitch

    def first_shared_byte(self, other: Extent) -> int | None:
        """None if they are disjoint, or so finely interleaved that it is not worth finding out."""
        address: int | None = max(self.begin, other.begin)
        for _ in range(_MOST_ROWS_COMPARED):
            ours = None if address is None else self.first_byte_from(address)
            address = None if ours is None else other.first_byte_from(ours)
            if address is None or address == ours:
                return address
        return None
