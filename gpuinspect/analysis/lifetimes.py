"""Contexts and buffers coming and going, and their rows in the trace."""

from __future__ import annotations

from gpuinspect.analysis.model import Buffer, Context
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event, Flag, Op, Origin
from gpuinspect.trace.schema import Kind
from gpuinspect.wording import listed

_OUTLIVES_CONTEXT = (Origin.STREAM_ORDERED, Origin.VIRTUAL)
_MOST_USERS_NAMED, _MOST_HANDOVER_REMARKS = 3, 3


def _kind(event: Event, origin: Origin) -> Kind:
    if origin in (Origin.PINNED, Origin.REGISTERED):
        return Kind.MAPPED if event.flags & Flag.MAPPED else Kind.PINNED
    return Kind.MANAGED if origin == Origin.MANAGED else Kind.PINNED if event.flags & Flag.ON_HOST else Kind.DEVICE


class Lifetimes:
    def __init__(self, state: ProcessState) -> None:
        self._state = state
        self._being_freed: dict[int, list[Buffer]] = {}  # by thread
        self.unwritten: dict[Buffer, None] = {}
        self._remarked: list[Buffer] = []
        self._listed_contexts: set[Context] = set()

    def create_context(self, event: Event) -> None:
        context = self._state.context(event.context)
        context.created = event
        self._write_context(context, event)

    def use_context(self, context: Context, event: Event) -> None:
        context.first_use = event
        if context not in self._listed_contexts:
            self._write_context(context, event)

    def destroy_context(self, event: Event) -> list[Buffer]:
        state = self._state
        context = state.context(event.context)
        context.destroyed = event
        state.lanes.clear()
        state.ordering.retire(context.scope)
        self._write_context(context, event)
        owned = [b for b in self._live() if b.context is context and b.origin not in _OUTLIVES_CONTEXT]
        for buffer in owned:
            self.release(buffer, event)
        return owned

    def allocate(self, event: Event) -> Buffer | None:
        state = self._state
        if not event.address or not event.size or event.value >= Origin.BLOCK or event.address + event.size >= 2**63:
            return None
        origin, context = Origin(event.value), state.context(event.context)
        own = origin not in (Origin.SYMBOL, Origin.IMPORTED)
        overlapped = (
            [] if origin == Origin.ARRAY else state.memory.live.overlapping(event.address, event.address + event.size)
        )
        if not own and any(buffer.id or buffer.address == event.address for buffer in overlapped):
            return None
        # Another thread's free has not returned yet, or a graph is launched again.
        for stale in overlapped:
            self.release(stale, event._replace(op=Op.FREE))
        buffer_id = state.ledger.next_id("allocations") if own else 0
        buffer = Buffer(buffer_id, event, origin, _kind(event, origin), event.address, event.size, context)
        buffer.shared_outside = not own
        if origin == Origin.SYMBOL:
            buffer.name = state.catalog.names.get(event.handle, "")
            # The host stores into a managed variable without a call.
            state.has_pointers_in_symbols |= bool(event.flags & Flag.MAPPED) and event.size >= 8
        if event.flags & Flag.ASYNC:
            buffer.ready = state.ordering.enqueue(state.stream(event).queue)
        if origin == Origin.ARRAY:
            state.memory.arrays[event.address] = buffer
        else:
            state.memory.add(buffer)
        if own and not context.first_use:
            self.use_context(context, event)
        self.write(buffer)
        return buffer if own else None

    def begin_free(self, event: Event) -> None:
        """By the time that the call returns, another thread may have been given the same address."""
        self._being_freed[event.thread] = self._targets(event)

    def end_call(self, event: Event) -> None:
        self._being_freed.pop(event.thread, None)

    def free(self, event: Event) -> list[Buffer]:
        targets = self._being_freed.pop(event.thread) if event.thread in self._being_freed else self._targets(event)
        for buffer in targets:
            self.release(buffer, event)
        return targets

    def add_alias(self, event: Event) -> None:
        if event.handle != event.address and (buffer := self._state.memory.live.find(event.address)):
            self._state.memory.add_alias(buffer, event.handle - (event.address - buffer.address))

    def export(self, event: Event) -> None:
        if buffer := self._state.memory.live.find(event.address):
            buffer.shared_outside = True

    def make_blocking_calls_finish(self, event: Event) -> None:
        self._state.memory.version += 1
        if not event.address:
            self._state.context(event.context).blocking_calls_finish = True
        elif buffer := self._state.memory.live.find(event.address):
            buffer.blocking_calls_finish = buffer.shared_outside = True  # RDMA libraries set this

    def add_user(self, buffer: Buffer, event: Event) -> None:
        """A thread other than the allocating one uses the buffer, in the buffer's own context."""
        state = self._state
        buffer.users = (*buffer.users, event.thread)
        if not buffer.id or len(buffer.users) > _MOST_USERS_NAMED + 1:
            return
        self.write(buffer)
        is_new_line = all(other.allocated.stack != buffer.allocated.stack for other in self._remarked)
        if is_new_line and len(self._remarked) < _MOST_HANDOVER_REMARKS and not state.is_library_cache(buffer):
            self._remarked.append(buffer)
        if buffer in self._remarked:
            text = (
                f"{buffer.describe()}, from {state.catalog.place(buffer.allocated.stack)}, was {self._handover(buffer)}"
            )
            state.ledger.remark(("handover", buffer.id), event.start, text)

    def end_process(self, time: int) -> None:
        """Its memory no longer counts beside that of the processes that run on."""
        for buffer in (*self._live(), *self._state.memory.live_blocks()):
            if buffer.id:
                self._write_row(buffer, time)

    def _live(self) -> list[Buffer]:
        return [*self._state.memory.live, *(array for array in self._state.memory.arrays.values() if not array.freed)]

    def _targets(self, event: Event) -> list[Buffer]:
        memory = self._state.memory
        if event.value == Origin.VIRTUAL:
            return memory.live.overlapping(event.address, event.address + event.size)
        buffer = memory.arrays.get(event.address) if event.value == Origin.ARRAY else memory.live.find(event.address)
        return [buffer] if buffer and not buffer.freed else []

    def release(self, buffer: Buffer, event: Event) -> None:
        if buffer.pool and not buffer.segment and not buffer.freed:
            for block in self._state.memory.live_blocks(buffer.address, buffer.end):
                self.release(block, event)
        if not buffer.freed and not buffer.segment and buffer.origin != Origin.ARRAY:
            # Registered memory is ordinary memory again, and an import may have been opened twice.
            self._state.memory.release(buffer, remember=bool(buffer.id) and buffer.origin != Origin.REGISTERED)
        buffer.freed = event
        self.write(buffer)

    def _handover(self, buffer: Buffer) -> str:
        thread = self._state.catalog.thread
        users = [thread(user).phrase for user in buffer.users]
        users[_MOST_USERS_NAMED:] = ["others"] if users[_MOST_USERS_NAMED:] else []
        return (
            f"allocated on {thread(buffer.allocated.thread).phrase} and used on {listed(users)}, in the same context: "
            "legal since CUDA 4.0"
        )

    def write(self, buffer: Buffer) -> None:
        """Its row is written with the next batch, so that a short life takes one row and not two."""
        if buffer.id:
            self.unwritten[buffer] = None

    def flush(self) -> None:
        for buffer in self.unwritten:
            self._write_row(buffer)
        self.unwritten.clear()

    def _write_row(self, buffer: Buffer, process_end: int | None = None) -> None:
        made, end = buffer.allocated, buffer.freed
        remarks = [self._handover(buffer)] if buffer.users else []
        remarks += [f"went with {buffer.context.label}"] if buffer.died_with_context else []
        remarks += ["still allocated when its process ended"] if process_end else []
        end_time = end.start if end else process_end
        self._state.ledger.rows["blocks" if buffer.segment else "allocations"].append(
            (
                *(buffer.id, made.process, buffer.context.id, made.thread, buffer.kind, buffer.origin),
                *(buffer.address, made.handle if buffer.segment else buffer.size, made.api, made.stack, made.end),
                *(end_time and max(end_time, made.end + 1), end.thread if end else 0, end.stack if end else 0),
                *("; ".join(remarks), buffer.pool, *((buffer.segment.id, buffer.size) if buffer.segment else ())),
            )
        )

    def _write_context(self, context: Context, event: Event) -> None:
        if not context.id:
            return
        self._listed_contexts.add(context)
        made, end = context.created or context.first_use or event, context.destroyed
        primary = bool(context.created and made.flags & Flag.PRIMARY)
        self._state.ledger.rows["contexts"].append(
            (
                *(context.id, made.process, context.number, context.device, primary, made.thread, made.stack),
                *(made.start, end.start if end else None, end.thread if end else 0),
            )
        )
