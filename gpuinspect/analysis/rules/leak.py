from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise

from gpuinspect.analysis.explain.story_builder import free_call
from gpuinspect.analysis.findings import Findings
from gpuinspect.analysis.model import Buffer, Pile
from gpuinspect.analysis.rule import Needs, Rule
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Origin
from gpuinspect.trace.findings import Finding
from gpuinspect.wording import counted, format_bytes

_ABANDONED_AT_EXIT = 3
_ABANDONED_WHILE_RUNNING = 16
_LEAST_BLOCKS, _LEAST_BLOCK_BYTES = 16, 1 << 20
_SUCCESSORS_THAT_MAY_USE_IT = 2  # `x = step(x)` uses an array once more after its successor exists
_WARM_UP = 2_000_000_000
_REVIEW_PERIOD = 1_000_000_000
_PAUSE_PER_BUFFER = 100_000  # a review walks whole piles, and must not take ever more of the time as they grow


def _amount(buffers: list[Buffer], noun: str) -> str:
    return f"{counted(len(buffers), noun)} ({format_bytes(sum(b.size for b in buffers))}, {buffers[0].kind.label})"


def _rate(buffers: list[Buffer]) -> str:
    """Empty until they have been growing for long enough to have one."""
    times = [buffer.allocated.start for buffer in buffers]
    period, growth = max(times) - min(times), sum(buffer.size for buffer in buffers[1:])
    return f", growing by {format_bytes(growth / period * 1e9)} a second" if period >= _WARM_UP else ""


