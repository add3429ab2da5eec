"""For the leak rule: arrays of a pool that pile up, as in a list that grows in a loop.

Python frees everything in the end, so what counts is whether the program went on working afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from gpuinspect.analysis.model import Buffer, Work
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.schema import Direction

_LEAST_BLOCKS, _LEAST_BYTES = 16, 1 << 20
# `x = step(x)` uses an array once more after its successor exists.
_SUCCESSORS_THAT_MAY_USE_IT = 2


class BlockPiles:
    def __init__(self, state: ProcessState, warm_up: int) -> None:
        self._state = state
        self._warm_up = warm_up
        self._by_stack: dict[int, dict[Buffer, int]] = {}  # each with the amount of work queued before it
        self._freed_since_work: list[Buffer] = []
        self._large: set[int] = set()
        self._gathered: set[int] = set()
        self._work_at_free = 0

    def add(self, block: Buffer) -> None:
        stack, work_count = block.allocated.stack, self._state.work_count
        if (pile := self._by_stack.get(stack)) is None:
            pile = self._by_stack[stack] = {}
        pile[block] = work_count
        if len(pile) >= _LEAST_BLOCKS:
            self._large.add(stack)

    def remove(self, block: Buffer) -> None:
        if self._work_at_free != self._state.work_count:
            self._drop_freed()
        self._freed_since_work.append(block)

    def _drop_freed(self) -> None:
        if self._work_at_free != self._state.work_count:
            self._work_at_free = self._state.work_count
            for block in self._freed_since_work:
                del self._by_stack[block.allocated.stack][block]
            self._freed_since_work.clear()

    def on_work(self, work: Work) -> None:
        if self._large and work.direction == Direction.HOST_TO_DEVICE:
            self._drop_freed()
            # A table of pointers to all of them, through which a concatenation reads them.
            self._gathered.update(stack for stack in self._large if work.event.size == 8 * len(self._by_stack[stack]))

    def count_large(self) -> int:
        """The blocks that a review looks at."""
        return sum(len(self._by_stack[stack]) for stack in self._large)

    def review(self, final: bool) -> Iterator[tuple[int, list[Buffer] | None]]:
        """Each stack that has ever had many blocks, with its pile if that is a leak now."""
        self._drop_freed()
        for stack in self._large:
            yield stack, list(self._by_stack[stack]) if self._is_leak(stack, final) else None

    def _is_leak(self, stack: int, final: bool) -> bool:
        pile, frames = self._by_stack[stack], self._state.catalog.frames(stack)
        blocks = list(pile)
        if len(blocks) < _LEAST_BLOCKS or stack in self._gathered or sum(b.size for b in blocks) < _LEAST_BYTES:
            return False
        # One pass through a deep model looks the same from inside its library, but does not last.
        lasting = blocks[-1].allocated.start - blocks[0].allocated.start >= self._warm_up
        by_user = bool(frames) and frames[0].owner == "user"
        if not any(frame.owner == "user" for frame in frames) or not (lasting or (final and by_user)):
            return False
        rounds = sum(pile[first] != pile[second] for first, second in pairwise(blocks))
        later = blocks[_SUCCESSORS_THAT_MAY_USE_IT:]
        abandoned = sum(
            0 < block.last_use < successor.allocated.seq for block, successor in zip(blocks, later, strict=False)
        )
        return min(rounds, abandoned + _SUCCESSORS_THAT_MAY_USE_IT) >= max(_LEAST_BLOCKS - 1, len(blocks) * 3 // 4)
