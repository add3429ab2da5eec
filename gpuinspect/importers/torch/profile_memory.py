"""The memory events of a torch.profiler trace: blocks, and the allocator's two totals after each of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuinspect.importers.draft import NEVER, ONLY_TORCH_MEMORY, TORCH_POOL, UNKNOWN, Draft, Memory
from gpuinspect.trace.events import Origin


class MemoryEvent(NamedTuple):
    time: int
    process: int
    device: int
    thread: int
    failed: bool
    address: int  # 0 in older files
    change: int
    allocated: int  # UNKNOWN in older files, as is `reserved`
    reserved: int


class _Level:
    """Memory of which only the total is known. Each rise is a piece, and a fall ends the newest ones."""

    def __init__(self, blank: Memory) -> None:
        self.pieces: list[Memory] = []
        self._blank, self._total = blank, 0
        self._live: list[Memory] = []

    def follow(self, total: int, time: int, thread: int = 0, stack: int = 0) -> None:
        if total > self._total:
            self._live.append(replace(self._blank, size=total - self._total, start=time, thread=thread, stack=stack))
            self.pieces.append(self._live[-1])
            self._total = total
        while self._total > max(total, 0):
            piece, excess = self._live[-1], self._total - max(total, 0)
            if excess < piece.size:
                piece.size -= excess
                self.pieces.append(replace(piece, size=excess, end=time))
                self._total -= excess
            else:
                self._live.pop().end = time
                self._total -= piece.size


def _replay_device(draft: Draft, events: list[tuple[MemoryEvent, int]]) -> None:
    first, pool = events[0][0], draft.name(TORCH_POOL)
    blank = Memory(first.process, first.device, 0, 0, pool=pool)
    unseen_remark = draft.name("allocated before the profile began, or on a thread that it did not follow")
    unseen_block = replace(blank, origin=Origin.BLOCK, remark=unseen_remark)
    reserved = _Level(replace(blank, remark=draft.name("a rise in the pool's total; the file has no segments")))
    unseen = _Level(unseen_block)
    if first.allocated != UNKNOWN:
        unseen.follow(first.allocated - (0 if first.failed else first.change), NEVER)
        reserved.follow(first.reserved, NEVER)
    blocks: list[Memory] = []
    live: dict[tuple[int, int], list[Memory]] = defaultdict(list)
    time, followed = NEVER, 0
    for event, stack in events:
        time, size = max(time + 1, event.time), abs(event.change)  # the peak depends on the order within a tick
        if event.failed:
            draft.exhaustions.add(event.process, event.device, event.thread, stack, size, UNKNOWN, time)
        elif event.change > 0:
            block = Memory(event.process, event.device, event.address, size, time, thread=event.thread, stack=stack)
            block.origin, block.pool = Origin.BLOCK, pool
            blocks.append(block)
            live[event.address, size].append(block)
            followed += size
        elif candidates := live.get((event.address, size)):
            block = candidates.pop()
            block.end, block.end_thread, block.end_stack = time, event.thread, stack
            followed -= size
        elif size and event.allocated == UNKNOWN:
            blocks.append(replace(unseen_block, size=size, end=time, end_thread=event.thread, end_stack=stack))
        if event.allocated != UNKNOWN:
            unseen.follow(event.allocated - followed, time)
            reserved.follow(event.reserved, time, event.thread, stack)
    for block in (*unseen.pieces, *blocks):
        block.requested = block.size
    draft.add_memory(draft.allocations, reserved.pieces)
    draft.add_memory(draft.blocks, (*unseen.pieces, *blocks))
    if first.allocated == UNKNOWN:
        draft.gaps.append(
            "this older trace has no addresses or pool totals: frees are matched to blocks by size, and memory that "
            "was held throughout the profile is missing"
        )
    else:
        draft.gaps.append("the trace has the pool's total but not its segments, so each rise counts as an allocation")


def replay_memory(draft: Draft, events: Sequence[MemoryEvent], stacks: Sequence[int]) -> None:
    """The events are in order of time, and each has a stack."""
    by_device: dict[tuple[int, int], list[tuple[MemoryEvent, int]]] = defaultdict(list)
    for event, stack in zip(events, stacks, strict=True):
        by_device[event.process, event.device].append((event, stack))
    for own in by_device.values():
        _replay_device(draft, own)
        draft.gaps.append(ONLY_TORCH_MEMORY)
