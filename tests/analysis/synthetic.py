"""Made-up programs, written as the events that the recorder would give for them.

Each call gets a line of its own in `main.cu`, unless `line` names one. Keyword arguments are fields of the event.
"""

from collections import defaultdict
from unittest import mock

import pyarrow as pa

from gpuinspect.analysis.offline import analyze
from gpuinspect.analysis.rule import Rule
from gpuinspect.capture.symbols.frames import assign_owners
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.events import (
    ACCESSED_EXTENT,
    ARGUMENT,
    DIMENSIONS,
    EVIDENCE_BYTES,
    LEGACY_STREAM,
    POSITION,
    Flag,
    Op,
    Origin,
    Side,
)
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import TABLES

PAGEABLE = 0x5500_0000_0000  # ordinary host memory
MILLISECOND = 1_000_000
_SIDES = {Origin.PINNED: Side.PINNED, Origin.MANAGED: Side.MANAGED}
_LOAD = bytes.fromhex("8b07").ljust(16, b"\x90")


def _blank(kind):
    if pa.types.is_integer(kind):
        return 0
    return [] if pa.types.is_list(kind) else {pa.string(): "", pa.binary(): b"", pa.bool_(): False}[kind]


_BLANK_ROWS = {name: {field.name: _blank(field.type) for field in spec.schema} for name, spec in TABLES.items()}


