import math

from gpuinspect.analysis.explain.story_builder import exact_bytes
from gpuinspect.analysis.model import Buffer, Offence, Operand, Trespass, Work
from gpuinspect.analysis.rule import Rule
from gpuinspect.trace.events import Event, Flag, Op, Origin, Side

# Where the driver accepts a range that runs past one of these, what follows belongs to the program too.
_OPEN_ENDED = (Origin.VIRTUAL, Origin.REGISTERED, Origin.IMPORTED, Origin.SYMBOL, Origin.ARRAY)
_NEARBY = 4096


class OutOfBounds(Rule):
    """A copy, a memset or a kernel reaches past the end of its buffer.

    Most often a count of elements stands where bytes were meant, or an offset was added to the pointer and not taken
    from the size. For 2D and 3D copies the rows count, not the padding after the last one.

    Accesses inside kernels are seen with `--deep`: usually a grid that was rounded up, with no test of the index. An
    overrun from one pool block into the very next is told from the kernel's arguments. If that neighbour is an argument
    too, it is a warning.
    """

    name = "out-of-bounds"
    faulty = """
        cudaMalloc(&masses, count);
        cudaMemcpy(masses, host, count * sizeof(double), cudaMemcpyHostToDevice);
    """
    fixed = """
        cudaMalloc(&masses, count * sizeof(double));
        cudaMemcpy(masses, host, count * sizeof(double), cudaMemcpyHostToDevice);
    """

    def on_work(self, work: Work) -> None:
        for trespass in work.trespasses:
            if trespass.offence in (Offence.OVERRUN, Offence.LIKELY_OVERRUN) and trespass.buffer:
                self._report_kernel(work, trespass, trespass.buffer)
        for operand in work.operands:
            buffer = operand.live
            # A pool rounds a block up, and tells the program so.
            slack = max(0, buffer.allocated.handle - buffer.size) if buffer and buffer.segment else 0
            if buffer and operand.extent.end > buffer.end + slack and buffer.origin not in _OPEN_ENDED:
                self._report(work.event, operand, buffer)

    def explain_failure(self, event: Event) -> bool:
        for operand in self.state.operands(event):
            buffer = operand.live
            if not buffer and operand.actual != Side.HOST and operand.declared != Side.ARRAY:
                below = self.state.memory.live.at_or_below(operand.extent.begin)
                buffer = below if below and operand.extent.begin - below.end < max(below.size, _NEARBY) else None
            if buffer and buffer.origin != Origin.ARRAY and operand.extent.end > buffer.end:
                return self._report(event, operand, buffer)
        return False

    def _report_kernel(self, work: Work, trespass: Trespass, buffer: Buffer) -> None:
        assert work.launch is not None
        event, neighbour, is_before = trespass.event, trespass.neighbour, trespass.event.address < buffer.address
        edge = "before the start" if is_before else "past the end"
        cause = [f"Its accesses go on to {exact_bytes(trespass.reach)} {edge}."] if trespass.reach > event.size else []
        fix = "check the index against the buffer's size in the kernel, or allocate what the kernel uses"
        threads, elements = math.prod(work.launch.grid) * math.prod(work.launch.block), buffer.size // (event.size or 1)
        if is_before:
            fix = "check the lowest index that the kernel computes, at the border of its data above all"
        elif elements < threads and trespass.reach == (threads - elements) * event.size:
            cause.append(f"The launch has {threads:,} threads for {elements:,} elements.")
            fix = "let the threads past the end return early: if (i >= n) return;"
        elif trespass.reach == event.size:
            cause.append("That is one element too many: is there a <= where < was meant?")
        if trespass.offence is Offence.LIKELY_OVERRUN and neighbour:
            cause.append(
                f"It lands in {neighbour.label}, which the kernel was given too, so that could be meant. But the same "
                f"instruction runs up to the edge of {buffer.label}, and then only part of the way on."
            )
        elif not trespass.faults:
            there = f"{neighbour.label}, which the kernel was not given" if neighbour else "padding or another buffer"
            cause.append(f"The GPU does not fault, since there is memory there: {there}.")
        places = [*self.tell.trespass(work, trespass), self.tell.allocated(buffer)]
        if neighbour:
            places.append(
                self.tell.step(neighbour.allocated, f"its neighbour, {neighbour.describe()}, is what gets hit")
            )
        self.report(
            "error" if trespass.offence is Offence.OVERRUN else "warning",
            f"a kernel {'writes' if event.flags & Flag.WRITE else 'reads'} {edge} of a buffer",
            places,
            " ".join(cause),
            fix,
            buffer,
        )

    def _report(self, event: Event, operand: Operand, buffer: Buffer) -> bool:
        extent, offset = operand.extent, operand.extent.begin - buffer.address
        amount = exact_bytes(event.size)
        if extent.height * extent.depth > 1:
            amount = f"{extent.height * extent.depth:,} rows of {exact_bytes(extent.width)}, {extent.pitch:,} apart,"
        verb = "writes" if operand.role == "destination" else "reads"
        start = f", starting {exact_bytes(offset)} past its base" if offset else ""
        detail = (
            f"{verb} {amount} {'into' if verb == 'writes' else 'from'} {buffer.label} of "
            f"{exact_bytes(buffer.size)}{start}"
        )
        cause = f"The range ends {exact_bytes(extent.end - buffer.end)} past the end of the buffer."
        noun, needed = "copy" if event.op == Op.COPY else "memset", exact_bytes(extent.end - buffer.address)
        fix = f"keep the {noun} within the buffer, or allocate at least {needed}"
        ratio, rest = divmod(event.size, buffer.size)
        if not offset and not rest and ratio in (2, 4, 8, 16) and buffer.id:
            cause = (
                f"That is exactly {ratio} times the buffer: was it allocated with a count of elements instead of bytes?"
            )
            fix = f"multiply the size at {self.tell.line(buffer.allocated)} by the element size, or copy less"
        elif offset and event.size <= buffer.size and offset < buffer.size:
            cause += " The offset was added to the pointer but not taken from the size."
        if not event.result:
            cause += " The driver let it pass, so other memory was hit."
        message = f"a {noun} runs past the end of its {operand.role}"
        return self.report(
            "error", message, [self.tell.failure(event, detail), self.tell.allocated(buffer)], cause, fix, buffer
        )
