"""A real recording as the records that the recorder wrote for it, and spool files made of those."""

import struct

import numpy as np

from gpuinspect.trace.events import INSTANT_OPS, PYTHON_FRAME, Flag, Op, Origin

RECORD = np.dtype(
    [("stamp", "<u8"), ("op", "u1"), ("unused", "u1"), ("flags", "<u2")]
    + [(name, "<u4") for name in ("thread", "context", "stack", "api")]
    + [("result", "<i4"), ("correlation", "<u4"), ("payload_size", "<u4"), ("start", "<i8"), ("end", "<i8")]
    + [(name, "<u8") for name in ("stream", "address", "source", "size", "handle", "value")]
    + [("node_stack", "<u4"), ("reserved", "<u4", 5)]
)
HEADER_BYTES = 4096
_PAYLOAD_OFFSET = 16
_PAYLOAD_PER_SLOT = RECORD.itemsize - _PAYLOAD_OFFSET
_SPANS_PER_RECORD = 112
_FIRST_KERNEL = 100_000  # the recorder numbers names and kernels together
_UNANNOUNCED = {*INSTANT_OPS, Op.BLOCK_ALLOCATE, Op.BLOCK_FREE, Op.THREAD_EXIT, Op.PROCESS_EXIT, Op.HOST_FUNCTION_RUN}


def record(payload=b"", **fields):
    head = np.zeros(1, RECORD)
    for name, value in {**fields, "payload_size": len(payload)}.items():
        if name in RECORD.names:
            head[name] = value
    parts = (payload[at : at + _PAYLOAD_PER_SLOT] for at in range(0, len(payload), _PAYLOAD_PER_SLOT))
    return head.tobytes() + b"".join((bytes(_PAYLOAD_OFFSET) + part).ljust(RECORD.itemsize, b"\0") for part in parts)


def definitions(recording, process=1):
    """Every frame becomes a Python frame, since the modules that it was in are not here."""
    catalog, frames = recording.catalog, {}
    own = catalog.processes[process]
    yield record("\0".join(["/", *own.command]).encode(), op=Op.DEFINE_PROCESS, handle=own.pid)
    for thread in catalog.threads.values():
        if thread.process == process:
            yield record(thread.name.encode(), op=Op.DEFINE_THREAD, thread=thread.id, handle=thread.tid)
    for number, text in catalog.names.items():
        yield record(text.encode(), op=Op.DEFINE_NAME, handle=number)
    for number, kernel in catalog.kernels.items():
        lines = map("{} {}".format, kernel.parameter_sizes, kernel.parameter_types)
        yield record("\n".join([kernel.name, *lines]).encode(), op=Op.DEFINE_KERNEL, handle=_FIRST_KERNEL + number)
    for number, stack in catalog.stacks.items():
        for frame in stack:
            if frame not in frames:
                frames[frame] = len(frames) + 1
                text = f"{frame.function}\0{frame.file or frame.module}".encode()
                yield record(text, op=Op.DEFINE_PYTHON_FRAME, handle=frames[frame], value=frame.line or 0)
        words = b"".join(struct.pack("<Q", PYTHON_FRAME | frames[frame]) for frame in stack)
        yield record(words, op=Op.DEFINE_STACK, handle=number)


def activity(events, gpu_times, ranges):
    """With the entry records that the collector leaves out of a trace."""
    entered = set()
    for event in events.to_pylist():
        event["handle"] += _FIRST_KERNEL * (event["op"] == Op.LAUNCH)
        is_symbol = event["op"] == Op.ALLOCATE and event["value"] == Origin.SYMBOL
        if event["flags"] & Flag.ENTRY:
            entered.add(event["thread"])
        elif event["thread"] in entered and event["op"] not in INSTANT_OPS:
            entered.remove(event["thread"])
        elif event["op"] not in _UNANNOUNCED and not is_symbol and not event["flags"] & Flag.NODE:
            yield record(**{**event, "payload": b"", "result": 0, "flags": event["flags"] | Flag.ENTRY})
        yield record(**event)
    spans = [
        struct.pack("<qqII", *row.values())
        for row in gpu_times.select(["start", "end", "correlation", "op"]).to_pylist()
    ]
    for first in range(0, len(spans), _SPANS_PER_RECORD):
        yield record(b"".join(spans[first : first + _SPANS_PER_RECORD]), op=Op.GPU_TIME)
    for row in ranges.to_pylist():
        yield record(op=Op.RANGE, api=row["name"], value=row["depth"], **row)


def write_spool(path, records):
    """As a process that has ended leaves it."""
    slots = np.frombuffer(b"".join(records), RECORD).copy()
    slots["stamp"] = np.arange(1, len(slots) + 1)
    capacity = 1 << len(slots).bit_length()
    header = struct.pack("<8sQ48xQ", b"GPUSPL01", capacity, len(slots)).ljust(HEADER_BYTES, b"\0")
    path.write_bytes((header + slots.tobytes()).ljust(HEADER_BYTES + capacity * RECORD.itemsize, b"\0"))
    return path
