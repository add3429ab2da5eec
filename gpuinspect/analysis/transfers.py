"""What a copy or memset does: the buffers that it uses, and what is complete when its call returns."""

from __future__ import annotations

from dataclasses import dataclass

from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.model import Buffer, Context, Operand
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event, Flag, Op, Origin, Side
from gpuinspect.trace.schema import Direction, Kind

_DEVICE, _MANAGED, _PAGEABLE = Kind.DEVICE, Kind.MANAGED, Kind.PAGEABLE
_DIRECTIONS = {
    (False, True): Direction.HOST_TO_DEVICE,
    (True, False): Direction.DEVICE_TO_HOST,
    (True, True): Direction.DEVICE_TO_DEVICE,
    (False, False): Direction.HOST_TO_HOST,
}
_RETURN_EARLY = ([_DEVICE], [_DEVICE, _DEVICE], [_DEVICE, _PAGEABLE])


@dataclass(slots=True)
class Transfer:
    """The same for every repeat of a call, for as long as its buffers live."""

    operands: tuple[Operand, ...]
    direction: Direction
    parts: list[tuple[Buffer, Extent, bool]]  # each with whether it is written
    buffers: list[Buffer]
    row: tuple[int, ...]  # the end of its row in `work`
    is_repeatable: bool  # every end is a live buffer or ordinary memory
    finishes: bool  # before the call returns
    finishes_earlier_work: bool
    is_cleared: bool = False  # the rules have seen it, and found nothing


def _is_on_device(operand: Operand) -> bool:
    return operand.kind is _DEVICE or (operand.kind is _MANAGED and operand.declared != Side.HOST)


def plan_transfer(state: ProcessState, event: Event, context: Context) -> Transfer:
    operands = state.operands(event)
    direction, ends = Direction.NONE, [0, 0, 0, 0]
    if len(operands) == 2:
        direction = _DIRECTIONS[_is_on_device(operands[1]), _is_on_device(operands[0])]
    parts = []
    for place, operand in zip((2, 0), operands, strict=False):
        buffer, writes = operand.live, place == 2
        ends[place : place + 2] = buffer.id if buffer else 0, operand.kind
        if writes and event.size >= 8 and operand.kind is not _PAGEABLE and not (buffer and buffer.id):
            state.has_pointers_in_symbols = True
        if not buffer or buffer.origin is Origin.ARRAY or not event.size:
            continue
        # Virtual-memory mappings that adjoin are one range to the program.
        is_mapping = buffer.origin is Origin.VIRTUAL
        spanned = state.memory.live.overlapping(operand.extent.begin, operand.extent.end) if is_mapping else [buffer]
        parts += [(part, operand.extent, writes) for part in spanned]

    buffers, kinds = [part[0] for part in parts], [operand.kind for operand in operands]
    if event.flags & Flag.NODE:
        finishes = False
    elif event.flags & Flag.ASYNC:
        # The driver stages pageable memory, and does host-to-host copies on the spot.
        finishes = event.op == Op.COPY and (kinds[0] is _PAGEABLE or direction is Direction.HOST_TO_HOST)
    else:
        asked_to = context.blocking_calls_finish or any(buffer.blocking_calls_finish for buffer in buffers)
        finishes = asked_to or kinds not in _RETURN_EARLY
    # The write to the device may then still be under way.
    is_staged = kinds == [_DEVICE, _PAGEABLE] and not event.flags & (Flag.ASYNC | Flag.NODE)
    ordinary = [o for o in operands if o.kind is _PAGEABLE and not state.memory.live.find(o.extent.begin)]
    is_repeatable = len(buffers) + len(ordinary) == len(kinds)
    return Transfer(
        operands, direction, parts, buffers, (0, event.size, direction, *ends), is_repeatable, finishes, is_staged
    )
