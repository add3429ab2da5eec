"""Nsight Systems' SQLite exports. Tables and columns vary by version, so only a few are required."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gpuinspect.importers.draft import MALFORMED, NEVER, UNKNOWN, Draft, Memory, byte_count, clean, span, whole
from gpuinspect.importers.failures import FAILED_CALL, OUT_OF_MEMORY
from gpuinspect.importers.formats import Unreadable
from gpuinspect.importers.nsys.sqlite_tables import Tables
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.events import Op, Origin
from gpuinspect.trace.schema import Kind

SOURCE = "Nsight Systems export"
_NEWEST_SCHEMA = 3
_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_MEMORY = "CUDA_GPU_MEMORY_USAGE_EVENTS"
_WHERE = "globalPid deviceId contextId streamId correlationId"
_VERSION_SUFFIX = re.compile(r"_v\d{4,}$")
_ID_BITS, _ID_MASK = 24, 0xFFFFFF
# By number, for the files that have no ENUM tables.
_ROUTES = "UNKNOWN HTOD DTOH HTOA ATOH ATOA ATOD DTOA DTOD HTOH PTOP UVM_HTOD UVM_DTOH UVM_DTOD"
_MEMORY_KINDS = {
    "PAGEABLE": (Kind.PAGEABLE, None),
    "PINNED": (Kind.PINNED, Origin.PINNED),
    "DEVICE": (Kind.DEVICE, Origin.DEVICE),
    "ARRAY": (Kind.DEVICE, Origin.ARRAY),
    "MANAGED": (Kind.MANAGED, Origin.MANAGED),
    "DEVICE_STATIC": (Kind.DEVICE, Origin.SYMBOL),
    "MANAGED_STATIC": (Kind.MANAGED, Origin.SYMBOL),
}
_NVTX_RANGES = (59, 60, 70, 71)


class _Reader:
    def __init__(self, draft: Draft, tables: Tables) -> None:
        self._draft, self._tables = draft, tables
        self._strings = dict(tables.rows("StringIds", "id value"))
        self._routes = self._enum("ENUM_CUDA_MEMCPY_OPER", _ROUTES)
        self._kinds = self._enum("ENUM_CUDA_MEM_KIND", " ".join(_MEMORY_KINDS))
        self._apis: dict[Any, int] = {}
        self._threads: dict[Any, int] = {}
        self._chains: dict[Any, list[tuple[int, Frame]]] = defaultdict(list)
        self._stacks: dict[Any, int] = {}
        self._memory_events: list[tuple[int, bool, Memory]] = []
        self._epoch = 0

    def _enum(self, table: str, default: str) -> dict[Any, str]:
        named = {
            key: str(name).rpartition("_KIND_")[2] for key, name in self._tables.rows(table, "", "id name") if name
        }
        return named or dict(enumerate(default.split()))

    def _each(self, what: str, read: Callable[..., None], table: str, required: str, optional: str = "") -> int:
        count = 0
        for row in self._tables.rows(table, required, optional):
            try:
                read(*row)
                count += 1
            except MALFORMED:
                self._draft.malformed[what] += 1
        return count

    def _text(self, value: Any, default: str = "") -> str:
        """Most columns refer to StringIds, and some tools put the text in their place."""
        text = value if isinstance(value, str) else self._strings.get(value)
        return text if isinstance(text, str) else default

    def _process(self, global_id: Any) -> int:
        return self._draft.process((global_id or 0) >> _ID_BITS & _ID_MASK)

    def _thread(self, global_id: Any) -> int:
        if global_id not in self._threads:
            self._threads[global_id] = self._draft.thread(self._process(global_id), (global_id or 0) & _ID_MASK)
        return self._threads[global_id]

    def _work(self, op: Op, start: int, end: int, where: tuple[Any, ...], kernel: int, *copy: int) -> None:
        process, device, context, stream, correlation = where
        times = (NEVER, NEVER) if start == end == 0 else span(start, end)
        place = whole(device or 0, 2**31), UNKNOWN if context is None else whole(context), whole(stream or 0)
        self._draft.work.add(self._process(process), *place, correlation or 0, op, kernel, *copy, *times)

    def _kernel(self, start: int, end: int, name: Any, short_name: Any, *where: Any) -> None:
        kernel = self._draft.kernel(self._text(name) or self._text(short_name, "kernel"))
        self._work(Op.LAUNCH, start, end, where, kernel, 0, 0, 0, 0)

    def _memset(self, start: int, end: int, size: int, *where: Any) -> None:
        self._work(Op.MEMSET, start, end, where, 0, byte_count(size), 0, 0, 0)

    def _copy(self, start: int, end: int, size: int, route: Any, source: Any, destination: Any, *where: Any) -> None:
        name = self._routes.get(route, "")
        kinds = [
            Kind.MANAGED if name.startswith("UVM_") else _MEMORY_KINDS.get(self._kinds.get(kind, ""), (None,))[0]
            for kind in (source, destination)
        ]
        copy = self._draft.describe_copy(name.removeprefix("UVM_"), kinds[0], kinds[1])
        self._work(Op.COPY, start, end, where, 0, byte_count(size), *copy)

    def _frame(self, chain: int, depth: int, symbol: Any, module: Any, unresolved: Any, address: Any) -> None:
        function = "" if unresolved else clean(self._text(symbol))
        frame = Frame(function, "", None, clean(self._text(module)), (address or 0) % 2**64, "")
        self._chains[chain].append((whole(depth), frame))

    def _call(self, start: int, end: int, name: Any, thread: Any, correlation: Any, result: Any, chain: Any) -> None:
        draft = self._draft
        if name not in self._apis:
            self._apis[name] = draft.name(_VERSION_SUFFIX.sub("", clean(self._text(name, "a CUDA call"))))
        if chain in self._chains:
            self._stacks[chain] = draft.stack(frame for _, frame in sorted(self._chains.pop(chain), key=lambda f: f[0]))
        result = whole(result or 0, 2**32) % 2**31
        times = span(start, end)
        draft.calls.add(
            self._thread(thread), correlation or 0, self._apis[name], result, self._stacks.get(chain, 0), *times
        )

    def _range(self, start: int, end: Any, kind: int, thread: Any, text: Any, text_id: Any) -> None:
        if kind in _NVTX_RANGES and end is not None:
            times = span(start, end)
            self._draft.ranges.add(self._thread(thread), self._draft.name(text or self._text(text_id, "range")), *times)

    def _memory_event(self, time: int, address: int, size: int, kind: Any, freed: int, pool: Any, *where: Any) -> None:
        process, device, context, _, correlation = where
        memory_kind, origin = _MEMORY_KINDS.get(self._kinds.get(kind, ""), (None, None))
        if memory_kind is None or origin is None or freed not in (0, 1):
            self._draft.doubts["{} memory events are of a kind that is not known, and are left out"] += 1
            return
        memory = Memory(self._process(process), whole(device or 0, 2**31), whole(address), byte_count(size))
        memory.kind, memory.origin = memory_kind, Origin.STREAM_ORDERED if pool else origin
        memory.context, memory.correlation = whole(context) if context else UNKNOWN, whole(correlation or 0)
        self._memory_events.append((span(whole(time), time)[0], bool(freed), memory))

    def _pair_memory_events(self) -> None:
        live: dict[tuple[int, int], Memory] = {}
        allocations = []
        for time, freed, memory in sorted(self._memory_events, key=lambda event: (event[0], event[2].correlation)):
            key, correlation = (memory.process, memory.address), memory.correlation
            earlier = live.pop(key, None)
            if freed and not earlier:
                earlier, memory.correlation = memory, 0
                allocations.append(memory)
            if earlier:
                earlier.end, earlier.end_correlation = time, correlation if freed else 0
            if not freed:
                memory.start, live[key] = time, memory
                allocations.append(memory)
        self._draft.add_memory(self._draft.allocations, allocations)

    def _name_process(self, global_id: int, name: Any) -> None:
        if process := self._draft.processes.get((self._draft.file, global_id >> _ID_BITS & _ID_MASK)):
            self._draft.commands[process] = clean(self._text(name, "process"))

    def _name_thread(self, global_id: int, name: Any) -> None:
        tid, text = global_id & _ID_MASK, clean(self._text(name))
        if global_id in self._threads and text and tid != global_id >> _ID_BITS & _ID_MASK:
            self._draft.thread_names[self._threads[global_id]] = f"{text} ({tid})"

    def _gpu(self, number: Any, ordinal: Any, name: Any, uuid: Any, memory: Any) -> None:
        described = f"GPU-{clean(uuid)}" if uuid else "", clean(self._text(name, "GPU")), whole(memory or 0)
        self._draft.devices[self._draft.file, number if ordinal is None else ordinal] = described

    def _session(self, epoch: Any) -> None:
        self._epoch = whole(epoch or 0, 2**62)

    def _export_setting(self, name: Any, value: Any) -> None:
        if name == "EXPORT_SCHEMA_VERSION_MAJOR" and int(value) > _NEWEST_SCHEMA:
            self._draft.damage.append(f"the file's schema, version {int(value)}, is newer than gpuinspect knows")
        elif name in ("EXPORT_PARAM_TABLES_TO_EXPORT", "EXPORT_PARAM_TIMES_TO_EXPORT") and value:
            self._draft.gaps.append("only some tables or times were exported")

    def _diagnostic(self, text: Any) -> None:
        if re.search(r"Not all CUDA events|CUDA.{0,80}(dropped|lost)", text or ""):
            self._draft.gaps.append("Nsight Systems warned that it may not have collected all CUDA events")

    def read(self) -> int:
        draft, each = self._draft, self._each
        kernels = each("kernel", self._kernel, f"{_ACTIVITY}KERNEL", "start end", f"demangledName shortName {_WHERE}")
        copies = each("copy", self._copy, f"{_ACTIVITY}MEMCPY", "start end bytes", f"copyKind srcKind dstKind {_WHERE}")
        each("memset", self._memset, f"{_ACTIVITY}MEMSET", "start end bytes", _WHERE)
        each("stack", self._frame, "CUDA_CALLCHAINS", "id stackDepth", "symbol module unresolved originalIP")
        calls = sum(
            each("call", self._call, table, "start end nameId", "globalTid correlationId returnValue callchainId")
            for table in (f"{_ACTIVITY}RUNTIME", f"{_ACTIVITY}DRIVER")
        )
        each("NVTX", self._range, "NVTX_EVENTS", "start end eventType", "globalTid text textId")
        memory_columns = "start address bytes memKind memoryOperationType", f"localMemoryPoolAddress {_WHERE}"
        memory_events = each("memory", self._memory_event, _MEMORY, *memory_columns)
        self._pair_memory_events()
        each("process", self._name_process, "PROCESSES", "globalPid name")
        each("thread", self._name_thread, "ThreadNames", "globalTid nameId")
        each("GPU", self._gpu, "TARGET_INFO_GPU", "", "id cuDevice name uuid totalMemory")
        each("session", self._session, "TARGET_INFO_SESSION_START_TIME", "", "utcEpochNs")
        each("diagnostic", self._diagnostic, "DIAGNOSTIC_EVENT", "", "text")
        for table in ("META_DATA_EXPORT", "EXPORT_META_DATA"):
            each("setting", self._export_setting, table, "name value")
        if graphs := sum(1 for _ in self._tables.rows(f"{_ACTIVITY}GRAPH_TRACE", "start")):
            inside = "the kernels and copies inside {} graph launches are missing; profile with --cuda-graph-trace=node"
            draft.doubts[inside] += graphs

        called = " ".join(self._text(name)[:100] for name in self._apis)
        for topic, count, word in (("kernels", kernels, "LaunchKernel"), ("transfers", copies, "Memcpy")):
            if not count and (not calls or word in called):
                draft.lacks[topic] = f"the export has no {topic} from the GPU; profile with --trace=cuda"
        if not calls:
            draft.lacks["calls"] = "the export has no CUDA calls; profile with --trace=cuda"
        if not memory_events:
            draft.lacks["allocations"] = "the export has no allocations; profile with --cuda-memory-usage=true"
        if not draft.stacks:
            draft.lacks["stacks"] = "the export has no stacks; profile with --cudabacktrace=all"
        draft.supports([OUT_OF_MEMORY, FAILED_CALL] if calls else [])
        return self._epoch


def read_export(draft: Draft, tables: Tables) -> int:
    """Returns the epoch of the file's times."""
    if "StringIds" not in tables.names and not any(name.startswith(_ACTIVITY) for name in tables.names):
        raise Unreadable("is an SQLite file, but not an export from Nsight Systems")
    if "StringTable" in tables.names:
        raise Unreadable("is from nvprof, whose files are not read; profile with Nsight Systems or gpuinspect record")
    draft.source = SOURCE
    epoch = _Reader(draft, tables).read()
    draft.damage += tables.damage
    return epoch
