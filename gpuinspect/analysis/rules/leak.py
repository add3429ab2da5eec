from collections.abc import Hashable
from itertools import pairwise

from gpuinspect.analysis.explain.story_builder import free_call
from gpuinspect.analysis.model import Buffer, Work
from gpuinspect.analysis.ordering import Point
from gpuinspect.analysis.rule import Rule
from gpuinspect.analysis.rules.block_piles import BlockPiles
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Origin
from gpuinspect.trace.findings import Finding
from gpuinspect.wording import counted, format_bytes

_ABANDONED_AT_EXIT = 3
_ABANDONED_WHILE_RUNNING = 16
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

    def __init__(self, state: ProcessState) -> None:
        super().__init__(state)
        self._unfreed: dict[Hashable, dict[Buffer, None]] = {}  # by line, in order of allocation
        self._changed: set[Hashable] = set()
        self._work_before: dict[Buffer, int] = {}
        self._next_review = 0
        self._piles = BlockPiles(state, _WARM_UP)

    def on_work(self, work: Work) -> None:
        self._piles.on_work(work)

    def on_block(self, block: Buffer) -> None:
        self._piles.add(block)

    def on_block_free(self, block: Buffer) -> None:
        self._piles.remove(block)

    def on_allocate(self, buffer: Buffer) -> None:
        if not self.state.is_library_cache(buffer):
            key = self.key(buffer.allocated.stack)
            self._unfreed.setdefault(key, {})[buffer] = None
            self._work_before[buffer] = self.state.work_count
            self._changed.add(key)

    def on_free(self, buffer: Buffer, point: Point | None) -> None:
        # A reset at the end tidies up, but the buffers have piled up all the same.
        if not buffer.died_with_context and self._work_before.pop(buffer, None) is not None:
            key = self.key(buffer.allocated.stack)
            del self._unfreed[key][buffer]
            self._changed.add(key)

    def review(self, time: int, final: bool) -> None:
        if self.state.skimmed or (not final and time < self._next_review):
            return
        walked = sum(len(self._unfreed[key]) for key in self._changed) + self._piles.count_large()
        self._next_review = time + max(_REVIEW_PERIOD, walked * _PAUSE_PER_BUFFER)
        state = self.state
        ended_well = final and state.exit is not None and not (state.stopped or state.context_lost)
        for key in self._unfreed if final else self._changed:
            buffers = [
                b
                for b in self._unfreed[key]
                if (b.id not in state.explained_buffers and not b.freed) or self._piled_before_reset(b)
            ]
            state.ledger.put(key, self._judge(buffers, ended_well) if buffers and self.is_active else None)
        self._changed.clear()
        piles: dict[Hashable, list[Buffer]] = {}
        for stack, pile in self._piles.review(final):
            piles.setdefault(self.key(stack, "blocks"), []).extend(pile or ())
        for key, blocks in piles.items():
            state.ledger.put(key, self._tell_pile(blocks) if blocks and self.is_active else None)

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

    def _piled_before_reset(self, buffer: Buffer) -> bool:
        latest = next(reversed(self._unfreed[self.key(buffer.allocated.stack)]))
        return buffer.died_with_context and buffer.context is latest.context

    def _is_abandoned(self, buffer: Buffer, successor: Buffer) -> bool:
        """Work went on before the line allocated again, and the buffer was never used after that."""
        if buffer.last_use > successor.allocated.seq or self._work_before[successor] == self._work_before[buffer]:
            return False
        if buffer.origin == Origin.ARRAY or (not buffer.last_use and buffer.origin in (Origin.PINNED, Origin.MANAGED)):
            return False  # used through a texture, or by the host, neither of which shows
        # A kernel may reach it through a table of pointers.
        return buffer.last_use > buffer.last_transfer or self.state.last_opaque_launch < successor.allocated.seq

    def _judge(self, buffers: list[Buffer], ended_well: bool) -> Finding | None:
        first, last = buffers[0], buffers[-1]
        abandoned = sum(self._is_abandoned(buffer, successor) for buffer, successor in pairwise(buffers))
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
