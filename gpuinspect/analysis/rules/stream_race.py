from dataclasses import replace

from gpuinspect.analysis.explain.advice import noun, stream_wait, why_unordered
from gpuinspect.analysis.model import Access, Stream, Work
from gpuinspect.analysis.rule import Needs, Rule
from gpuinspect.trace.events import Flag, Op, Origin
from gpuinspect.trace.schema import Kind

_LARGEST_FLAG = 16


def _may_conflict(kernel: Access, copy: Access) -> bool:
    """For a kernel that is only known to have been given the buffer, all of which the copy uses."""
    parameter = kernel.parameter
    if not parameter or parameter.is_struct or parameter.signals or copy.work.launch:
        return False
    return copy.writes or (parameter.is_pointer and parameter.writable)


def _verb(access: Access) -> str:
    return "is given" if access.parameter else "writes" if access.writes else "reads"


def _changes_nothing(first: Work, second: Work) -> bool:
    """The same bytes written twice, as bandwidth tests do."""
    fields = [(w.event.op, w.event.address, w.event.source, w.launch) for w in (first, second)]
    return fields[0] == fields[1] and (first.event.op == Op.COPY or first.event.handle == second.event.handle)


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
    needs = Needs.HISTORY | Needs.FULL_SIGHT | Needs.DEEP_FOR_KERNELS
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

    def on_unordered_access(self, earlier: Access, later: Access) -> None:
        if earlier.parameter or later.parameter:
            is_race = _may_conflict(earlier, later) or _may_conflict(later, earlier)
        else:
            is_race = not self._is_librarys_own(earlier, later)
        if is_race:
            self._report_race(earlier, later)

    def _is_librarys_own(self, earlier: Access, later: Access) -> bool:
        if later.buffer.origin == Origin.SYMBOL:  # a library's kernel knows only that library's variables
            return any(self.state.is_framework_kernel(use.work) and not use.given_as for use in (earlier, later))
        return earlier.work.launch is not None and self.state.is_library_state(later.buffer)

    def _report_race(self, earlier: Access, later: Access) -> None:
        first, second, buffer = earlier.work, later.work, later.buffer
        first, second = (replace(a, stream=a.stream.beside(b.stream)) for a, b in ((first, second), (second, first)))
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
        elif earlier.is_recalled or later.is_recalled:
            severity = "warning"
            cause += " The bytes are those of earlier launches like it: --deep-first no longer checked the kernel."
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

    def on_block_reuse(self, earlier: Access, later: Access) -> None:
        """A block's first use fills it, so that is a write even if the launch does not say so."""
        first, previous, work, block = earlier.work, earlier.buffer, later.work, later.buffer
        if first.event.flags & Flag.NODE or (earlier.parameter and not earlier.parameter.is_exact):
            return
        is_torch = self.state.catalog.name(block.pool) == "PyTorch"
        self.report(
            "warning" if earlier.parameter or earlier.is_recalled else "error",
            f"a pool reused a block while a {noun(first)} on another stream still had it",
            [
                self.tell.work(work, f"fills {block.describe()} on {work.stream.phrase}"),
                self.tell.work(
                    first, f"{_verb(earlier)} the same memory, as {previous.label}, on {first.stream.phrase}"
                ),
                *self.tell.life(previous),
            ],
            "A pool hands a dropped array's memory on at once. It trusts the next owner to be on the same stream, "
            "and knows nothing of work on others.",
            f"keep the array alive until {first.stream.phrase} is done with it"
            + (", or call tensor.record_stream(stream) before dropping it" if is_torch else ""),
            block,
        )

    def on_early_use(self, access: Access, allocated_on: Stream) -> None:
        if access.parameter and access.parameter.is_struct:
            return
        work, buffer, origin = access.work, access.buffer, allocated_on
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
