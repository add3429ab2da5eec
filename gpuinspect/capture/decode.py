"""Turns one process's records into rows of the trace."""

from __future__ import annotations

import os
import struct
import sys
import uuid
from collections.abc import Iterable
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.capture.cell_log import CellLog
from gpuinspect.capture.interning import Definitions
from gpuinspect.capture.spool import Batch
from gpuinspect.capture.symbols import frames
from gpuinspect.capture.symbols.symbolizer import UNKNOWN, Symbolizer
from gpuinspect.capture.tracebacks import parse_traceback
from gpuinspect.trace.catalog import LEFT_OUT, Frame, Process
from gpuinspect.trace.columns import Columns
from gpuinspect.trace.events import PYTHON_FRAME, Flag, Op, Origin, names_a_module
from gpuinspect.trace.findings import FAILED
from gpuinspect.trace.losses import describe_loss
from gpuinspect.trace.query.failures import ABORT, EXIT_CODE, THREAD_EXCEPTION, UNCAUGHT_EXCEPTION
from gpuinspect.trace.schema import from_columns

_UNRESOLVED = 2**32 - 1
_MOST_IDS = 1 << 24  # far more than the recorder gives out


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


class _IdMap:
    """From the recorder's ids, which count from 1, to the trace's. One that was never defined gives `missing`."""

    def __init__(self, missing: int = 0) -> None:
        self._missing, self._ids = missing, np.full(1024, missing, np.uint32)

    def __setitem__(self, local: int, trace_id: int) -> None:
        if local < _MOST_IDS:
            if local >= len(self._ids) - 1:  # the last place stays free, for all ids beyond
                self._ids = np.pad(self._ids, (0, local + 2), constant_values=self._missing)
            self._ids[local] = trace_id

    def __getitem__(self, local: NDArray[Any]) -> NDArray[np.uint32]:
        return np.asarray(self._ids[np.minimum(local, len(self._ids) - 1)])


