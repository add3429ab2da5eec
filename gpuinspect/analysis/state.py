"""Everything that is known about one process so far. The replay changes it, and the rules read it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator

import numpy as np

from gpuinspect.analysis.derived_tables import Ledger
from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.kernel_code.signatures import Launch, Signatures
from gpuinspect.analysis.memory import Memory
from gpuinspect.analysis.model import Buffer, Context, Lane, Mark, Observation, Operand, Stream, Wait, Work
from gpuinspect.analysis.ordering import Mode, Ordering, Queue
from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.events import GRAPH_BRANCH, LEGACY_STREAM, PER_THREAD_STREAM, SHAPE, Event, Flag, Op, Side

_OPERAND_COUNTS: dict[int, int] = {Op.MEMSET: 1, Op.COPY: 2}
_CUDA_LIBRARY = re.compile(r"/lib(nccl|nvshmem|cu(blas|dnn|fft|rand|solver|sparse|tensor|file))")
_CACHING_CODE = re.compile(
    rf"{_CUDA_LIBRARY.pattern}|/lib(c10|torch|rmm|tensorflow|mpi|uc[ptsm])"
    r"|/cupy/cuda/(pinned_)?memory|/(numba|numba_cuda|jaxlib|jax_plugins)/|Caching\w*Allocator|pool_memory_resource"
)


class ProcessState:
    def __init__(self, process: int, catalog: Catalog, signatures: Signatures, ledger: Ledger) -> None:
        self.process = process
        self.catalog = catalog
        self.signatures = signatures
        self.ledger = ledger
        self.ordering = Ordering()
        self.memory = Memory()
        self.contexts: dict[int, Context] = {}
        self.streams: dict[Queue, Stream] = {}
        self.lanes: dict[tuple[int, int, int], Lane] = {}  # by stream handle, context and thread; only a cache
        self.work_count = 0
        self.marks: dict[int, Mark] = {}  # by event handle
        self.waits: deque[Wait] = deque(maxlen=32)
        self.open_calls: dict[int, Event] = {}  # by thread
        self.timed_calls = np.empty(0, np.uint32)  # recent correlation ids whose work the GPU reported as run
        self.exit: Event | None = None
        self.stopped = False  # by gpuinspect
        self.context_lost = False  # to a sticky error
        self.events_lost = False  # order and lifetimes cannot be trusted any more
        self.skimmed = False  # some launches' uses of memory are unknown
        self.failed_allocation: Event | None = None
        self.last_opaque_launch = 0  # sequence number of a kernel that may have reached any buffer
        self.has_pointers_in_symbols = False
        self.observations: dict[int, Observation] = {}  # by the number of a launch that is yet to be replayed
        self.explained_buffers: set[int] = set()  # ids of those that a finding already accounts for
        self._streams_by_handle: dict[tuple[int, int, int], Stream] = {}
        self._created_streams = 0
        self._library_stacks: dict[int, bool] = {}
        self._cache_stacks: dict[int, bool] = {}

    def context(self, number: int) -> Context:
        if number not in self.contexts:
            context_id = self.ledger.next_id("contexts") if number else 0
            self.contexts[number] = Context(context_id, number, self.ordering.new_scope())
        return self.contexts[number]

    def known_stream(self, event: Event) -> Stream | None:
        return self._streams_by_handle.get(self._stream_key(event))

    def stream(self, event: Event) -> Stream:
        if lane := self.lanes.get((event.stream, event.context, event.thread)):
            return lane.stream
        stream = self._streams_by_handle.get(self._stream_key(event))
        return stream if stream and not (stream.destroyed or stream.context.destroyed) else self.add_stream(event)

    def destroy_stream(self, event: Event) -> None:
        self.stream(event).destroyed = event
        self.lanes.clear()

    def add_stream(self, event: Event) -> Stream:
        if self.known_stream(event):
            self.lanes.clear()
        context, created = self.context(event.context), event if event.op == Op.STREAM_CREATE else None
        # A stream whose creation was not seen is taken to block, which can only hide a race.
        independent = event.stream & GRAPH_BRANCH or (created and event.flags & Flag.NON_BLOCKING)
        queue = Queue(Mode.NON_BLOCKING if independent else Mode.BLOCKING, context.scope)
        if event.stream == LEGACY_STREAM:
            name, queue = "default stream", context.scope.legacy
        elif event.stream == PER_THREAD_STREAM:
            name = f"per-thread stream of {self.catalog.thread(event.thread).phrase}"
        elif event.stream & GRAPH_BRANCH:
            name = f"graph {event.stream >> 32 & 0xFFFFFFF}, branch {(event.stream & 0xFFFFFFFF) + 1}"
        else:
            self._created_streams += 1
            name = f"stream {self._created_streams}"
        stream = Stream(self.ledger.next_id("streams"), name, context, queue, created)
        self.streams[queue] = self._streams_by_handle[self._stream_key(event)] = stream
        self.ledger.rows["streams"].append((stream.id, self.process, context.id, name, event.start))
        return stream

    @staticmethod
    def _stream_key(event: Event) -> tuple[int, int, int]:
        if event.stream > PER_THREAD_STREAM:
            return event.stream, 0, 0
        return event.stream, event.context, event.thread if event.stream == PER_THREAD_STREAM else 0

    def launch(self, event: Event) -> Launch:
        return Launch(self.signatures[event.handle], event.payload)

    def operands(self, event: Event) -> tuple[Operand, ...]:
        """The destination of a memset or copy, and then a copy's source."""
        if event.op not in _OPERAND_COUNTS:
            return ()
        shape = SHAPE.unpack(event.payload) if len(event.payload) == SHAPE.size else (event.size, 1, 1, 0, 0, 0, 0)
        ends = [
            ("destination", event.address, shape[3:5], event.value),
            ("source", event.source, shape[5:], event.value >> 8),
        ]
        operands = []
        for role, address, pitches, sides in ends[: _OPERAND_COUNTS[event.op]]:
            declared, actual = sides & 0xFF, sides >> 16 & 0xFF
            buffer, address = (
                (self.memory.arrays.get(address), address) if declared == Side.ARRAY else self.memory.resolve(address)
            )
            operands.append(Operand(role, Extent(address, *shape[:3], *pitches), declared, actual, buffer))
        return tuple(operands)

    def unfinished_work(self) -> Iterator[Work]:
        """The most recent of it, if there is very much."""
        for stream in self.streams.values():
            if stream.queue.done < stream.queue.issued:
                yield from (work for work in stream.recent if not work.point.is_done)

    def still_running(self, works: list[Work]) -> list[Work]:
        """Work whose times were reported ran to its end. If that is all of it, nothing can be told."""
        timed = np.isin([work.event.correlation for work in works], self.timed_calls)
        return [work for work, has_run in zip(works, timed, strict=True) if not has_run] or works

    def is_library_cache(self, buffer: Buffer) -> bool:
        """Whether a pool or a library allocated the buffer for itself."""
        stack = buffer.allocated.stack
        if stack not in self._cache_stacks:
            frames = self.catalog.frames(stack)
            self._cache_stacks[stack] = any(_CACHING_CODE.search(f"{f.module} {f.file} {f.function}") for f in frames)
        return self._cache_stacks[stack]

    def inside_cuda_library(self, event: Event) -> bool:
        if event.stack not in self._library_stacks:
            frames = self.catalog.frames(event.stack)
            self._library_stacks[event.stack] = any(_CUDA_LIBRARY.search(frame.module) for frame in frames)
        return self._library_stacks[event.stack]

    def is_framework_kernel(self, work: Work) -> bool:
        """One that the user did not write."""
        if not work.signature:
            return False
        if work.signature.is_frameworks or self.inside_cuda_library(work.event):
            return True
        caller = next((frame for frame in self.catalog.frames(work.event.stack) if frame.owner != "cuda"), None)
        return caller is not None and "/libtorch" in caller.module

    def called_by_library(self, event: Event) -> bool:
        caller = next((frame for frame in self.catalog.frames(event.stack) if frame.owner != "cuda"), None)
        return caller is not None and caller.owner == "library"
