"""The blocks that CuPy's and PyTorch's pools carve out of their segments."""

from __future__ import annotations

from gpuinspect.analysis.lifetimes import Lifetimes
from gpuinspect.analysis.model import Buffer
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.uses import forget
from gpuinspect.trace.events import Event, Origin

_BLOCK = Origin.BLOCK
_MOST_REPLACED = 16


class Blocks:
    def __init__(self, state: ProcessState, lifetimes: Lifetimes) -> None:
        self._state = state
        self._lifetimes = lifetimes
        self._blocks = state.memory.blocks
        self._next_id = state.ledger.next_id
        self._pack_row, self._rows = state.ledger.packed("blocks")

    def allocate(self, event: Event) -> Buffer | None:
        address, size = event.address, event.size
        # A pool mostly hands out the very block that it got back.
        same = self._blocks.by_start.get(address)
        fits = same is not None and 0 < size <= same.size
        segment = same.segment if same and fits else self._enter_segment(event)
        if not segment or event.handle >= 2**63:
            return None
        block = Buffer(self._next_id("allocations"), event, _BLOCK, segment.kind, address, size, segment.context)
        block.pool, block.segment = event.api, segment
        if same and fits:
            self._blocks.by_start[address], earlier_blocks = block, [same]
        else:
            earlier_blocks = self._blocks.replace(block)
        # The pool hands memory on at once, trusting the next owner to be on the same stream.
        replaced: list[Buffer] = []
        for earlier in earlier_blocks:
            if not earlier.freed:
                self._lifetimes.release(earlier, event)
            if earlier.replaced:
                for older in earlier.replaced:
                    if older.address < block.end and address < older.end:
                        replaced.append(older)
                    else:
                        forget(older)
                earlier.replaced = ()
            if (queue := earlier.last_queue) and (earlier.last_tick > queue.done or earlier.rivals):
                replaced.append(earlier)
            else:
                forget(earlier)
        while len(replaced) > _MOST_REPLACED:
            forget(replaced.pop(0))
        block.replaced = replaced
        self._lifetimes.unwritten[block] = None
        return block

    def free(self, event: Event) -> Buffer | None:
        block = self._blocks.by_start.get(event.address) or self._blocks.find(event.address)
        if not block or block.freed or not block.segment:
            return None
        block.freed, made = event, block.allocated
        # Most of a framework's rows are these, so they take the quick way.
        self._lifetimes.unwritten.pop(block, None)
        ended = event.start if event.start > made.end else made.end + 1
        row = self._pack_row(
            block.id, made.process, block.context.id, made.thread, block.kind, _BLOCK, block.address, made.handle,
            made.api, made.stack, made.end, ended, event.thread, event.stack, block.pool, block.segment.id, block.size,
        )  # fmt: skip
        self._rows.append(row)
        return block

    def _enter_segment(self, event: Event) -> Buffer | None:
        live, end = self._state.memory.live, event.address + event.size
        segment = live.find(event.address)
        if not segment or not event.size or end >= 2**63:
            return None
        # An expandable segment is many mappings, and a block may span them.
        for part in [segment] if end <= segment.end else live.overlapping(event.address, end):
            if not part.pool:
                part.pool = event.api
                self._state.memory.version += 1
                self._lifetimes.write(part)
        return segment
