"""The blocks that CuPy's and PyTorch's pools carve out of their segments."""

from __future__ import annotations

from gpuinspect.analysis.lifetimes import Lifetimes
from gpuinspect.analysis.memory import unfinished_uses
from gpuinspect.analysis.model import Buffer
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event, Origin

_MOST_INHERITED = 16


class Blocks:
    def __init__(self, state: ProcessState, lifetimes: Lifetimes) -> None:
        self._state = state
        self._lifetimes = lifetimes

    def allocate(self, event: Event) -> Buffer | None:
        state, memory, end = self._state, self._state.memory, event.address + event.size
        segment = memory.live.find(event.address)
        if not segment or not event.size or end >= 2**63 or event.handle >= 2**63:
            return None
        # An expandable segment is many mappings, and a block may span them.
        for part in [segment] if end <= segment.end else memory.live.overlapping(event.address, end):
            if not part.pool:
                part.pool = event.api
                self._lifetimes.write(part)
        for missed in memory.blocks.overlapping(event.address, end):
            self._lifetimes.release(missed, event)
        block_id = state.ledger.next_id("allocations")
        block = Buffer(block_id, event, Origin.BLOCK, segment.kind, event.address, event.size, segment.context)
        block.pool, block.segment = event.api, segment
        # The pool hands memory on at once, trusting the next owner to be on the same stream.
        for earlier in memory.add_block(block):
            uses = [*earlier.inherited, *unfinished_uses(earlier.copies), *unfinished_uses(earlier.kernels)]
            block.inherited += [
                use
                for use in uses[-_MOST_INHERITED:]
                if not use.work.point.is_done and use.extent.begin < end and block.address < use.extent.end
            ]
        self._lifetimes.write(block)
        return block

    def free(self, event: Event) -> Buffer | None:
        if block := self._state.memory.blocks.find(event.address):
            self._lifetimes.release(block, event)
        return block
