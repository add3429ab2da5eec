"""One process's address space: the buffers that are live, and those that were there last."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuinspect.analysis.model import Buffer

_MOST_FREED = 100_000


class AddressMap:
    """Buffers that do not overlap, in the order they were added."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self.by_start: dict[int, Buffer] = {}

    def __iter__(self) -> Iterator[Buffer]:
        return iter(self.by_start.values())

    def __len__(self) -> int:
        return len(self.by_start)

    def add(self, buffer: Buffer) -> None:
        insort(self._starts, buffer.address)
        self.by_start[buffer.address] = buffer

    def remove(self, buffer: Buffer) -> None:
        del self._starts[bisect_left(self._starts, buffer.address)], self.by_start[buffer.address]

    def replace(self, buffer: Buffer) -> list[Buffer]:
        """Adds it in the place of those that it overlaps, and returns them."""
        starts, by_start = self._starts, self.by_start
        first, last = bisect_right(starts, buffer.address), bisect_left(starts, buffer.end)
        if first and by_start[starts[first - 1]].end > buffer.address:
            first -= 1
        overlapped = [by_start.pop(start) for start in starts[first:last]]
        starts[first:last], by_start[buffer.address] = [buffer.address], buffer
        return overlapped

    def at_or_below(self, address: int) -> Buffer | None:
        index = bisect_right(self._starts, address)
        return self.by_start[self._starts[index - 1]] if index else None

    def find(self, address: int) -> Buffer | None:
        buffer = self.by_start.get(address) or self.at_or_below(address)
        return buffer if buffer and address < buffer.end else None

    def overlapping(self, begin: int, end: int) -> list[Buffer]:
        later = self._starts[bisect_right(self._starts, begin) : bisect_left(self._starts, end)]
        first = self.find(begin)
        return [*([first] if first else []), *(self.by_start[start] for start in later)]

    def meeting(self, ranges: tuple[NDArray[np.int64], NDArray[np.int64]]) -> list[Buffer]:
        """Those that overlap any of the ranges, which are begins and ends in order."""
        starts, by_start, found, covered = self._starts, self.by_start, [], 0
        for begin, end in zip(ranges[0].tolist(), ranges[1].tolist(), strict=True):
            if end > covered:
                first = max(bisect_right(starts, begin) - 1, 0)
                for start in starts[first : bisect_left(starts, end, first)]:
                    if start >= covered and (buffer := by_start[start]).end > begin:
                        found.append(buffer)
                        covered = buffer.end
        return found


class Memory:
    def __init__(self) -> None:
        self.live = AddressMap()
        self.freed = AddressMap()
        self.blocks = AddressMap()  # freed ones too, until others take their place
        self.version = 0  # rises with every change but to the blocks
        self.arrays: dict[int, Buffer] = {}  # by handle, freed ones too
        self._aliased: set[Buffer] = set()

    def add(self, buffer: Buffer) -> None:
        for stale in self.freed.overlapping(buffer.address, buffer.end):
            self.freed.remove(stale)
        self.live.add(buffer)
        self.version += 1

    def live_blocks(self, begin: int = 0, end: int = 2**64) -> list[Buffer]:
        return [block for block in self.blocks.overlapping(begin, end) if not block.freed]

    def release(self, buffer: Buffer, remember: bool) -> None:
        for block in self.blocks.overlapping(buffer.address, buffer.end) if buffer.pool else ():
            self.blocks.remove(block)
        self.version += 1
        self.live.remove(buffer)
        self._aliased.discard(buffer)
        if remember:
            self.freed.add(buffer)
        if len(self.freed) > _MOST_FREED:
            self.freed.remove(next(iter(self.freed)))

    def add_alias(self, buffer: Buffer, alias: int) -> None:
        buffer.alias = alias
        self.version += 1
        self._aliased.add(buffer)

    def resolve(self, address: int) -> tuple[Buffer | None, int]:
        """The live or freed buffer at an address, and that address as the host would write it."""
        if buffer := self.live.find(address):
            # A pointer into a pool stands for its block, never for the whole segment.
            return (self.blocks.find(address) if buffer.pool else buffer), address
        for buffer in self._aliased:
            if 0 <= address - buffer.alias < buffer.size:
                return buffer, buffer.address + address - buffer.alias
        return self.freed.find(address), address
