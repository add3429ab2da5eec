"""One process's address space: the buffers that are live, and those that were there last."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator

from gpuinspect.analysis.model import Access, Buffer
from gpuinspect.analysis.ordering import Queue

_MOST_FREED = 100_000
_MOST_COMPARED = 256  # per stream


class AddressMap:
    """Buffers that do not overlap, in the order they were added."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._buffers: dict[int, Buffer] = {}

    def __iter__(self) -> Iterator[Buffer]:
        return iter(self._buffers.values())

    def __len__(self) -> int:
        return len(self._buffers)

    def add(self, buffer: Buffer) -> None:
        insort(self._starts, buffer.address)
        self._buffers[buffer.address] = buffer

    def remove(self, buffer: Buffer) -> None:
        del self._starts[bisect_left(self._starts, buffer.address)], self._buffers[buffer.address]

    def at_or_below(self, address: int) -> Buffer | None:
        index = bisect_right(self._starts, address)
        return self._buffers[self._starts[index - 1]] if index else None

    def find(self, address: int) -> Buffer | None:
        buffer = self._buffers.get(address) or self.at_or_below(address)
        return buffer if buffer and address < buffer.address + buffer.size else None

    def overlapping(self, begin: int, end: int) -> list[Buffer]:
        later = self._starts[bisect_right(self._starts, begin) : bisect_left(self._starts, end)]
        first = self.find(begin)
        return [*([first] if first else []), *(self._buffers[start] for start in later)]


class Memory:
    def __init__(self) -> None:
        self.live = AddressMap()
        self.freed = AddressMap()
        self.blocks = AddressMap()
        self.freed_blocks = AddressMap()
        self.arrays: dict[int, Buffer] = {}  # by handle, freed ones too
        self._aliased: set[Buffer] = set()

    def add(self, buffer: Buffer) -> None:
        for stale in self.freed.overlapping(buffer.address, buffer.end):
            self.freed.remove(stale)
        self.live.add(buffer)

    def add_block(self, block: Buffer) -> list[Buffer]:
        """Returns the freed blocks whose place it takes."""
        earlier = self.freed_blocks.overlapping(block.address, block.end)
        for stale in earlier:
            self.freed_blocks.remove(stale)
        self.blocks.add(block)
        return earlier

    def release(self, buffer: Buffer, remember: bool) -> None:
        if buffer.segment:
            self.blocks.remove(buffer)
            self.freed_blocks.add(buffer)
            return
        for stale in self.freed_blocks.overlapping(buffer.address, buffer.end) if buffer.pool else ():
            self.freed_blocks.remove(stale)
        self.live.remove(buffer)
        self._aliased.discard(buffer)
        if remember:
            self.freed.add(buffer)
        if len(self.freed) > _MOST_FREED:
            self.freed.remove(next(iter(self.freed)))

    def add_alias(self, buffer: Buffer, alias: int) -> None:
        buffer.alias = alias
        self._aliased.add(buffer)

    def resolve(self, address: int) -> tuple[Buffer | None, int]:
        """The live or freed buffer at an address, and that address as the host would write it."""
        if buffer := self.live.find(address):
            # A pointer into a pool stands for its block, never for the whole segment.
            return (self.blocks.find(address) or self.freed_blocks.find(address) if buffer.pool else buffer), address
        for buffer in self._aliased:
            if 0 <= address - buffer.alias < buffer.size:
                return buffer, buffer.address + address - buffer.alias
        return self.freed.find(address), address


Uses = dict[Queue, dict[object, Access]]


def add_use(uses: Uses, access: Access) -> None:
    own = uses.setdefault(access.work.point.queue, {})
    key = access.extent, access.writes
    own.pop(key, None)
    own[key] = access
    oldest = next(iter(own))
    if own[oldest].work.point.is_done:
        del own[oldest]


def unfinished_uses(uses: Uses, skip: Queue | None = None) -> Iterator[Access]:
    """Latest first within each stream. Forgets the streams that have finished with the buffer."""
    for queue, own in list(uses.items()):
        if queue is skip:
            continue
        for count, access in enumerate(reversed(own.values())):
            if access.work.point.is_done or count == _MOST_COMPARED:
                if not count:
                    del uses[queue]
                break
            yield access
