from dataclasses import replace

from gpuinspect.analysis.explain.advice import noun, stream_wait, why_unordered
from gpuinspect.analysis.model import Access, Work
from gpuinspect.analysis.rule import Rule
from gpuinspect.analysis.uses import inherited_uses, unfinished_copies, unfinished_kernels
from gpuinspect.trace.events import Flag, Op, Origin
from gpuinspect.trace.schema import Kind

_LARGEST_FLAG = 16


def _covers_buffer(copy: Access) -> bool:
    extent, buffer = copy.extent, copy.buffer
    if buffer.origin == Origin.PITCHED and extent.pitch == buffer.allocated.handle:
        return extent.begin == buffer.address and buffer.end - extent.end < extent.pitch
    return extent.begin <= buffer.address and extent.end >= buffer.end and extent.is_contiguous


def _kernel_conflicts_with(kernel: Access, copy: Access) -> bool:
    parameter = kernel.parameter
    if not parameter or parameter.is_struct or parameter.signals or not _covers_buffer(copy):
        return False
    return copy.writes or (parameter.is_pointer and parameter.writable)


def _verb(access: Access) -> str:
    return "is given" if access.parameter else "writes" if access.writes else "reads"


def _changes_nothing(first: Work, second: Work) -> bool:
    """The same bytes written twice, as bandwidth tests do."""
    fields = [(w.event.op, w.event.address, w.event.source, w.event.handle) for w in (first, second)]
    return fields[0] == fields[1] and first.launch == second.launch


def _collide(first: Access, second: Access) -> bool:
    conflicting = (first.writes or second.writes) and not (first.atomic and second.atomic)
    return conflicting and first.extent.first_shared_byte(second.extent) is not None


def _synchronize_by_hand(first: Work, second: Work) -> bool:
    if any(work.launch and work.launch.signature.signals for work in (first, second)):
        return True
    flags = [[a for a in work.accesses if a.atomic and a.extent.width <= _LARGEST_FLAG] for work in (first, second)]
    return any(a.extent.first_shared_byte(b.extent) is not None for a in flags[0] for b in flags[1])


def _is_staged_upload(work: Work) -> bool:
    """A blocking copy from pageable memory, which returns just before its last bytes land."""
    return work.event.op == Op.COPY and work.operands[1].kind == Kind.PAGEABLE and not work.event.flags & Flag.ASYNC