class Leak(Rule):
    """Memory that one line allocates is never freed.

    It is a warning when that line's buffers pile up: each is used, dropped for the next one, and not touched again.
    While the program runs, the warning appears with its rate once the pile has grown for two seconds, and goes away
    if the buffers are freed after all. Memory that is merely left at exit is a note.
    Arrays of CuPy and PyTorch count from sixteen and 1 MiB on, as in a list that grows in a loop.

    What a library or pool keeps for itself is no leak, and neither is what a crash, a stop or a kernel fault leaves.
    """

    name = "leak"
    needs = Needs.HISTORY | Needs.FULL_SIGHT
    faulty = """
        cudaMalloc(&scratch, bytes);
        if (frame.is_blank) return;
        cudaFree(scratch);
    """
    fixed = """
        if (frame.is_blank) return;
        cudaMalloc(&scratch, bytes);
        cudaFree(scratch);
    """

    def __init__(self, state: ProcessState, findings: Findings) -> None:
        super().__init__(state, findings)
        self._versions: dict[int, int] = {}  # of each stack's pile of allocations, when it was last judged
        self._next_review = 0

    def review(self, time: int, final: bool) -> None:
        if final or time >= self._next_review:
            walked = self._review_allocations(final) + self._review_blocks(final)
            self._next_review = time + max(_REVIEW_PERIOD, walked * _PAUSE_PER_BUFFER)

    def _review_allocations(self, final: bool) -> int:
        state = self.state
        piles = [pile for pile in state.memory.piles(of_blocks=False) if not state.is_cache_call(pile.stack)]
        keys = {pile.stack: self.key(pile.stack) for pile in piles}
        by_line: dict[Hashable, list[Buffer]] = {
            keys[pile.stack]: [] for pile in piles if final or self._versions.get(pile.stack) != pile.version
        }
        self._versions = {pile.stack: pile.version for pile in piles}
        unfreed = state.memory.piled_buffers(False, (stack for stack, key in keys.items() if key in by_line))
        for buffer in unfreed:
            by_line[keys[buffer.allocated.stack]].append(buffer)
        ended_well = final and state.exit is not None and not (state.stopped or state.context_lost)
        explained = self.findings.explained_buffers
        for key, all_buffers in by_line.items():
            # A reset at the end tidies up, but the buffers have piled up all the same.
            buffers = [
                b for b in all_buffers if (b.context == all_buffers[-1].context if b.freed else b.id not in explained)
            ]
            self.findings.put(key, self._judge(buffers, ended_well) if buffers and self.is_active else None)
        return len(unfreed)

    def _review_blocks(self, final: bool) -> int:
        """Python frees everything in the end, so what counts is whether the program went on working afterwards."""
        piles = self.state.memory.piles(of_blocks=True)
        by_stack: dict[int, list[Buffer]] = defaultdict(list)
        for block in self.state.memory.piled_buffers(True, self._suspect_stacks(piles)):
            by_stack[block.allocated.stack].append(block)
        by_line: dict[Hashable, list[Buffer]] = {self.key(pile.stack, "blocks"): [] for pile in piles}
        for stack, blocks in by_stack.items():
            by_line[self.key(stack, "blocks")] += blocks if self._are_abandoned(blocks, final) else []
        for key, blocks in by_line.items():
            self.findings.put(key, self._tell_pile(blocks) if blocks and self.is_active else None)
        return sum(map(len, by_stack.values()))

    def _suspect_stacks(self, piles: list[Pile]) -> Iterable[int]:
        for pile in piles:
            is_large = pile.buffers >= _LEAST_BLOCKS and pile.size >= _LEAST_BLOCK_BYTES and not pile.was_listed
            if is_large and any(frame.owner == "user" for frame in self.state.catalog.frames(pile.stack)):
                yield pile.stack

    def _are_abandoned(self, blocks: list[Buffer], final: bool) -> bool:
        # One pass through a deep model looks the same from inside its library, but does not last.
        lasting = blocks[-1].allocated.start - blocks[0].allocated.start >= _WARM_UP
        if not (lasting or (final and self.state.catalog.frames(blocks[0].allocated.stack)[0].owner == "user")):
            return False
        rounds = sum(first.work_before != second.work_before for first, second in pairwise(blocks))
        later = blocks[_SUCCESSORS_THAT_MAY_USE_IT:]
        abandoned = sum(
            0 < block.last_use < next_one.allocated.seq for block, next_one in zip(blocks, later, strict=False)
        )
        return min(rounds, abandoned + _SUCCESSORS_THAT_MAY_USE_IT) >= max(_LEAST_BLOCKS - 1, len(blocks) * 3 // 4)

    def _tell_pile(self, blocks: list[Buffer]) -> Finding:
        first = min(blocks, key=lambda block: block.id)
        return self.finding(
            "warning",
            f"arrays from one line pile up: {_amount(blocks, 'array')}{_rate(blocks)}",
            [self.tell.step(first.allocated, f"{counted(len(blocks), 'array')} from here were all alive at once")],
            "None is used again after the next one exists, so a list or a cache probably holds on to them. Whether "
            "that is meant is unknown.",
            "keep only what is needed: a Python number, a copy on the host, or the last few arrays",
            first,
        )

    def _is_abandoned(self, buffer: Buffer, successor: Buffer, last_opaque_launch: int) -> bool:
        """Work went on before the line allocated again, and the buffer was never used after that."""
        if buffer.last_use > successor.allocated.seq or successor.work_before == buffer.work_before:
            return False
        if buffer.origin == Origin.ARRAY or (not buffer.last_use and buffer.origin in (Origin.PINNED, Origin.MANAGED)):
            return False  # used through a texture, or by the host, neither of which shows
        # A kernel may reach it through a table of pointers.
        return buffer.last_use > buffer.last_transfer or last_opaque_launch < successor.allocated.seq

    def _judge(self, buffers: list[Buffer], ended_well: bool) -> Finding | None:
        first, last = buffers[0], buffers[-1]
        last_opaque_launch = self.state.last_opaque_launch
        abandoned = sum(
            self._is_abandoned(buffer, successor, last_opaque_launch) for buffer, successor in pairwise(buffers)
        )
        amount, rate = _amount(buffers, "buffer"), _rate(buffers) if abandoned >= _ABANDONED_WHILE_RUNNING else ""
        place = self.tell.step(first.allocated, f"{self.tell.api(first.allocated)} here made {amount}, never freed")
        if rate or (ended_well and abandoned >= _ABANDONED_AT_EXIT):
            return self.finding(
                "warning",
                f"memory from one line piles up: {amount}{rate}",
                [place],
                "Each buffer is dropped for the next and not used again. Whether the program still holds "
                "the pointers is unknown.",
                f"call {free_call(first)} on every path, early returns included, or allocate once and reuse the buffer",
                first,
            )
        if not ended_well or (
            last.freed and self.state.exit and last.freed.seq < self.state.exit.seq and last.freed.api
        ):
            return None
        return self.finding(
            "note",
            f"memory was left allocated at exit: {amount}",
            [place],
            "The driver takes it back when the process ends, so this matters only if the code runs repeatedly.",
            f"call {free_call(first)} when it is no longer needed",
            first,
        )
