"""Replays the history of PyTorch's caching allocator, to give each segment and block its size and lifetime."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from dataclasses import replace
from typing import NamedTuple

from gpuinspect.importers.draft import NEVER, Memory
from gpuinspect.trace.events import Origin

_GRANULE, _SMALL_BLOCK = 512, 1 << 20
GROWS, SHRINKS = ("segment_alloc", "segment_map"), ("segment_free", "segment_unmap")
FREES = ("free_requested", "free_completed", "free")


class Entry(NamedTuple):
    action: str
    address: int  # for "oom", the bytes that were free
    size: int
    stack: int
    time: int


class _Segments:
    """Address ranges that do not overlap. Part of an expandable segment can be given back."""

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.live: dict[int, Memory] = {}
        self.all: list[Memory] = []
        self._upper_part: dict[int, Memory] = {}  # by the identity of the lower

    def at(self, address: int) -> Memory | None:
        index = bisect_right(self.starts, address)
        found = self.live[self.starts[index - 1]] if index else None
        return found if found and address < found.address + found.size else None

    def add(self, segment: Memory) -> None:
        if segment.size:
            self.remove(segment.address, segment.address + segment.size, segment.start)
            self._insert(segment)

    def within(self, begin: int, end: int) -> list[Memory]:
        for address in (begin, end):
            if (lower := self.at(address)) and lower.address < address:
                upper = replace(lower, address=address, size=lower.address + lower.size - address)
                lower.size -= upper.size
                if id(lower) in self._upper_part:
                    self._upper_part[id(upper)] = self._upper_part[id(lower)]
                self._upper_part[id(lower)] = upper
                self._insert(upper)
        return [self.live[at] for at in self.starts[bisect_left(self.starts, begin) : bisect_left(self.starts, end)]]

    def remove(self, begin: int, end: int, time: int, stack: int = 0) -> int:
        removed = self.within(begin, end)
        del self.starts[bisect_left(self.starts, begin) : bisect_left(self.starts, end)]
        for segment in removed:
            segment.end, segment.end_stack = time, stack
            del self.live[segment.address]
        return len(removed)

    def part_with(self, segment: Memory, address: int) -> Memory:
        """Which part of a segment holds the address, after all the divisions that followed."""
        while address >= segment.address + segment.size:
            segment = self._upper_part[id(segment)]
        return segment

    def _insert(self, segment: Memory) -> None:
        insort(self.starts, segment.address)
        self.live[segment.address] = segment
        self.all.append(segment)


class AllocatorHistory:
    """One device's history, from a starting state that is worked out backwards from the final one."""

    def __init__(self, blank: Memory, never_split: int) -> None:
        self.blank, self._never_split = blank, never_split
        self.entries: list[Entry] = []
        self.final_segments: list[Memory] = []
        self.final_blocks: dict[int, Memory] = {}
        self.segments = _Segments()
        self.blocks: list[tuple[Memory, Memory | None]] = []  # each with its segment
        self.began_late = self.disagrees = False
        self._occupied: dict[int, Memory] = {}
        self._addresses: list[int] = []

    def run(self, end: int) -> None:
        self._start_segments()
        self._start_blocks()
        self.began_late = bool(self.blocks)
        for entry in self.entries:
            self._apply(entry)
        self._finish(end)

    def _segment(self, entry: Entry, **more: int) -> Memory:
        origin = Origin.VIRTUAL if entry.action.endswith("map") else self.blank.origin
        return replace(self.blank, address=entry.address, size=entry.size, origin=origin, **more)

    def _block(self, entry: Entry, start: int = NEVER, stack: int = 0) -> Memory:
        blank = self.blank
        block = Memory(blank.process, blank.device, entry.address, 0, start, stack=stack, requested=entry.size)
        block.origin, block.pool = Origin.BLOCK, blank.pool
        return block

    def _start_segments(self) -> None:
        earlier = _Segments()
        for segment in self.final_segments:
            earlier.add(replace(segment))
        for entry in reversed(self.entries):
            if entry.action in GROWS:
                earlier.remove(entry.address, entry.address + entry.size, 0)
            elif entry.action in SHRINKS:
                earlier.add(self._segment(entry))
        for address in earlier.starts:
            self.segments.add(earlier.live[address])

    def _start_blocks(self) -> None:
        first = {entry.address: entry for entry in reversed(self.entries) if entry.action in ("alloc", *FREES)}
        blocks = [self._block(entry) for entry in first.values() if entry.action != "alloc"]
        blocks += [block for address, block in self.final_blocks.items() if address not in first]
        for block in sorted(blocks, key=lambda block: -block.address):  # a block's size depends on the next one
            self._occupy(block)

    def _occupy(self, block: Memory) -> None:
        segment = self.segments.at(block.address)
        self._vacate(block.address, block.start)
        index = bisect_left(self._addresses, block.address)
        if not block.size:
            # The history has the requested size. The allocator rounds it up, and adds a remainder too small to use.
            block.size = max(1, -(-block.requested // _GRANULE)) * _GRANULE
            if segment and segment.origin == Origin.DEVICE and block.size > _SMALL_BLOCK:
                room = min([segment.address + segment.size, *self._addresses[index : index + 1]]) - block.address
                if room - block.size <= _SMALL_BLOCK or block.size >= self._never_split:
                    block.size = max(room, block.size)
        self._addresses.insert(index, block.address)
        self._occupied[block.address] = block
        self.blocks.append((block, segment))

    def _vacate(self, address: int, time: int) -> None:
        if block := self._occupied.pop(address, None):
            del self._addresses[bisect_left(self._addresses, address)]
            block.end = time if block.end == NEVER else block.end

    def _apply(self, entry: Entry) -> None:
        if entry.action == "alloc":
            self._occupy(self._block(entry, entry.time, entry.stack))
        elif entry.action in FREES:
            if (block := self._occupied.get(entry.address)) and block.end == NEVER:
                block.end, block.end_stack = entry.time, entry.stack
            if entry.action != "free_requested":
                self._vacate(entry.address, entry.time)
        elif entry.action in GROWS:
            self.segments.add(self._segment(entry, start=entry.time, stack=entry.stack))
        elif entry.action in SHRINKS:
            self.segments.remove(entry.address, entry.address + entry.size, entry.time, entry.stack)

    def _finish(self, time: int) -> None:
        """Where the history does not lead to the final state, the state is right."""
        edge = 0
        for final in sorted(self.final_segments, key=lambda segment: segment.address):
            self.disagrees |= bool(self.segments.remove(edge, final.address, time))
            edge = final.address + final.size
            if sum(part.size for part in self.segments.within(final.address, edge)) != final.size:
                self.segments.add(replace(final, start=time))
                self.disagrees = True
        self.disagrees |= bool(self.segments.remove(edge, 2**64, time))
        for address, block in self._occupied.items():
            if block.end == NEVER and address not in self.final_blocks:
                block.end, self.disagrees = time, True
        for address, final in self.final_blocks.items():
            if (known := self._occupied.get(address)) and known.end == NEVER:
                known.size, known.stack = final.size, known.stack or final.stack
            else:
                self._occupy(replace(final, start=time))
                self.disagrees = True