class StreamRace(Rule):
    """Two streams use the same bytes, one of them writes, and nothing orders them.

    Work on different streams may run in any order. The legacy default stream is ordered with ordinary streams, but not
    with non-blocking ones; and an event only stands for the work that was queued before it was recorded.

    Between copies and memsets this is an error. A launch shows only pointers, so a kernel is compared with a copy only
    when that copy covers the whole buffer, which gives a warning, and never with another kernel. With `--deep`, kernels
    are compared by the bytes that they really touched, and atomics do not race with each other. The tail of a blocking
    upload from pageable memory, which a non-blocking stream does not wait for, is a note.

    Also reported are stream-ordered memory used on another stream with no wait for its allocation, and a block that
    CuPy's or PyTorch's pool hands on while another stream still has it.
    """

    name = "stream-race"
    faulty = """
        produce<<<grid, block, 0, compute>>>(data);
        cudaMemcpyAsync(host, data, bytes, cudaMemcpyDeviceToHost, transfer);
    """
    fixed = """
        produce<<<grid, block, 0, compute>>>(data);
        cudaEventRecord(produced, compute);
        cudaStreamWaitEvent(transfer, produced);
        cudaMemcpyAsync(host, data, bytes, cudaMemcpyDeviceToHost, transfer);
    """

    def on_overlap(self, work: Work) -> None:
        for access in work.accesses:
            if access.buffer.replaced and self._check_reuse(access):
                return
            if access.buffer.rivals and (earlier := self._rival(access)):
                self._report_race(earlier, access)
                return
            ready = access.buffer.ready
            if ready and ready.may_race_with(work.point) and not (access.parameter and access.parameter.is_struct):
                self._report_early_use(access)
                return

    def _rival(self, access: Access) -> Access | None:
        buffer, point = access.buffer, access.work.point
        if access.parameter and (access.parameter.is_struct or not buffer.last_transfer):
            return None
        for earlier in unfinished_copies(buffer, point.queue):
            if not earlier.work.point.may_race_with(point):
                continue
            if access.parameter:
                if _kernel_conflicts_with(access, earlier):
                    return earlier
            elif _collide(earlier, access):
                return earlier
        for earlier in () if access.parameter else unfinished_kernels(buffer, point.queue):
            if not earlier.work.point.may_race_with(point):
                continue
            if earlier.parameter:
                if not access.work.launch and _kernel_conflicts_with(earlier, access):
                    return earlier
            elif _collide(earlier, access) and not self.state.inside_cuda_library(buffer.allocated):
                return earlier
        return None

    def _report_race(self, earlier: Access, later: Access) -> None:
        first, second, buffer = earlier.work, later.work, later.buffer
        in_one_graph = (
            bool(first.event.flags & second.event.flags & Flag.NODE)
            and first.event.correlation == second.event.correlation
        )
        reason = why_unordered(self.state, first, second.event, second.stream)
        severity, cause = "error", reason.cause
        if earlier.parameter or later.parameter:
            severity = "warning"
            cause += " Which bytes the kernel touches is unknown: a launch shows pointers, not their use."
        elif _synchronize_by_hand(first, second):
            severity, cause = "note", f"{cause} They seem to synchronize through a flag, which cannot be checked."
        elif earlier.writes and later.writes and _changes_nothing(first, second):
            severity, cause = "note", f"{cause} Both write the same bytes, so the order may not matter."
        if _is_staged_upload(first):
            severity, cause = "note", f"{reason.cause} Only the last staged piece can be late, by microseconds."
        what, shared = buffer.describe(), later.extent.first_shared_byte(earlier.extent)
        if shared is not None and (first.is_observed or second.is_observed):
            what = f"byte {shared - buffer.address:,} of {what}"
        places = [
            self.tell.work(second, f"{_verb(later)} {what} on {second.stream.phrase}", in_one_graph),
            self.tell.work(
                first, f"{_verb(earlier)} it on {first.stream.phrase}, and may still be running", in_one_graph
            ),
            *([self.tell.step(second.event, "the graph is launched here")] if in_one_graph else []),
            *reason.places,
            self.tell.allocated(buffer),
        ]
        fix = stream_wait(self.state, first, second.event, second.stream)
        if in_one_graph:
            fix = (
                "add the dependency: during capture with an event between the two streams, or with "
                "cudaGraphAddDependencies"
            )
        pair = f"a {noun(second)} and a {noun(first)}"
        if noun(first) == noun(second):
            pair = f"two {noun(first)}s".replace("copys", "copies")
        message = f"{pair} use the same memory on two streams, in no fixed order"
        self.report(
            severity,
            message,
            places,
            cause,
            fix,
            buffer,
            root=(self.key(places[1].stack), second.stream, severity == "note"),
        )

    def _check_reuse(self, access: Access) -> bool:
        """A block's first use fills it, so that is a write even if the launch does not say so."""
        work, block = access.work, access.buffer
        on_own_stream = work.event.stream == block.allocated.stream
        if work.event.flags & Flag.NODE or (access.parameter and not access.parameter.is_exact and not on_own_stream):
            return False
        inherited, block.replaced = inherited_uses(block), ()
        for earlier in inherited:
            first, previous = earlier.work, earlier.buffer
            if first.event.flags & Flag.NODE or (earlier.parameter and not earlier.parameter.is_exact):
                continue
            if first.point.may_race_with(work.point):
                is_torch = self.state.catalog.name(block.pool) == "PyTorch"
                return self.report(
                    "warning" if earlier.parameter else "error",
                    f"a pool reused a block while a {noun(first)} on another stream still had it",
                    [
                        self.tell.work(work, f"fills {block.describe()} on {work.stream.phrase}"),
                        self.tell.work(
                            first, f"{_verb(earlier)} the same memory, as {previous.label}, on {first.stream.phrase}"
                        ),
                        *self.tell.life(previous),
                    ],
                    "A pool hands a dropped array's memory on at once. It trusts the next owner to be on the same "
                    "stream, and knows nothing of work on others.",
                    f"keep the array alive until {first.stream.phrase} is done with it"
                    + (", or call tensor.record_stream(stream) before dropping it" if is_torch else ""),
                    block,
                )
        return False

    def _report_early_use(self, access: Access) -> None:
        work, buffer = access.work, access.buffer
        assert buffer.ready is not None
        origin = self.state.streams[buffer.ready.queue]
        self.report(
            "warning" if access.parameter else "error",
            "stream-ordered memory is used on a stream that does not wait for its allocation",
            [
                self.tell.work(work, f"{_verb(access)} {buffer.describe()} on {work.stream.phrase}"),
                replace(
                    self.tell.allocated(buffer), label=f"{buffer.label} is allocated in the order of {origin.phrase}"
                ),
            ],
            f"The memory exists only once {origin.phrase} gets there. Until then earlier work may still be using it.",
            f"record an event on {origin.phrase} after the allocation, and make {work.stream.phrase} wait for it",
            buffer,
            root=buffer,
        )
