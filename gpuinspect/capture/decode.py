"""Turns one process's records into rows of the trace."""

from __future__ import annotations

import os
import struct
import uuid
from collections.abc import Callable
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.capture.interning import Definitions
from gpuinspect.capture.spool import Batch
from gpuinspect.capture.symbols import frames
from gpuinspect.capture.symbols.symbolizer import UNKNOWN, Symbolizer
from gpuinspect.trace.catalog import Frame, Process
from gpuinspect.trace.events import FIRST_EVENT, INSTANT_OPS, PYTHON_FRAME, Flag, Op, Origin
from gpuinspect.trace.schema import TABLES

_GPU_SPAN = np.dtype([("start", "<i8"), ("end", "<i8"), ("correlation", "<u4"), ("op", "<u4")])
# For these, what other threads do between entry and return matters.
_WAITING_OPS = [Op.SYNC_STREAM, Op.SYNC_EVENT, Op.SYNC_CONTEXT, Op.FREE, Op.HOST_FUNCTION]
_INSTANT_OPS = list(INSTANT_OPS)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _translate(ids: NDArray[Any], translate: Callable[[int], int]) -> NDArray[Any]:
    distinct, places = np.unique(ids, return_inverse=True)
    translated: NDArray[Any] = np.array([translate(value) for value in distinct.tolist()], ids.dtype)[places]
    return translated


def _needless_entries(records: NDArray[Any]) -> NDArray[np.bool_]:
    """Entry records that say nothing once their call has returned."""
    calls = np.flatnonzero(~np.isin(records["op"], _INSTANT_OPS))
    by_thread = calls[np.argsort(records["thread"][calls], kind="stable")]
    first, second = by_thread[:-1], by_thread[1:]
    entries = records["flags"] & Flag.ENTRY != 0
    returned = entries[first] & ~entries[second] & (records["thread"][first] == records["thread"][second])
    overlapped = np.isin(records["op"][first], _WAITING_OPS) & (second != first + 1)
    needless = np.zeros(len(records), np.bool_)
    needless[first[returned & ~overlapped]] = True
    return needless