class RecordedProcess:
    def __init__(self, definitions: Definitions, symbolizer: Symbolizer, cells: CellLog | None = None) -> None:
        self._cells = cells
        self._definitions = definitions
        self._symbolizer = symbolizer
        self.row = Process(definitions.id_of("processes", self)[0], 0, 0, None, [], 0, None, False)
        self.device_uuids: frozenset[str] = frozenset()  # replaced, since the thread that samples NVML reads it
        self._directory = "/"
        self._names = _IdMap()  # and kernels
        self._modules: list[tuple[int, int, int, str]] = []  # begin, end, load bias, path
        self._python_frames: dict[int, Frame] = {}
        self._stack_words: dict[int, bytes] = {}
        self._stacks = _IdMap(_UNRESOLVED)  # each twice: for a driver call, and for a runtime call
        self._thread_ids = _IdMap()
        self._threads: dict[int, tuple[int, int, int]] = {}  # id in the trace, number for display, start
        self._inherited_names: set[str] = set()
        self._has_events = self._has_main_thread = False

    def convert(self, batch: Batch) -> dict[str, pa.Table]:
        """The events, GPU times and ranges. Other rows go to the definitions."""
        values = zip(*(column.tolist() for column in batch.definitions.values()), strict=True)
        for row, payload in zip(values, batch.definition_payloads.to_pylist(), strict=True):
            self._define(dict(zip(batch.definitions, row, strict=True)), payload or b"")
        exits = batch.events["op"] == Op.PROCESS_EXIT
        if exits.any():
            self._exit(*(int(batch.events[column][exits][0]) for column in ("thread", "start", "value")))
        # An exit alone, as when CUPTI was not to be had, must not pass for a process that was checked.
        self._has_events |= not exits.all()
        tables = {}
        if len(batch.gpu_times["op"]):
            tables["gpu_times"] = self._table("gpu_times", batch.gpu_times)
        if len((ranges := batch.ranges)["name"]):
            names, threads = self._names[ranges["name"]], self._thread_ids[ranges["thread"]]
            tables["ranges"] = self._table("ranges", ranges, name=names, thread=threads)
        if len(exits) and self._has_events:
            tables["events"] = self._events(batch.events, batch.payloads)
        return tables

    def knows(self, stacks: Iterable[int], name: int) -> bool:
        """Whether the definitions of these ids of the recorder's have come. So the next three take its ids too."""
        return all(stack in self._stack_words for stack in stacks if stack) and bool(self.name_id(name) or not name)

    def name_id(self, name: int) -> int:
        return int(self._names[np.array(name)])

    def stack_id(self, stack: int, runtime_call: bool) -> int:
        return self._definitions.stack(self.frames_of(stack, runtime_call))

    def frames_of(self, stack: int, runtime_call: bool, time: int = sys.maxsize) -> list[Frame]:
        """`time` tells which run of a notebook's cell is meant: by default, the latest."""
        words = self._stack_words.get(stack, b"")
        found: list[Frame] = []
        for (word,) in struct.iter_unpack("<Q", words[: len(words) // 8 * 8]):
            if word == PYTHON_FRAME:
                found.append(LEFT_OUT)
            elif not word & PYTHON_FRAME:
                found += self._native_frames(word)
            elif (frame := self._python_frames.get(word ^ PYTHON_FRAME)) and not frames.is_tool(frame.file):
                found.append(frame)
        return frames.assign_owners(self._in_cells(found, time), runtime_call)

    def end(self, time: int, lost_records: int) -> None:
        self._update(end=time)
        if gap := self._symbolizer.gap:
            self._definitions.add_row("gaps", self.row.id, gap, False)
        if lost_records:
            self._definitions.add_row("gaps", self.row.id, describe_loss(lost_records), True)

    def _exit(self, thread: int, time: int, code_plus_one: int) -> None:
        self._update(exited=True)
        if 1 < code_plus_one <= 256:
            message = f"exited with code {code_plus_one - 1}"
            self._definitions.add_row("failures", self.row.id, self._thread(thread), time, 0, EXIT_CODE, message)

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
                start = record["start"]
                self._update(
                    pid=handle % 2**32, parent_pid=record["source"] % 2**32, rank=rank, command=command, start=start
                )
            case Op.DEFINE_THREAD:
                self._define_thread(record["thread"], handle % 2**32, _text(payload), record["start"])
            case Op.DEFINE_DEVICE:
                identity = f"GPU-{uuid.UUID(bytes=payload[:16].ljust(16, bytes(1)))}"
                self.device_uuids |= {identity}
                row = (handle % 2**32, identity, _text(payload[16:]), record["size"], record["value"] % 2**32)
                self._definitions.add_row("devices", self.row.id, *row)
            case Op.THREAD_STATE:
                self._set_state(record, *_text(payload).partition("\n")[::2])
            case Op.GAP:
                self._definitions.add_row("gaps", self.row.id, _text(payload), bool(record["flags"] & Flag.FATAL))

    def _set_state(self, record: dict[str, Any], state: str, detail: str) -> None:
        thread, time = self._thread(record["thread"]), record["start"]
        if state not in (UNCAUGHT_EXCEPTION, THREAD_EXCEPTION, ABORT):
            self._definitions.add_row("thread_states", thread, time, state, detail)
            if state != FAILED:
                return
        if record["stack"]:
            message, stack = detail, self._resolve_stack(2 * record["stack"], time)
        else:
            message, found = parse_traceback(detail, self._directory)
            stack = self._definitions.stack(self._in_cells(found, time))
        kind = THREAD_EXCEPTION if state == FAILED else state
        self._definitions.add_row("failures", self.row.id, thread, time, stack, kind, message)

    def _thread(self, local_id: int) -> int:
        return self._threads.get(local_id, (0,))[0]

    def _define_thread(self, local_id: int, tid: int, name: str, time: int) -> None:
        thread_id = self._definitions.id_of("threads", (self, local_id))[0]
        self._thread_ids[local_id] = thread_id
        # The main thread goes by its name, and the others count from 1.
        others = len(self._threads) - self._has_main_thread
        _, number, start = self._threads.setdefault(
            local_id, (thread_id, 0 if tid == self.row.pid else others + 1, time)
        )
        if tid == self.row.pid:
            self._has_main_thread = True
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

    def _in_cells(self, found: list[Frame], time: int) -> list[Frame]:
        return self._cells.place(found, self.row, time) if self._cells else found

    def _resolve_stack(self, key: int, time: int) -> int:
        return self._definitions.stack(self.frames_of(key // 2, bool(key % 2), time))

    def _stack_ids(
        self, local: NDArray[Any], runtime_calls: NDArray[np.bool_], times: NDArray[Any]
    ) -> NDArray[np.uint32]:
        """Resolved on first use: the recorder also defines stacks for calls that turn out not to matter."""
        keys = np.where(local < _MOST_IDS // 2, local, 0) * 2 + runtime_calls
        ids = self._stacks[keys]
        if not (is_new := ids == _UNRESOLVED).any():
            return ids
        new, firsts = np.unique(keys[is_new], return_index=True)
        for key, time in zip(new.tolist(), times[is_new][firsts].tolist(), strict=True):
            self._stacks[key] = self._resolve_stack(key, time)
        return self._stacks[keys]

    def _table(self, name: str, columns: Columns, /, **replaced: Any) -> pa.Table:
        replaced["process"] = np.full(len(columns["start"]), self.row.id, np.uint32)
        return from_columns(name, columns | replaced)

    def _events(self, events: Columns, payloads: pa.Array[Any]) -> pa.Table:
        ops, handles, runtime_calls = events["op"], events["handle"], events["flags"] & Flag.RUNTIME != 0
        is_named = (ops == Op.LAUNCH) | ((ops == Op.ALLOCATE) & (events["value"] == Origin.SYMBOL))
        return self._table(
            "events",
            events,
            thread=self._thread_ids[events["thread"]],
            api=self._names[events["api"]],
            stack=self._stack_ids(events["stack"], runtime_calls, events["start"]),
            node_stack=self._stack_ids(events["node_stack"], runtime_calls, events["start"]),
            handle=np.where(is_named, self._names[handles], handles),
            value=np.where(names_a_module(ops), self._names[events["value"]], events["value"]),
            payload=payloads,
        )
