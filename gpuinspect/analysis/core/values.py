"""Builds the values of `model.py` from the core's JSON. `json.cpp` writes their fields in the same order."""

from __future__ import annotations

from typing import Any

from gpuinspect.analysis.kernel_code.signatures import Signatures
from gpuinspect.analysis.model import (
    Access,
    Buffer,
    Context,
    EventRecord,
    Extent,
    Operand,
    Point,
    StaleArgument,
    Stream,
    StreamMode,
    Wait,
    Work,
)
from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.events import GRAPH_BRANCH, LEGACY_STREAM, PER_THREAD_STREAM, SHAPE, Event, Op, Origin, TensorRole
from gpuinspect.trace.schema import Direction, Kind


def stream_name(catalog: Catalog, handle: int, number: int) -> str:
    """`number` counts the created streams, or is the thread of a per-thread stream."""
    if handle == LEGACY_STREAM:
        return "default stream"
    if handle == PER_THREAD_STREAM:
        return f"per-thread stream of {catalog.thread(number).phrase}"
    if handle & GRAPH_BRANCH:
        return f"graph {handle >> 32 & 0xFFFFFFF}, branch {(handle & 0xFFFFFFFF) + 1}"
    return f"stream {number}"


def words_of(event: Event) -> tuple[int, ...]:
    """What queries about an event need of it."""
    e, shape = event, SHAPE.unpack(event.payload) if len(event.payload) == SHAPE.size else ()
    return e.op, e.flags, e.thread, e.context, e.stream, e.address, e.source, e.size, e.value, *shape


class Values:
    def __init__(self, process: int, catalog: Catalog, signatures: Signatures) -> None:
        self._process, self._catalog, self._signatures = process, catalog, signatures
        self.contexts: dict[int, Context] = {}  # by number; the core sends each again when it changes

    def build(self, value: dict[str, list[Any]]) -> object:
        [(kind, fields)] = value.items()
        match kind:
            case "Event":
                return tuple.__new__(Event, (self._process, *fields[:-1], bytes.fromhex(fields[-1])))
            case "Extent":
                return Extent(*fields)
            case "Buffer":
                return self._buffer(*fields)
            case "Point":
                return Point(fields[0], fields[1], dict(fields[2]))
            case "Stream":
                stream_id, handle, number, context, mode, created, destroyed = fields
                name = stream_name(self._catalog, handle, number)
                return Stream(stream_id, name, self.contexts[context], StreamMode(mode), created, destroyed)
            case "Operand":
                is_destination, extent, declared, actual, buffer, is_live, memory = fields
                role = "destination" if is_destination else "source"
                return Operand(role, extent, declared, actual, buffer, buffer if is_live else None, Kind(memory))
            case "Work":
                return self._work(*fields)
            case "Access":
                return fields[0].accesses[fields[1]]
            case "Wait":
                return Wait(fields[0], dict(fields[1]), *fields[2:])
        return {"Context": Context, "EventRecord": EventRecord, "StaleArgument": StaleArgument}[kind](*fields)

    def _buffer(self, serial: int, buffer_id: int, origin: int, kind: int, context: int, *fields: Any) -> Buffer:
        address, size, allocated, freed, pool, users, work_before, last_use, last_transfer, written, *more = fields
        copied_end, *label = more
        name = self._catalog.names.get(allocated.handle, "") if origin == Origin.SYMBOL else ""
        identity = serial, buffer_id, name, Origin(origin), Kind(kind), self.contexts[context], address, size
        history = allocated, freed, pool, tuple(users), work_before, last_use, last_transfer
        role, module, tensor = TensorRole(label[0]), *(self._catalog.names.get(name_id, "") for name_id in label[1:])
        return Buffer(*identity, *history, written and (written[0], written[1]), copied_end, role, module, tensor)

    def _work(self, work_id: int, step: int, event: Event, stream: Stream, point: Point, *fields: Any) -> Work:
        accesses, operands, stale_arguments, direction, is_observed = fields
        signature = self._signatures[event.handle] if event.op == Op.LAUNCH else None
        pointers = tuple(operands), tuple(stale_arguments)
        work = Work(work_id, step, event, stream, point, signature, *pointers, Direction(direction), is_observed)
        for buffer, extent, writes, index, given_as, atomic in accesses:
            parameters = (signature.parameter(index), signature.parameter(given_as)) if signature else (None, None)
            work.accesses.append(Access(work, buffer, extent, writes, *parameters, atomic))
        return work