class RecordedProcess:
    def __init__(self, definitions: Definitions, symbolizer: Symbolizer, clock_origin: int) -> None:
        self._definitions = definitions
        self._symbolizer = symbolizer
        self._clock_origin = clock_origin
        self.row = Process(definitions.id_of("processes", self)[0], 0, 0, None, [], 0, None, False)
        self.device_uuids: set[str] = set()
        self._directory = "/"
        self._names: dict[int, int] = {}  # names and kernels, from the recorder's ids to the trace's
        self._modules: list[tuple[int, int, int, str]] = []  # begin, end, load bias, path
        self._python_frames: dict[int, Frame] = {}
        self._stack_words: dict[int, bytes] = {}
        self._stacks: dict[int, int] = {}
        self._threads: dict[int, tuple[int, int, int]] = {}  # id in the trace, number for display, start
        self._inherited_names: set[str] = set()
        self._has_events = False

    def convert(self, batch: Batch) -> dict[str, pa.Table]:
        """The events and GPU times. Other rows go to the definitions."""
        spans = []
        for index in np.flatnonzero(batch.records["op"] < FIRST_EVENT).tolist():
            record, payload = batch.records[index], batch.payloads[index].as_py()
            if record["op"] == Op.GPU_TIME:
                spans.append(np.frombuffer(payload, _GPU_SPAN, len(payload) // _GPU_SPAN.itemsize))
            else:
                self._define(dict(zip(batch.records.dtype.names or (), record.tolist(), strict=True)), payload)
        is_event = np.flatnonzero(batch.records["op"] >= FIRST_EVENT)
        kept = is_event[~_needless_entries(batch.records[is_event])]
        exits = batch.records["op"][kept] == Op.PROCESS_EXIT
        if exits.any():
            self._update(exited=True)
        # An exit alone, as when CUPTI was not to be had, must not pass for a process that was checked.
        self._has_events |= not exits.all()
        kept = kept if self._has_events else kept[:0]
        return {
            "gpu_times": self._gpu_times(np.concatenate(spans) if spans else np.empty(0, _GPU_SPAN)),
            "events": self._events(batch.records[kept], batch.payloads.take(kept)),
        }

    def end(self, time: int, lost_records: int) -> None:
        self._update(end=time)
        if lost_records:
            self._definitions.add_row(
                "gaps",
                self.row.id,
                f"{lost_records:,} records were lost because the spool was full or its disk was; races and "
                "lifetimes were not checked after the first loss",
                True,
            )

    def _update(self, **changes: Any) -> None:
        self.row = replace(self.row, **changes)
        self._definitions.add_row("processes", *astuple(self.row))

    def _define(self, record: dict[str, Any], payload: bytes) -> None:
        handle = record["handle"]
        match record["op"]:
            case Op.DEFINE_NAME:
                self._names[handle] = self._definitions.name(_text(payload))
            case Op.DEFINE_KERNEL:
                self._names[handle] = self._definitions.kernel(_text(payload))
            case Op.DEFINE_STACK:
                self._stack_words[handle] = payload
            case Op.DEFINE_KERNEL_STACK:
                kernel, _, cubin = _text(payload).partition("\0")
                found = frames.kernel_frames(cubin, kernel, record["address"], self._directory)
                self._stacks[2 * handle] = self._definitions.stack(found)
            case Op.DEFINE_MODULE:
                path = os.path.join(self._directory, os.fsdecode(payload.replace(b"\0", b"")))
                self._modules.append((record["address"], record["address"] + record["size"], record["source"], path))
            case Op.DEFINE_PYTHON_FRAME:
                function, _, file = _text(payload).partition("\0")
                file = file if file.startswith("<") else os.path.normpath(os.path.join(self._directory, file))
                self._python_frames[handle] = Frame(function, file, record["value"] % 2**32 or None, "", 0, "")
            case Op.DEFINE_PROCESS:
                self._directory, *command = _text(payload).removesuffix("\0").split("\0")
                self._inherited_names = {os.path.basename(word)[:15] for word in command[:2]}
                rank = record["value"] - 1 if 0 < record["value"] < 2**31 else None
                start = self._time(record["start"])
                self._update(
                    pid=handle % 2**32, parent_pid=record["source"] % 2**32, rank=rank, command=command, start=start
                )
            case Op.DEFINE_THREAD:
                self._define_thread(record["thread"], handle % 2**32, _text(payload), self._time(record["start"]))
            case Op.DEFINE_DEVICE:
                identity = f"GPU-{uuid.UUID(bytes=payload[:16].ljust(16, bytes(1)))}"
                self.device_uuids.add(identity)
                row = (handle % 2**32, identity, _text(payload[16:]), record["size"], record["value"] % 2**32)
                self._definitions.add_row("devices", self.row.id, *row)
            case Op.RANGE:
                times = self._time(record["start"]), self._time(record["end"])
                name, depth = self._names.get(record["api"], 0), min(record["value"], 255)
                self._definitions.add_row("ranges", self.row.id, self._thread(record["thread"]), name, depth, *times)
            case Op.THREAD_STATE:
                state, _, detail = _text(payload).partition("\n")
                time = self._time(record["start"])
                self._definitions.add_row("thread_states", self._thread(record["thread"]), time, state, detail)
            case Op.GAP:
                self._definitions.add_row("gaps", self.row.id, _text(payload), bool(record["flags"] & Flag.FATAL))

    def _thread(self, local_id: int) -> int:
        return self._threads.get(local_id, (0,))[0]

    def _time(self, clock: int) -> int:
        return max(0, clock - self._clock_origin)

    def _define_thread(self, local_id: int, tid: int, name: str, time: int) -> None:
        thread_id = self._definitions.id_of("threads", (self, local_id))[0]
        # The main thread goes by its name, and the others count from 1.
        others = sum(1 for _, number, _ in self._threads.values() if number)
        _, number, start = self._threads.setdefault(
            local_id, (thread_id, 0 if tid == self.row.pid else others + 1, time)
        )
        if tid == self.row.pid:
            self._inherited_names.add(name)
            name = "main"
        elif name in self._inherited_names or not name:
            name = f"thread {number}"
        self._definitions.add_row("threads", thread_id, self.row.id, tid, name, start)

    def _native_frames(self, address: int) -> list[Frame]:
        for begin, end, bias, path in reversed(self._modules):
            if not begin <= address < end:
                continue
            if frames.is_tool(path):
                return []
            offset = (address - bias) % 2**64
            symbols = self._symbolizer.resolve(path, offset) if frames.is_worth_resolving(path) else [UNKNOWN]
            module = _text(os.fsencode(os.path.normpath(path)))
            return [
                Frame(name, file and os.path.normpath(file), line, module, offset, "") for name, file, line in symbols
            ]
        return [Frame("", "", None, "", address, "")]

    def _stack(self, key: int) -> int:
        """Resolved on first use: the recorder also defines stacks for calls that turn out not to matter."""
        if key not in self._stacks:
            local_id, runtime_call = divmod(key, 2)
            words = self._stack_words.get(local_id, b"")
            found: list[Frame] = []
            for (word,) in struct.iter_unpack("<Q", words[: len(words) // 8 * 8]):
                if not word & PYTHON_FRAME:
                    found += self._native_frames(word)
                elif (frame := self._python_frames.get(word ^ PYTHON_FRAME)) and not frames.is_tool(frame.file):
                    found.append(frame)
            self._stacks[key] = self._definitions.stack(frames.assign_owners(found, bool(runtime_call)))
        return self._stacks[key]

    def _table(self, name: str, records: NDArray[Any], **replaced: Any) -> pa.Table:
        schema = TABLES[name].schema
        replaced["process"] = np.full(len(records), self.row.id, np.uint32)
        for column in ("start", "end"):
            replaced[column] = records[column].clip(self._clock_origin, 2**62) - self._clock_origin
        columns = [replaced[column] if column in replaced else records[column] for column in schema.names]
        return pa.table(columns, schema=schema)

    def _gpu_times(self, spans: NDArray[Any]) -> pa.Table:
        return self._table("gpu_times", spans, op=spans["op"].astype(np.uint8))

    def _events(self, records: NDArray[Any], payloads: pa.Array[Any]) -> pa.Table:
        ops = records["op"]
        handles = records["handle"].copy()
        named = (ops == Op.LAUNCH) | ((ops == Op.ALLOCATE) & (records["value"] == Origin.SYMBOL))
        handles[named] = _translate(handles[named], lambda local: self._names.get(local, 0))
        stacks = {
            column: _translate(
                records[column].astype(np.uint64) * 2 + (records["flags"] & Flag.RUNTIME != 0), self._stack
            )
            for column in ("stack", "node_stack")
        }
        return self._table(
            "events",
            records,
            seq=records["stamp"],
            thread=_translate(records["thread"], self._thread),
            api=_translate(records["api"], lambda local: self._names.get(local, 0)),
            handle=handles,
            payload=payloads,
            **{column: ids.astype(np.uint32) for column, ids in stacks.items()},
        )