class Program:
    def __init__(self, reaches_pageable_memory=False):
        self.rows = defaultdict(list)
        self.time = 0
        self.line = 0  # of the latest call
        self.process = 1
        self._next_line = 1000
        self._next_address = 0x7F00_0000_0000
        self._sides = {}
        self._known = {}
        self.create_context(1, flags=Flag.PRIMARY | Flag.ON_HOST * reaches_pageable_memory)

    def _define(self, table, key, id_column="id", **values):
        if (table, key) not in self._known:
            self._known[table, key] = len(self.rows[table]) + 1
            self.rows[table].append({**_BLANK_ROWS[table], id_column: self._known[table, key], **values})
        return self._known[table, key]

    def stack(self, *frames):
        """Innermost first. Each is the path of a native module, which has no lines, or of a Python file and a line."""
        found = [
            Frame("", "", None, frame, 16, "") if isinstance(frame, str) else Frame("f", *frame, "", 0, "")
            for frame in frames
        ]
        stack = len(self.rows["frames"]) + 1
        self.rows["frames"] += [{"stack": stack, **vars(frame)} for frame in assign_owners(found, False)]
        return stack

    def call(self, op, api="cudaCall", line=None, thread=1, runtime=True, **fields):
        self.time += 1000
        self._next_line += 1
        self.line = line or self._next_line
        pid = 100 * self.process
        process = self._define("processes", pid, pid=pid, command=["main"], rank=None, end=None, start=self.time)
        name = "main" if thread == 1 else f"thread {thread}"
        seq = len(self.rows["events"]) + 1
        event = {
            "process": process,
            "seq": seq,
            "correlation": seq,
            "op": op,
            "thread": self._define("threads", (pid, thread), process=process, tid=pid + thread - 1, name=name),
            "context": 1,
            "stack": self._define(
                "frames", self.line, "stack", function="main", file="main.cu", line=self.line, module="a", owner="user"
            ),
            "api": self._define("names", api, text=api) if api else 0,
            "start": self.time,
            "end": self.time + 500,
        }
        self.rows["events"].append({**_BLANK_ROWS["events"], **event, **fields})
        self.rows["events"][-1]["flags"] |= Flag.RUNTIME * runtime
        return seq

    def create_context(self, number, device=0, flags=Flag.PRIMARY):
        self.call(Op.CONTEXT_CREATE, "cudaSetDevice", context=number, value=device, flags=flags)

    def create_stream(self, handle, non_blocking=False, **fields):
        self.call(Op.STREAM_CREATE, "cudaStreamCreate", stream=handle, flags=Flag.NON_BLOCKING * non_blocking, **fields)
        return handle

    def allocate(self, size=1024, origin=Origin.DEVICE, address=None, **fields):
        self._next_address += 1 << 32
        address = address or self._next_address
        self._sides[address >> 32] = _SIDES.get(origin, Side.DEVICE)
        self.call(Op.ALLOCATE, "cudaMalloc", address=address, size=size, value=origin, source=PAGEABLE, **fields)
        return address

    def free(self, address, **fields):
        self.call(Op.FREE, "cudaFree", address=address, **fields)

    def free_async(self, address, stream):
        self.free(address, value=Origin.STREAM_ORDERED, flags=Flag.ASYNC, stream=stream)

    def copy(self, destination, source, size=1024, stream=None, **fields):
        """Asynchronous if a stream is given."""
        actual = [self._sides.get(address >> 32, Side.HOST) for address in (destination, source)]
        fields = {"flags": Flag.ASYNC if stream else 0, "value": actual[0] << 16 | actual[1] << 24, **fields}
        api = "cudaMemcpyAsync" if stream else "cudaMemcpy"
        self.call(Op.COPY, api, address=destination, source=source, size=size, stream=stream or LEGACY_STREAM, **fields)

    def launch(self, name, *pointers, stream=LEGACY_STREAM, declared="float*", width=8, **fields):
        """256 threads, so the launch looks sized for a buffer of the default size."""
        count = len(pointers)
        kernel = self._define(
            "kernels", (name, count), name=name, parameter_sizes=[width] * count, parameter_types=[declared] * count
        )
        payload = DIMENSIONS.pack(1, 1, 1, 256, 1, 1, 0) + b"".join(map(ARGUMENT.pack, pointers, range(count)))
        return self.call(Op.LAUNCH, "cudaLaunchKernel", stream=stream, handle=kernel, payload=payload, **fields)

    def observed_launch(self, name, *pointers, reads=(), writes=(), atomics=(), odd=(), flags=0, fault=0, **fields):
        """A launch of a deep run. Extents are (begin, width) or (begin, width, pitch, rows); `odd` holds (kind,
        address) of 4-byte writes. Returns the launch's line."""
        number = self.launch(name, *pointers, value=len(self.rows["events"]) + 1, **fields)
        line = self.line
        for kind, address in odd:
            access = {"value": kind, "address": address, "size": 4, "payload": POSITION.pack(3, 0, 0, 7, 0, 0)}
            self.call(Op.KERNEL_ACCESS, "", handle=number, flags=Flag.WRITE, **access)
        payload = b"".join(
            ACCESSED_EXTENT.pack(*(*extent, 0, 1)[:4], mode, True)
            for mode, extents in enumerate((reads, writes, atomics))
            for extent in extents
        )
        self.call(Op.FOOTPRINT, "", handle=number, flags=flags, value=fault, payload=payload)
        return line

    def report_gpu_time(self, launch):
        row = {"process": self.process, "correlation": launch, "op": Op.LAUNCH, "start": self.time, "end": self.time}
        self.rows["gpu_times"].append({**_BLANK_ROWS["gpu_times"], **row})

    def synchronize(self, context=1, **fields):
        self.call(Op.SYNC_CONTEXT, "cudaDeviceSynchronize", context=context, handle=context, **fields)

    def touch(self, address, write=False, code=_LOAD, seen=None, **fields):
        """A host access that the guard trapped. With `seen`, the bytes held zeros at the launch."""
        payload = code.ljust(len(_LOAD), b"\x90") + bytes(EVIDENCE_BYTES) + (seen or b"").ljust(EVIDENCE_BYTES, b"\0")
        flags = Flag.WRITE * write | Flag.HAS_BASELINE * (seen is not None)
        self.call(Op.HOST_ACCESS, "", address=address, flags=flags, payload=payload, **fields)

    def exit(self, code=None):
        self.call(Op.PROCESS_EXIT, "", value=0 if code is None else code + 1)
        self.rows["processes"][self.process - 1].update(end=self.time, exited=True)

    def take_tables(self, sent):
        """The rows after those that `sent` counts, which it then counts too."""
        tables = {
            name: pa.Table.from_pylist(self.rows[name][sent.get(name, 0) :], spec.schema)
            for name, spec in TABLES.items()
            if not spec.derived
        }
        sent.update({name: len(self.rows[name]) for name in tables})
        return tables

    def recorded(self, **ending):
        chunks = {name: [table] for name, table in self.take_tables({}).items()}
        return Recording(Manifest(["main"]), chunks, Ending(duration=self.time + 1000, **ending))

    def analyzed(self, **ending):
        recording = analyze(self.recorded(**ending))
        assert failures(recording) == []
        return recording


def with_rules(*rules):
    """A context in which the analysis has just these."""
    return mock.patch("gpuinspect.analysis.incidents.RULES", rules)


def ask_at_failures(program, look):
    """What `look` makes of the state at each failed call."""
    answers = []

    class Probe(Rule):
        name = "probe"

        def explain_failure(self, event):
            answers.append(look(self.state))

    with with_rules(Probe):
        program.analyzed()
    return answers


def failures(recording):
    """The analysis survives its own exceptions, which a test must not."""
    return [gap for gap in recording.interruptions if " failed with " in gap]


def lines(recording, finding):
    return [recording.catalog.location(place.stack).line for place in finding.places]


def verdicts(recording):
    """Each finding's severity, rule and line."""
    return [(finding.severity, finding.rule, lines(recording, finding)[0]) for finding in recording.findings]
