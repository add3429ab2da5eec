"""Gives copies, memsets and launches their place in the order, and notes their uses of memory.

This runs for most events. Rules see only the work that may interest them: not a repeat of a transfer that they have
cleared, nor a launch whose buffers are all live, in its context, and last used by work that it follows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpuinspect.analysis.deep.footprints import Footprints
from gpuinspect.analysis.kernel_code.signatures import Signature
from gpuinspect.analysis.lifetimes import Lifetimes
from gpuinspect.analysis.model import Buffer, Lane, Wait, Work
from gpuinspect.analysis.pointers import INDEX_BITS, INDEX_MASK, Pointers
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.transfers import Transfer, plan_transfer
from gpuinspect.analysis.uses import MOST_NOTED, forget, rivals_of, shorten
from gpuinspect.trace.events import Event, Flag
from gpuinspect.trace.schema import Kind

Listeners = Sequence[Callable[[Work], None]]
_MOST_TRANSFERS_KEPT = 8192
_DEVICE, _UNSEEN = Kind.DEVICE, Flag.UNSEEN


class WorkTracker:
    def __init__(
        self, state: ProcessState, lifetimes: Lifetimes, pointers: Pointers, on_work: Listeners, on_overlap: Listeners
    ) -> None:
        self._state = state
        self._lifetimes = lifetimes
        self._take_pointers = pointers.take
        self._on_work, self._on_overlap = on_work, on_overlap
        self._footprints = Footprints(state)
        self._next_id = state.ledger.next_id
        self._pack_row, self._rows = state.ledger.packed("work")
        self._transfers: dict[tuple[object, ...], Transfer] = {}
        self._transfers_version = 0

    def queue_launch(self, event: Event) -> None:
        process, seq, op, flags, thread, context, stack, api, _, correlation, start, end, stream = event[:13]
        state = self._state
        lane = state.lanes.get((stream, context, thread)) or self._open_lane(event)
        work = self._begin(event, lane)
        work.signature = signature = state.signatures[event.handle]
        last_opaque_launch = state.last_opaque_launch
        if not signature.is_plain or flags & _UNSEEN or state.has_pointers_in_symbols:
            state.last_opaque_launch = seq
        if flags & _UNSEEN:
            text = (
                "the arguments of some kernels could not be read (conditional graph nodes, or a driver "
                "before CUDA 12.4)"
            )
            state.ledger.remark("unseen arguments", start, text, gap=True)
        observation = state.observations.pop(event.value, None) if event.value else None
        words = self._take_pointers(process, seq)
        buffers = self._resolve(work, signature, words, observation is None) if words else []
        if observation:
            self._footprints.apply(work, observation, last_opaque_launch)
            buffers = list(dict.fromkeys(access.buffer for access in work.accesses))
        overlaps = self._note_uses(work, lane, buffers)
        if observation or work.dangling:
            self._show(work, self._on_work)
        if overlaps:
            self._show(work, self._on_overlap)
        if observation:
            state.context_lost |= any(trespass.faults for trespass in work.trespasses)  # which explains later errors
        row = work.id, process, lane.stream.context.id, thread, lane.stream.id, op, api, stack, correlation, start, end
        self._rows.append(self._pack_row(*row + (event.handle & 0xFFFFFFFF, event.size, 0, 0, 0, 0, 0, 0)))  # noqa: RUF005

    def queue_transfer(self, event: Event) -> None:
        process, seq, op, flags, thread, context, stack, api, _, correlation, start, end, stream = event[:13]
        state = self._state
        lane = state.lanes.get((stream, context, thread)) or self._open_lane(event)
        work = self._begin(event, lane)
        if self._transfers_version != state.memory.version or len(self._transfers) > _MOST_TRANSFERS_KEPT:
            self._transfers, self._transfers_version = {}, state.memory.version
        key = event.address, event.source, event.size, event.value, event.payload, op, flags, stack, context
        transfer = self._transfers.get(key)
        for buffer in transfer.buffers if transfer else ():
            if buffer.freed:
                transfer = None
        if not transfer:
            transfer = plan_transfer(state, event, lane.stream.context)
            if transfer.is_repeatable:
                self._transfers[key] = transfer
        work.operands, work.direction, work.parts = transfer.operands, transfer.direction, transfer.parts
        overlaps = self._note_uses(work, lane, transfer.buffers)
        for buffer in transfer.buffers:
            buffer.last_transfer = seq
        if not transfer.is_cleared:
            reports = state.ledger.report_count
            self._show(work, self._on_work)
            transfer.is_cleared = reports == state.ledger.report_count
        if overlaps:
            self._show(work, self._on_overlap)
        row = work.id, process, lane.stream.context.id, thread, lane.stream.id, op, api, stack, correlation, start, end
        self._rows.append(self._pack_row(*row + transfer.row, 0))
        if transfer.finishes or transfer.finishes_earlier_work:
            queue, tick, follows = work.point
            frontier = {**follows, queue: tick if transfer.finishes else tick - 1}
            state.ordering.complete(frontier)
            state.waits.append(Wait(event, frontier, lane.stream))

    def queue_host_function(self, event: Event) -> Work:
        lane = self._open_lane(event)
        work = self._begin(event, lane)
        queued = lane.stream.context.id, event.thread, lane.stream.id, event.op, event.api, event.stack
        times = event.correlation, event.start, event.end
        self._rows.append(self._pack_row(work.id, event.process, *queued, *times, 0, 0, 0, 0, 0, 0, 0, 0))
        return work

    def _open_lane(self, event: Event) -> Lane:
        lane = self._state.lanes[event.stream, event.context, event.thread] = Lane(self._state.stream(event))
        if not (context := lane.stream.context).did_work:
            context.did_work = True
            self._lifetimes.use_context(context, context.first_use or event)
        return lane

    def _begin(self, event: Event, lane: Lane) -> Work:
        state, stream = self._state, lane.stream
        work = Work(self._next_id("work"), event, stream, state.ordering.enqueue(stream.queue))
        stream.recent.append(work)
        state.work_count += 1
        return work

    @staticmethod
    def _show(work: Work, listeners: Listeners) -> None:
        for listener in listeners:
            listener(work)

    def _resolve(self, work: Work, signature: Signature, words: list[int], may_write: bool) -> list[Buffer]:
        """The live buffers that a launch is given."""
        memory, parameters = self._state.memory, signature.parameters
        block_at, work_key, rows = memory.blocks.by_start.get, work.id << 32, self._state.ledger.arguments
        buffers: list[Buffer] = []
        pointers: list[int] = []
        for word in words:
            parameter = parameters[word & INDEX_MASK]
            if (buffer := block_at(word >> INDEX_BITS)) is None:
                buffer, address = memory.resolve(word >> INDEX_BITS)
                if buffer is None:
                    continue
                word = address << INDEX_BITS | word & INDEX_MASK
            if buffer.freed is None:
                buffers.append(buffer)
                pointers.append(word)
                rows.append(work_key | buffer.id)
                if may_write and parameter.writable:
                    buffer.may_be_written = True
            # A word in a struct may be stale. The second of a (begin, end) pair points just past a buffer that is live.
            elif not parameter.is_struct and not (
                buffers and buffers[-1].end == word >> INDEX_BITS and parameters[pointers[-1] & INDEX_MASK] == parameter
            ):
                work.dangling = [*work.dangling, (word & INDEX_MASK, buffer)]
        work.given, work.pointers = buffers, pointers
        return buffers

    def _note_uses(self, work: Work, lane: Lane, buffers: list[Buffer]) -> bool:
        """Whether the work may overlap with other uses of its buffers, or is in another context than theirs."""
        (queue, tick, _), seq, overlaps = work.point, work.event.seq, False
        done = queue.done
        for buffer in buffers:
            if buffer.last_use == seq:
                continue
            noted = buffer.noted
            if buffer.lane is not lane:
                overlaps |= self._change_lane(buffer, work, lane)
            elif buffer.last_tick <= done:
                noted.clear()
            noted.append(work)
            buffer.last_use, buffer.last_tick = seq, tick
            if len(noted) > MOST_NOTED:
                shorten(buffer)
        return overlaps

    def _change_lane(self, buffer: Buffer, work: Work, lane: Lane) -> bool:
        point, thread = work.point, work.event.thread
        queue, last = point.queue, buffer.last_queue
        if buffer.rivals or (last and last is not queue and buffer.last_tick > last.done):
            buffer.rivals = rivals_of(buffer, point)
        buffer.last_queue = queue
        overlaps = bool(buffer.rivals) or (buffer.ready is not None and not buffer.ready.precedes(point))
        if replaced := buffer.replaced:
            for earlier in replaced:
                if (earlier.last_queue is not queue or earlier.rivals) and rivals_of(earlier, point):
                    overlaps = True
                    break
            else:
                if buffer.kind is _DEVICE:  # the host may yet touch other memory too early
                    for earlier in replaced:
                        forget(earlier)
                    buffer.replaced = ()
        if buffer.context is not lane.stream.context:
            overlaps = True
        elif thread != buffer.allocated.thread and not buffer.segment and thread not in buffer.users:
            self._lifetimes.add_user(buffer, work.event)
        buffer.lane = None if overlaps else lane
        return overlaps
