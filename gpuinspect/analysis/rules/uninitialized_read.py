from gpuinspect.analysis.explain.story_builder import exact_bytes
from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.model import Access, Buffer, Offence, Trespass, Work
from gpuinspect.analysis.rule import Rule
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event, Origin
from gpuinspect.trace.findings import Place
from gpuinspect.trace.schema import Direction, Kind

_TRACKED = (Origin.DEVICE, Origin.PITCHED, Origin.STREAM_ORDERED, Origin.BLOCK)


class UninitializedRead(Rule):
    """Device memory that nothing had written was copied to the host, or read by a kernel.

    New device memory is not zeroed, though it often looks so. The kernel that should have filled it was skipped, or was
    given another buffer.

    This is reported only if no byte of the range can have been written: by a copy, a memset, a kernel that was given
    the buffer, or a kernel whose parameters could lead to it. Kernels' reads are seen with `--deep`, among them a
    sum into memory that was never cleared.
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
        self._last_mistake = 0  # what a failed call or a wild kernel should have written is no second one
        self._doubted: dict[Buffer, tuple[Work, list[Place]]] = {}  # a kernel's read, until no write can race with it

    def on_failure(self, event: Event) -> None:
        self._last_mistake = event.seq

    def _written(self, buffer: Buffer) -> tuple[int, int] | None:
        """The span that may have been written. None if that is everything."""
        if buffer.may_be_written or self.state.skimmed or buffer.allocated.seq < self._last_mistake:
            return None
        is_tracked = buffer.kind == Kind.DEVICE and buffer.origin in _TRACKED
        return buffer.written or (buffer.end, buffer.address) if is_tracked else None

    def on_work(self, work: Work) -> None:
        if self._doubted:
            self._excuse_races(work)
        if any(trespass.offence is not Offence.UNINITIALIZED for trespass in work.trespasses):
            self._last_mistake = work.event.seq
        elif work.is_observed:
            self._check_kernel(work)
        for access in work.accesses:
            if (span := self._written(access.buffer)) is None:
                continue
            if access.parameter and access.writes:
                access.buffer.may_be_written = True
            elif access.writes:
                access.buffer.written = min(span[0], access.extent.begin), max(span[1], access.extent.end)
            elif work.direction == Direction.DEVICE_TO_HOST and not (
                access.extent.begin < span[1] and span[0] < access.extent.end
            ):
                self._check(access)

    def review(self, time: int, final: bool) -> None:
        for buffer, (work, places) in list(self._doubted.items()):
            if final or work.point.is_done:
                del self._doubted[buffer]
                self.report(
                    "warning",
                    "a kernel reads device memory that nothing had written",
                    [*places, self.tell.allocated(buffer)],
                    "New device memory often holds zeros, but need not. Whether the values count is unknown.",
                    "fill or clear those bytes before the launch, and check that the size of the upload is in bytes",
                    buffer,
                    root=buffer,
                )

    def _excuse_races(self, work: Work) -> None:
        """A write that may come first after all is a race, or synchronization by hand."""
        for access in work.accesses:
            doubted = self._doubted.get(access.buffer)
            if doubted and access.writes and not doubted[0].point.precedes(work.point):
                del self._doubted[access.buffer]

    def _is_watched(self, buffer: Buffer) -> bool:
        return not (buffer.segment or buffer).shared_outside and self.state.last_opaque_launch < buffer.allocated.seq

    def _check_kernel(self, work: Work) -> None:
        by_framework = self.state.is_framework_kernel(work)
        early = {trespass.buffer: trespass for trespass in work.trespasses}
        for read in work.accesses:
            buffer, span = read.buffer, self._written(read.buffer)
            if span is None or read.parameter or (read.writes and not read.atomic) or not self._is_watched(buffer):
                continue
            own = [access.extent for access in work.accesses if access.buffer is buffer and access.writes]
            # Libraries read padding and scratch memory, and then discard it.
            if by_framework and (own or span[0] < span[1] or read.extent.width < buffer.size):
                continue
            if buffer not in self._doubted and (places := self._tell_read(read, span, own, early.get(buffer))):
                self._doubted[buffer] = work, places
        # A tensor copy may have written what no patch sees.
        for argument in work.arguments:
            if argument.parameter and argument.parameter.is_large and argument.buffer not in self._doubted:
                argument.buffer.may_be_written = True

    def _tell_read(self, read: Access, span: tuple[int, int], own: list[Extent], early: Trespass | None) -> list[Place]:
        if early and not span[0] <= early.event.address < span[1]:
            return self.tell.trespass(read.work, early)
        begin, end = min([span[0], *(e.begin for e in own)]), max([span[1], *(e.end for e in own)])
        address = read.extent.begin if read.extent.begin < begin else read.extent.first_byte_from(end)
        if address is None:
            return []
        offset = address - read.buffer.address
        return [self.tell.work(read.work, f"reads {read.buffer.describe()} from byte {offset:,} on")]

    def _check(self, access: Access) -> None:
        buffer = access.buffer
        if not self._is_watched(buffer):
            return
        offset = access.extent.begin - buffer.address
        amount = exact_bytes(access.work.event.size) + (f" from byte {offset:,}" if offset else "")
        self.report(
            "warning",
            "device memory that nothing had written was copied to the host",
            [self.tell.work(access.work, f"reads {amount} of {buffer.describe()}"), self.tell.allocated(buffer)],
            "No copy or memset wrote these bytes, and no kernel can have. Whether the host uses them is unknown.",
            "check that the kernel that should fill it runs and is given this buffer, or clear it with cudaMemset",
            buffer,
            root=buffer,
        )
