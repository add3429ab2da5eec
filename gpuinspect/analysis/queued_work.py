"""Copies, memsets and launches: the buffers that each one uses, and what is complete when its call returns."""

from __future__ import annotations

from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.footprints import Footprints
from gpuinspect.analysis.lifetimes import Lifetimes
from gpuinspect.analysis.memory import add_use
from gpuinspect.analysis.model import Access, Operand, Wait, Work
from gpuinspect.analysis.signatures import Parameter
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event, Flag, Op, Origin, Side
from gpuinspect.trace.schema import Direction, Kind, Mode

_DIRECTIONS = {
    (False, True): Direction.HOST_TO_DEVICE,
    (True, False): Direction.DEVICE_TO_HOST,
    (True, True): Direction.DEVICE_TO_DEVICE,
    (False, False): Direction.HOST_TO_HOST,
}
_LOWEST_ADDRESS = 1 << 16


def _is_on_device(operand: Operand) -> bool:
    return operand.kind == Kind.DEVICE or (operand.kind == Kind.MANAGED and operand.declared != Side.HOST)


class WorkTracker:
    def __init__(self, state: ProcessState, lifetimes: Lifetimes) -> None:
        self._state = state
        self._lifetimes = lifetimes
        self._footprints = Footprints(state)
        self._next_id = state.ledger.next_id
        self._rows = state.ledger.rows["work"]

    def queue(self, event: Event) -> Work:
        """Gives the work its place in the order. Its uses of memory count once it is settled."""
        stream = self._state.stream(event)
        work = Work(self._next_id("work"), event, stream, self._state.ordering.enqueue(stream.queue))
        if event.op == Op.LAUNCH:
            last_opaque_launch = self._state.last_opaque_launch
            self._add_arguments(work)
            if observation := self._state.observations.pop(event.value, None):
                self._footprints.apply(work, observation)
                # A library may keep the descriptors of its tensor copies in device memory.
                if work.is_observed and (
                    any(a.writes for a in work.accesses) or not self._state.is_framework_kernel(work)
                ):
                    self._state.last_opaque_launch = last_opaque_launch
        elif event.op != Op.HOST_FUNCTION:
            self._add_operands(work)
        return work

    def settle(self, work: Work) -> None:
        event, stream = work.event, work.stream
        stream.recent.append(work)
        if not stream.context.did_work:
            stream.context.did_work = True
            self._lifetimes.use_context(stream.context, stream.context.first_use or event)
        for access in work.accesses:
            buffer = access.buffer
            buffer.last_use, buffer.last_use_was_kernel = event.seq, work.launch is not None
            if not (event.flags & Flag.SOURCE_READ and not access.writes):
                add_use(buffer.kernels if work.launch else buffer.copies, access)
            if (
                event.thread != buffer.allocated.thread
                and event.thread not in buffer.users
                and buffer.context is stream.context
            ):
                self._lifetimes.add_user(buffer, event)
        if work.launch:
            given = {access.buffer.id for access in work.arguments or work.accesses if access.parameter}
            self._state.ledger.rows["uses"] += [(work.id, buffer, Mode.ARGUMENT, 0, 0) for buffer in given if buffer]
        if work.trespasses and any(trespass.faults for trespass in work.trespasses):
            self._state.context_lost = True  # the errors that follow are explained
        ends = [0, 0, 0, 0]
        for index, operand in zip((2, 0), work.operands, strict=False):
            ends[index : index + 2] = operand.buffer.id if operand.live and operand.buffer else 0, operand.kind
        self._rows.append(
            (
                *(work.id, event.process, stream.context.id, event.thread, stream.id, event.op, event.api, event.stack),
                *(event.correlation, event.start, event.end, event.handle % 2**32 if work.launch else 0),
                *(event.size, work.direction, *ends),
            )
        )
        if work.operands and not event.flags & Flag.NODE:
            self._complete_implicitly(work)

    def _add_arguments(self, work: Work) -> None:
        state, event = self._state, work.event
        work.launch = launch = state.launch(event)
        parameters = launch.signature.parameters
        if not launch.signature.is_plain or event.flags & Flag.UNSEEN or state.has_pointers_in_symbols:
            state.last_opaque_launch = event.seq
        if event.flags & Flag.UNSEEN:
            text = (
                "the arguments of some kernels could not be read (conditional graph nodes, or a driver "
                "before CUDA 12.4)"
            )
            state.ledger.remark("unseen arguments", event.start, text, gap=True)
        for value, index in launch.arguments:
            parameter = parameters[index]
            if value < _LOWEST_ADDRESS or not parameter.may_be_pointer:
                continue
            buffer, address = state.memory.resolve(value)
            if buffer and not buffer.freed:
                extent = Extent(address, buffer.address + buffer.size - address)
                work.accesses.append(Access(work, buffer, extent, parameter.writable, parameter))
            # A word in a struct may be stale.
            elif buffer and not parameter.is_struct and not self._ends_a_range(work, address, parameter):
                work.dangling.append((index, buffer))

    def _ends_a_range(self, work: Work, address: int, parameter: Parameter) -> bool:
        """Whether a pointer is the second of a (begin, end) pair, just past a buffer that is live."""
        begin = work.accesses[-1] if work.accesses else None
        return begin is not None and begin.buffer.end == address and begin.parameter == parameter

    def _add_operands(self, work: Work) -> None:
        state = self._state
        work.operands = state.operands(work.event)
        if len(work.operands) == 2:
            work.direction = _DIRECTIONS[_is_on_device(work.operands[1]), _is_on_device(work.operands[0])]
        for operand in work.operands:
            buffer, writes = operand.live, operand.role == "destination"
            if writes and work.event.size >= 8 and operand.kind != Kind.PAGEABLE and not (buffer and buffer.id):
                state.has_pointers_in_symbols = True
            if not buffer or buffer.origin == Origin.ARRAY or not work.event.size:
                continue
            # Virtual-memory mappings that adjoin are one range to the program.
            spanned = (
                state.memory.live.overlapping(operand.extent.begin, operand.extent.end)
                if buffer.origin == Origin.VIRTUAL
                else [buffer]
            )
            work.accesses += [Access(work, part, operand.extent, writes) for part in spanned]

    def _complete_implicitly(self, work: Work) -> None:
        event, point = work.event, work.point
        kinds = [operand.kind for operand in work.operands]
        if event.flags & Flag.ASYNC:
            # The driver stages pageable memory, and does host-to-host copies on the spot.
            finishes = event.op == Op.COPY and (kinds[0] == Kind.PAGEABLE or work.direction == Direction.HOST_TO_HOST)
        else:
            asked_to = work.stream.context.blocking_calls_finish or any(
                a.buffer.blocking_calls_finish for a in work.accesses
            )
            finishes = asked_to or kinds not in (
                [Kind.DEVICE],
                [Kind.DEVICE, Kind.DEVICE],
                [Kind.DEVICE, Kind.PAGEABLE],
            )
        if finishes:
            frontier = point.frontier()
        elif kinds == [Kind.DEVICE, Kind.PAGEABLE] and not event.flags & Flag.ASYNC:
            frontier = {**point.follows, point.queue: point.tick - 1}  # the write to the device may still be under way
        else:
            return
        self._state.ordering.complete(frontier)
        self._state.waits.append(Wait(event, frontier, work.stream))
