"""Which unfinished work has a buffer.

Nearly all work follows the buffer's earlier uses in order, and is finished before anyone asks. So a use is only noted
in a list, and sorted by stream and extent when a rule needs that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuinspect.analysis.model import Access, Buffer, Uses, Work
from gpuinspect.analysis.ordering import Point, Queue
from gpuinspect.trace.events import Flag
from gpuinspect.trace.schema import Kind

MOST_NOTED = 64
_MOST_COMPARED = 256  # per stream
_MOST_INHERITED = 16


def rivals_of(buffer: Buffer, point: Point) -> dict[Queue, int]:
    """How far other streams have got with uses of the buffer that nothing puts before this point."""
    rivals = {**buffer.rivals, buffer.last_queue: buffer.last_tick} if buffer.last_queue else {}
    own, _, follows = point
    return {
        queue: tick
        for queue, tick in rivals.items()
        if queue is not own and tick > queue.done and tick > follows.get(queue, 0)
    }


def unfinished_queues(buffer: Buffer) -> list[Queue]:
    """The streams that may still be using the buffer."""
    queues = [queue for queue, tick in buffer.rivals.items() if tick > queue.done] if buffer.rivals else []
    if buffer.last_queue and buffer.last_tick > buffer.last_queue.done:
        queues.append(buffer.last_queue)
    return queues


def shorten(buffer: Buffer) -> None:
    """A launch shows no extents, so later ones say much the same as those that are dropped here."""
    older = buffer.noted[: MOST_NOTED // 2]
    del buffer.noted[: MOST_NOTED // 2]
    on_device = buffer.kind == Kind.DEVICE
    _sort_in(buffer, [work for work in older if not (on_device and work.signature and not work.arguments)])


def forget(buffer: Buffer) -> None:
    """Buffers and work refer to each other, and would keep all history alive."""
    buffer.noted.clear()
    buffer.sorted_uses = None
    for earlier in buffer.replaced:
        forget(earlier)
    buffer.replaced = ()


def _sort_in(buffer: Buffer, works: Sequence[Work]) -> tuple[Uses, Uses]:
    copies, kernels = buffer.sorted_uses = buffer.sorted_uses or ({}, {})
    for work in works:
        queue, tick, _ = work.point
        if tick <= queue.done:
            continue
        own = (kernels if work.signature else copies).setdefault(queue, {})
        for access in work.accesses:
            if access.buffer is buffer and (access.writes or not work.event.flags & Flag.SOURCE_READ):
                key = access.extent, access.writes
                own.pop(key, None)  # a repeated use replaces the earlier one
                own[key] = access
        while own and (len(own) > _MOST_COMPARED or next(iter(own.values())).work.point.is_done):
            del own[next(iter(own))]
    return copies, kernels


def _unfinished(buffer: Buffer, by_kernels: bool, skip: Queue | None) -> Iterator[Access]:
    """Latest first within each stream. Forgets the streams that have finished with the buffer."""
    if buffer.noted:
        _sort_in(buffer, buffer.noted)
        buffer.noted.clear()
    uses = buffer.sorted_uses[by_kernels] if buffer.sorted_uses else {}
    for queue, own in list(uses.items()):
        if queue is skip:
            continue
        is_finished = True
        for access in reversed(own.values()):
            if access.work.point.tick <= queue.done:
                break
            is_finished = False
            yield access
        if is_finished:
            del uses[queue]


def unfinished_copies(buffer: Buffer, skip: Queue | None = None) -> Iterator[Access]:
    return _unfinished(buffer, False, skip)


def unfinished_kernels(buffer: Buffer, skip: Queue | None = None) -> Iterator[Access]:
    return _unfinished(buffer, True, skip)


def unfinished_uses(buffer: Buffer, skip: Queue | None = None) -> list[Access]:
    return [*unfinished_copies(buffer, skip), *unfinished_kernels(buffer, skip)]


def inherited_uses(block: Buffer) -> list[Access]:
    """Unfinished uses of the blocks that were in this one's place."""
    return [
        use
        for earlier in block.replaced
        for use in unfinished_uses(earlier)[:_MOST_INHERITED]
        if use.extent.begin < block.end and block.address < use.extent.end
    ]
