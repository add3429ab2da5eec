from gpuinspect.analysis.model import Work
from gpuinspect.analysis.rule import Rule
from gpuinspect.trace.events import Flag
from gpuinspect.trace.schema import Direction, Kind

_WORTH_OVERLAPPING = 64 * 1024


class PageableAsyncCopy(Rule):
    """An asynchronous copy of 64 KiB or more uses ordinary, pageable host memory.

    The driver stages such memory through a pinned buffer of its own, so the call blocks and the copy does not overlap
    with the host's work. The result is right, so this is a note. Copies that libraries make are left out.
    """

    name = "pageable-async-copy"
    faulty = """
        float *host = (float *)malloc(bytes);
        cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream);
    """
    fixed = """
        cudaMallocHost(&host, bytes);
        cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream);
        cudaStreamSynchronize(stream);  // now needed before the host reads
    """

    def on_work(self, work: Work) -> None:
        event = work.event
        if (
            event.size < _WORTH_OVERLAPPING
            or not event.flags & Flag.ASYNC
            or work.direction in (Direction.NONE, Direction.HOST_TO_HOST)
        ):
            return
        pageable = next((operand for operand in work.operands if operand.kind == Kind.PAGEABLE), None)
        if pageable and not self.state.called_by_library(event) and not self.findings.repeat(self.key(event.stack)):
            self.report(
                "note",
                "an asynchronous copy uses pageable memory",
                [self.tell.work(work, f"has ordinary host memory as its {pageable.role}")],
                "The driver has to stage it, so the call blocks and little overlaps.",
                "allocate it with cudaMallocHost or register it, and wait for the stream before the host touches it",
            )
