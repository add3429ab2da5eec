from gpuinspect.analysis.model import Access, Buffer, Work
from gpuinspect.analysis.ordering import Point
from gpuinspect.analysis.rules.base import Rule
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.stories import exact_bytes
from gpuinspect.trace.events import Event, Origin
from gpuinspect.trace.schema import Direction, Kind

_TRACKED = (Origin.DEVICE, Origin.PITCHED, Origin.STREAM_ORDERED, Origin.BLOCK)


class UninitializedRead(Rule):
    """Device memory that nothing had written was copied to the host.

    New device memory is not zeroed, though it often looks so. The kernel that should have filled it was skipped, or was
    given another buffer.

    This is reported only if no byte of the range can have been written: by a copy, a memset, a kernel that was given
    the buffer, or a kernel whose parameters could lead to it.
    """

    name = "uninitialized-read"
    faulty = """
        if (smoothing) smooth<<<grid, block>>>(input, output);
        cudaMemcpy(host, output, bytes, cudaMemcpyDeviceToHost);
    """
    fixed = """
        if (smoothing) smooth<<<grid, block>>>(input, output);
        cudaMemcpy(host, smoothing ? output : input, bytes, cudaMemcpyDeviceToHost);
    """

    def __init__(self, state: ProcessState) -> None:
        super().__init__(state)
        # The span that may have been written, for the buffers where that is not yet everything.
        self._written: dict[Buffer, tuple[int, int]] = {}

    def on_allocate(self, buffer: Buffer) -> None:
        if buffer.kind == Kind.DEVICE and buffer.origin in _TRACKED:
            self._written[buffer] = buffer.end, buffer.address

    def on_free(self, buffer: Buffer, point: Point | None) -> None:
        self._written.pop(buffer, None)

    def on_failure(self, event: Event) -> None:
        self._written.clear()  # what the failed call should have written is no second mistake

    def on_work(self, work: Work) -> None:
        for access in work.accesses:
            if (span := self._written.get(access.buffer)) is None:
                continue
            if access.parameter and access.writes:
                del self._written[access.buffer]
            elif access.writes:
                self._written[access.buffer] = min(span[0], access.extent.begin), max(span[1], access.extent.end)
            elif work.direction == Direction.DEVICE_TO_HOST and not (
                access.extent.begin < span[1] and span[0] < access.extent.end
            ):
                self._check(access)

    def _check(self, access: Access) -> None:
        buffer = access.buffer
        if (buffer.segment or buffer).shared_outside or self.state.last_opaque_launch > buffer.allocated.seq:
            return
        offset = access.extent.begin - buffer.address
        amount = exact_bytes(access.work.event.size) + (f" from byte {offset:,}" if offset else "")
        self.report(
            "warning",
            "device memory that nothing had written was copied to the host",
            [self.tell.work(access.work, f"reads {amount} of {buffer.describe()}"), self.tell.allocated(buffer)],
            "No copy or memset wrote these bytes, and no kernel was given the buffer to write. Whether "
            "the host uses them is unknown.",
            "check that the kernel that should fill it runs and is given this buffer, or clear it with cudaMemset",
            buffer,
            root=buffer,
        )
