"""A pool's blocks that pile up from step to step, and what probably holds them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from gpuinspect.analysis.model import Buffer, Pile
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.call_paths import is_module_call
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.events import Flag
from gpuinspect.trace.loops import Loop

LEAST_BLOCKS, LEAST_BYTES = 16, 1 << 20
WARM_UP = 2_000_000_000
_SUCCESSORS_THAT_MAY_USE_IT = 2  # `x = step(x)` uses an array once more after its successor exists
_LEAST_STACKS_OF_A_GRAPH = 3
_WORK_AS_COSTLY_AS_A_BLOCK = 3
_MOST = 3 / 4


class Holder(Enum):
    GRAPH = auto()
    CONTAINER = auto()
    CYCLE = auto()


@dataclass(frozen=True)
class Growth:
    lines: list[list[Buffer]]  # the blocks of each line, oldest first; the largest line first
    holder: Holder
    is_read_again: bool

    @property
    def blocks(self) -> list[Buffer]:
        return [block for line in self.lines for block in line]


def size_of(buffers: list[Buffer]) -> int:
    return sum(buffer.size for buffer in buffers)


def bytes_a_step(buffers: list[Buffer], loop: Loop | None) -> float:
    """0 if they are not from many steps."""
    steps = _steps_of(buffers, loop)
    inside = steps >= 0
    if len(set(steps[inside].tolist())) < LEAST_BLOCKS // 2:
        return 0
    sizes = np.array([buffer.size for buffer in buffers], np.float64)
    return float(sizes[inside].sum() / (np.ptp(steps[inside]) + 1))


def _steps_of(buffers: list[Buffer], loop: Loop | None) -> np.typing.NDArray[np.intp]:
    """-1 outside the loop."""
    if not loop:
        return np.full(len(buffers), -1)
    steps = np.searchsorted(loop.edges, [buffer.allocated.start for buffer in buffers], "right") - 1
    return np.where(steps < loop.count, steps, -1)


class GrowthFinder:
    """Python frees everything in the end, so what counts is whether the program went on working afterwards."""

    def __init__(self, state: ProcessState, final: bool) -> None:
        self._state, self._final = state, final
        self.piles = state.memory.piles(of_blocks=True)
        suspects = {pile.stack: pile for pile in self.piles if self._is_suspect(pile)}
        if sum(pile.size for pile in suspects.values()) < LEAST_BYTES:
            suspects = {}
        by_stack: dict[int, list[Buffer]] = defaultdict(list)
        for block in state.memory.piled_buffers(True, suspects):
            if not self._was_released(block):
                by_stack[block.allocated.stack].append(block)
        self.walked = sum(map(len, by_stack.values()))
        self._kept = [blocks for stack, blocks in by_stack.items() if self._keeps_its_oldest(suspects[stack], blocks)]
        self.loop = state.recent_work.loop(state.catalog) if self._kept else None
        self.walked += state.recent_work.rows // _WORK_AS_COSTLY_AS_A_BLOCK if self._kept else 0

    def growths(self) -> Iterator[Growth]:
        growing = [blocks for blocks in self._kept if self._grows_with_the_steps(blocks) or self._is_pile(blocks)]
        abandoned = [blocks for blocks in growing if self._are_abandoned(blocks)]
        in_modules = [blocks for blocks in abandoned if any(map(is_module_call, self._frames(blocks)))]
        if len(in_modules) >= _LEAST_STACKS_OF_A_GRAPH:
            yield from self._grown(self._by_line(growing), Holder.GRAPH, False)
            return
        read_again = [blocks for blocks in growing if not self._are_abandoned(blocks)]
        for stacks, is_read_again in ((abandoned, False), (read_again, True)):
            lines = self._by_line(stacks)
            large = [[line] for line in lines if size_of(line) >= LEAST_BYTES]
            for group in (*large, lines[len(large) :]):
                yield from self._grown(group, Holder.CONTAINER, is_read_again)

    def _grown(self, lines: list[list[Buffer]], holder: Holder, is_read_again: bool) -> Iterator[Growth]:
        growth = Growth(lines, holder, is_read_again)
        collected = [block for block in growth.blocks if block.freed and block.freed.flags & Flag.COLLECTED]
        if (size := size_of(growth.blocks)) >= LEAST_BYTES:
            yield Growth(lines, Holder.CYCLE, is_read_again) if size_of(collected) >= _MOST * size else growth

    def _frames(self, blocks: list[Buffer]) -> list[Frame]:
        return self._state.catalog.frames(blocks[0].allocated.stack)

    def _by_line(self, stacks: list[list[Buffer]]) -> list[list[Buffer]]:
        lines: dict[object, list[Buffer]] = defaultdict(list)
        for blocks in stacks:
            lines[self._state.line_of(blocks[0].allocated.stack)] += blocks
        return sorted((sorted(line, key=lambda block: block.id) for line in lines.values()), key=size_of, reverse=True)

    def _is_suspect(self, pile: Pile) -> bool:
        frames = self._state.catalog.frames(pile.stack)
        return pile.buffers >= LEAST_BLOCKS and not pile.was_listed and any(frame.owner == "user" for frame in frames)

    def _was_released(self, block: Buffer) -> bool:
        """By a line of the program's, and not by the end of a function or of Python."""
        if not block.freed or block.freed.flags & Flag.COLLECTED:
            return False
        catalog = self._state.catalog
        line = catalog.location(block.freed.stack)
        callers = {(frame.file, frame.line) for frame in catalog.frames(block.allocated.stack)}
        return bool(line and line.owner == "user" and line.line and (line.file, line.line) not in callers)

    def _keeps_its_oldest(self, pile: Pile, blocks: list[Buffer]) -> bool:
        """A queue of the latest results does not grow."""
        oldest, latest = blocks[0].allocated.start, blocks[-1].allocated.start
        return len(blocks) >= LEAST_BLOCKS and latest - oldest >= _MOST * (latest - pile.began)

    def _has_lasted(self, blocks: list[Buffer]) -> bool:
        return blocks[-1].allocated.start - blocks[0].allocated.start >= WARM_UP

    def _grows_with_the_steps(self, blocks: list[Buffer]) -> bool:
        """Up to the end. What stops growing was warming up."""
        steps = _steps_of([block for block in blocks if not block.tensor], self.loop)
        if not self.loop or len(set(steps.tolist()) - {-1}) < LEAST_BLOCKS:
            return False
        return (self._final or self._has_lasted(blocks)) and bool(steps.max() + 1 >= _MOST * self.loop.count)

    def _is_pile(self, blocks: list[Buffer]) -> bool:
        """Without steps, or outside them. One pass through a deep model looks alike, but does not last."""
        if size_of(blocks) < LEAST_BYTES or (_steps_of(blocks, self.loop) >= 0).mean() >= _MOST:
            return False
        is_users_line = self._frames(blocks)[0].owner == "user"
        rounds = sum(first.work_before != second.work_before for first, second in pairwise(blocks))
        is_in_rounds = rounds >= max(LEAST_BLOCKS - 1, _MOST * len(blocks) // 1)
        return (
            (self._has_lasted(blocks) or (self._final and is_users_line))
            and is_in_rounds
            and self._are_abandoned(blocks)
        )

    def _are_abandoned(self, blocks: list[Buffer]) -> bool:
        """Hardly any is used once later ones exist. A step may make several, as it does in each of a model's layers."""
        steps = len(set(_steps_of(blocks, self.loop).tolist()) - {-1})
        reach = _SUCCESSORS_THAT_MAY_USE_IT * (-(-len(blocks) // steps) if steps >= LEAST_BLOCKS else 1)
        pairs = zip(blocks, blocks[reach:], strict=False)
        abandoned = sum(0 < block.last_use < later.allocated.seq for block, later in pairs)
        return abandoned + reach >= max(LEAST_BLOCKS - 1, _MOST * len(blocks) // 1)
