"""torch.profiler (Kineto) traces, old and new, and gpuinspect's own exports, which follow the same layout."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from gpuinspect.importers.draft import MALFORMED, NEVER, UNKNOWN, Draft, byte_count, clean, integer, span, whole
from gpuinspect.importers.failures import OUT_OF_MEMORY
from gpuinspect.importers.formats import Unreadable
from gpuinspect.importers.torch.json_events import ChromeTrace
from gpuinspect.importers.torch.profile_memory import MemoryEvent, replay_memory
from gpuinspect.importers.torch.profile_stacks import PythonStacks
from gpuinspect.trace.events import Op
from gpuinspect.trace.schema import Kind

SOURCE, EXPORT_SOURCE = "torch.profiler trace", "gpuinspect export"
SCHEMA_VERSION = 1
_CUDA = 1  # as a "Device Type"
_ROUTE = re.compile(r"\b([HDAP])to([HDAP])\b|Copy(H)ostTo(D)evice|Copy(D)eviceTo([HD])")
_ENDS = re.compile(r"\((\w+)[\w ]* -> (\w+)")
_KINDS = {kind.label: kind for kind in Kind} | {"array": Kind.DEVICE}
_TRAILING_NUMBER = re.compile(r"\d{1,18}$")
_THREAD_NAME = re.compile(r"thread -?\d+ \((.*)\)", re.DOTALL)
Event = dict[str, Any]


def _nanoseconds(microseconds: Any) -> int:
    """A float of microseconds since 1970 would lose digits if it were simply multiplied."""
    if type(microseconds) is int:
        return microseconds * 1000
    units, fraction = divmod(float(microseconds), 1)
    return int(units) * 1000 + round(fraction * 1000)


def _span(event: Event) -> tuple[int, int]:
    start = _nanoseconds(event["ts"])
    return span(start, start + max(0, _nanoseconds(event.get("dur", 0))))


def _number(value: Any) -> int:
    """Older files have "5555" and "stream 7", and a thread's handle can be negative."""
    if isinstance(value, str):
        digits = _TRAILING_NUMBER.search(value[-32:].rstrip())
        return int(digits[0]) if digits else zlib.crc32(clean(value).encode()) >> 1
    return whole(abs(value), 2**64) % 2**63


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._first_call, self._first_work = len(draft.calls), len(draft.work)
        self._stacks = PythonStacks(draft)
        self._memory: list[MemoryEvent] = []
        self._threads: dict[tuple[Any, Any], int] = {}
        self._process_of: dict[int, int] = {}  # by thread
        self._labels: dict[tuple[str, Any, Any], str] = {}
        self._lanes: set[tuple[Any, Any, int, int]] = set()  # pid and tid, with process and stream
        self._seen: Counter[str] = Counter()
        self._readers: dict[str, tuple[str, Callable[[Event], None]]] = {
            category: (what, read)
            for what, read, categories in (
                ("kernel", self._kernel, "kernel"),
                ("copy", self._copy, "gpu_memcpy memcpy"),
                ("memset", self._memset, "gpu_memset memset"),
                ("call", self._call, "cuda_runtime cuda_driver runtime"),
                ("range", self._range, "user_annotation"),
                ("operator", self._operator, "cpu_op operator"),
                ("Python call", self._python_call, "python_function"),
            )
            for category in categories.split()
        }

    def read(self, event: Any) -> None:
        what = "trace"
        try:
            phase = event.get("ph")
            if reader := self._readers.get(str(event.get("cat")).lower()):
                what = reader[0]
                if phase == "X":
                    reader[1](event)
                    self._seen[what] += 1
                elif phase not in ("s", "t", "f", "i", "M"):
                    raise ValueError("not a complete event")
            elif phase is None and event:
                raise ValueError("not an event")
            elif phase in ("i", "I") and event.get("name") in ("[memory]", "[OutOfMemory]"):
                what = "memory"
                self._memory_event(event)
            elif phase == "M" and event.get("name") in ("process_name", "thread_name"):
                tid = str(event.get("tid")) if event["name"] == "thread_name" else ""
                key, label = (event["name"], str(event["pid"]), tid), clean(event["args"]["name"]).strip()
                if key not in self._labels or "(python" not in label:  # a thread is also listed by its first name
                    self._labels[key] = label
            elif event.get("pid") in ("CPU functions", "CUDA functions"):
                raise Unreadable("is from the legacy autograd profiler, which saw no kernels; use torch.profiler")
        except MALFORMED:
            self._draft.malformed[what] += 1

    def _thread(self, event: Event) -> int:
        key = event["pid"], event["tid"]
        if key not in self._threads:
            tid = _number(key[1])
            process = self._draft.process(_number(key[0]) % 2**32)
            self._threads[key] = self._draft.thread(process, tid)
            self._process_of[self._threads[key]] = process
        return self._threads[key]

    def _work(self, event: Event, op: Op, kernel: int = 0, copy: tuple[int, int, int] = (0, 0, 0)) -> None:
        draft, args = self._draft, event.get("args") or {}
        start, end = _span(event)
        if args.get("timed") is False:
            end = NEVER
        elif start == end == 0:  # what CUPTI reports when it could not measure
            start = end = NEVER
        size = 0 if op == Op.LAUNCH else byte_count(args.get("bytes", 0))
        if op == Op.COPY and "bytes" not in args:
            draft.doubts["{} copies have no size in the file, so the bytes transferred are too low"] += 1
        device = whole(_number(args.get("device", event["pid"])), 2**31)
        context = next((_number(args[key]) for key in ("context", "inContext") if key in args), UNKNOWN)
        stream = _number(args.get("stream", event["tid"]))
        correlation = whole(args.get("correlation", 0))
        process = draft.process(args["process"]) if "process" in args else 0
        draft.work.add(process, device, context, stream, correlation, op, kernel, size, *copy, start, end)
        if process:
            self._lanes.add((event["pid"], event["tid"], process, stream))

    def _kernel(self, event: Event) -> None:
        self._work(event, Op.LAUNCH, self._draft.kernel(event["name"]))

    def _memset(self, event: Event) -> None:
        self._work(event, Op.MEMSET)

    def _copy(self, event: Event) -> None:
        name = event["name"][:200]
        route, ends = _ROUTE.search(name), _ENDS.search(name)
        kinds = [_KINDS.get(word.lower()) for word in ends.groups()] if ends else [None, None]
        letters = "to".join(filter(None, route.groups())) if route else ""
        self._work(event, Op.COPY, copy=self._draft.describe_copy(letters, kinds[0], kinds[1]))

    def _call(self, event: Event) -> None:
        correlation = whole((event.get("args") or {}).get("correlation", 0))
        self._draft.calls.add(self._thread(event), correlation, self._draft.name(event["name"]), 0, 0, *_span(event))

    def _range(self, event: Event) -> None:
        self._draft.ranges.add(self._thread(event), self._draft.name(event["name"]), *_span(event))

    def _operator(self, event: Event) -> None:
        thread = self._thread(event)
        if event["name"].startswith("ProfilerStep#"):
            self._range(event)
        if text := (event.get("args") or {}).get("Call stack"):
            self._stacks.add_operator(thread, *_span(event), clean(text))

    def _python_call(self, event: Event) -> None:
        self._stacks.add_function(self._thread(event), *_span(event), event["name"])

    def _memory_event(self, event: Event) -> None:
        args = event["args"]
        self._seen["memory"] += 1
        if integer(args["Device Type"]) != _CUDA:
            return
        failed, thread = event["name"] == "[OutOfMemory]", self._thread(event)
        change = whole(args["Bytes"]) if failed else integer(args["Bytes"])
        if not failed:
            byte_count(abs(change))
        totals = (byte_count(args[key]) if key in args else UNKNOWN for key in ("Total Allocated", "Total Reserved"))
        where = self._process_of[thread], whole(args["Device Id"], 2**16), thread
        address = whole(args.get("Addr", 0), 2**62)
        self._memory.append(MemoryEvent(_span(event)[0], *where, failed, address, change, *totals))

    def finish(self, header: dict[str, Any]) -> None:
        draft, other = self._draft, header.get("otherData")
        exported = other.get("gpuinspect") if isinstance(other, dict) else None
        if not self._seen and not {"schemaVersion", "deviceProperties"} & set(header):
            raise Unreadable("is JSON, but has no events from torch.profiler")
        draft.source = EXPORT_SOURCE if isinstance(exported, dict) else SOURCE
        self._place_work()
        calls = {name: column[self._first_call :] for name, column in draft.calls.columns().items()}
        calls["stack"][:] = self._stacks.at(calls["thread"].tolist(), calls["start"].tolist())
        self._memory.sort(key=lambda event: event.time)
        stacks = self._stacks.at([event.thread for event in self._memory], [event.time for event in self._memory])
        replay_memory(draft, self._memory, stacks)
        self._name_owners()
        try:
            self._read_header(header)
            if isinstance(exported, dict):
                self._describe_export(exported)
        except MALFORMED:
            draft.malformed["header"] += 1
        if draft.source == SOURCE:
            self._describe()

    def _place_work(self) -> None:
        """GPU events name no process. A file has one, unless somebody has joined several."""
        draft = self._draft
        work = {name: column[self._first_work :] for name, column in draft.work.columns().items()}
        unplaced = work["process"] == 0
        processes = list(dict.fromkeys(self._process_of.values()))
        if len(processes) > 1:
            calls = draft.calls.columns()
            threads, correlations = (calls[name][self._first_call :].tolist() for name in ("thread", "correlation"))
            owners = {key: self._process_of[thread] for key, thread in zip(correlations, threads, strict=True)}
            work["process"][unplaced] = [
                owners.get(key, processes[0]) for key in work["correlation"][unplaced].tolist()
            ]
        elif unplaced.any():
            work["process"][unplaced] = processes[0] if processes else draft.process(0)

    def _name_owners(self) -> None:
        draft = self._draft
        for (pid, tid), thread in self._threads.items():
            if name := self._labels.get(("process_name", str(pid), "")):
                draft.commands[self._process_of[thread]] = name
            name = self._labels.get(("thread_name", str(pid), str(tid)), "")
            if found := _THREAD_NAME.fullmatch(name):
                name = found[1] if not found[1].startswith("python") and str(pid) != str(tid) else ""
            if name:
                draft.thread_names[thread] = name
        for pid, tid, process, stream in self._lanes:
            if name := self._labels.get(("thread_name", str(pid), str(tid))):
                draft.stream_names[process, stream] = name

    def _read_header(self, header: dict[str, Any]) -> None:
        draft, version = self._draft, header.get("schemaVersion", SCHEMA_VERSION)
        if float(version) > SCHEMA_VERSION:
            draft.damage.append(f"the file's schemaVersion, {version!r:.20}, is newer than gpuinspect knows")
        for gpu in header.get("deviceProperties") or []:
            draft.devices[draft.file, whole(gpu["id"])] = "", clean(gpu["name"]), whole(gpu.get("totalGlobalMem", 0))
        rank = integer((header.get("distributedInfo") or {}).get("rank", UNKNOWN))
        if rank != UNKNOWN:
            draft.ranks |= {own: whole(rank, 2**31) for (file, _), own in draft.processes.items() if file == draft.file}

    def _describe_export(self, exported: dict[str, Any]) -> None:
        draft = self._draft
        only_timeline = "an export's memory, stacks and findings are not read back; open the trace that it came from"
        draft.lacks |= dict.fromkeys(("allocations", "stacks"), only_timeline)
        draft.supports([])
        for time in (0, whole(exported["duration_ns"], 2**62)):
            draft.moments.add(time)
        if not exported["complete"]:
            draft.damage.append("the trace that was exported was incomplete")

    def _describe(self) -> None:
        lacks = self._draft.lacks
        if not self._seen["memory"]:
            lacks["allocations"] = "the trace has no memory events; profile with profile_memory=True"
        if not any(self._seen[what] for what in ("kernel", "copy", "memset")):
            no_gpu = "the trace has no GPU activity; profile with ProfilerActivity.CUDA, on a system where CUPTI works"
            lacks |= dict.fromkeys(("transfers", "kernels"), no_gpu)
        if not self._draft.stacks:
            lacks["stacks"] = "the trace has no stacks; profile with with_stack=True"
        elif self._seen["Python call"]:
            self._draft.gaps.append("the trace has the line on which each function begins, not the line of the call")
        # The releases that report totals are, nearly, the ones that report a failed allocation.
        has_failures = any(event.reserved != UNKNOWN for event in self._memory)
        self._draft.supports([OUT_OF_MEMORY] if has_failures else [])


def read_profile(draft: Draft, trace: ChromeTrace) -> int:
    """Returns the epoch of the file's times."""
    reader = _Reader(draft)
    for event in trace.events():
        reader.read(event)
    if not trace.has_events:
        if {"findings", "summary"} <= set(trace.header):
            raise Unreadable("is a gpuinspect report; open the trace that it was made from")
        raise Unreadable("is JSON, but not a torch.profiler trace: it has no list of traceEvents")
    reader.finish(trace.header)
    draft.damage += trace.damage
    try:
        return whole(trace.header.get("baseTimeNanoseconds", 0), 2**62)
    except MALFORMED:
        draft.malformed["header"] += 1
        return 0
