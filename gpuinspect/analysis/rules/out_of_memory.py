import struct
from collections import Counter
from dataclasses import replace

from gpuinspect.analysis.findings import Findings
from gpuinspect.analysis.model import Buffer
from gpuinspect.analysis.rule import Needs, Rule
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace import cuda_errors
from gpuinspect.trace.events import Event, Op, Origin
from gpuinspect.trace.schema import Kind
from gpuinspect.wording import format_bytes

_MEMORY_INFO = struct.Struct("<QQ")
_HOLDERS_SHOWN = 3
_NEGATIVE = 2**63


class OutOfMemory(Rule):
    """An allocation failed for lack of memory.

    The finding gives the size that was asked for, what was free, and which lines held the rest. A request beyond the
    whole GPU is usually a negative or uninitialized size. If the same line, or a pool, tries again and succeeds, it is
    only a note. So it is if the program allocates something else instead, has no later failure, and exits with
    code 0.
    """

    name = "out-of-memory"
    needs = Needs.NOTHING
    precedence = 80
    faulty = """
        int rows = -1;  // the default
        cudaMalloc(&table, rows * row_bytes);
    """
    fixed = """
        if (rows < 0) rows = default_rows;
        cudaMalloc(&table, rows * row_bytes);
    """

    def __init__(self, state: ProcessState, findings: Findings) -> None:
        super().__init__(state, findings)
        self._survived: dict[int, Event] = {}  # by stack

    def on_retry(self, failure: Event) -> None:
        self._make_note(failure, "an allocation ran out of memory, and a second attempt succeeded")

    def on_other_allocation(self, failure: Event) -> None:
        if failure.size < _NEGATIVE:
            self._survived[failure.stack] = failure

    def review(self, time: int, final: bool) -> None:
        """Only the end tells a fallback from a failure that the program did not notice."""
        state, failures = self.state, self._survived.values()
        if final and state.has_succeeded and any(failure.seq == state.last_mistake for failure in failures):
            for failure in failures:
                self._make_note(failure, "an allocation ran out of memory, and the program made do with other memory")

    def _make_note(self, failure: Event, message: str) -> None:
        if finding := self.findings.get(key := self.key(failure.stack)):
            self.findings.put(key, replace(finding, severity="note", message=message))

    def explain_failure(self, event: Event) -> bool:
        if event.result != cuda_errors.OUT_OF_MEMORY:
            return False
        asked = format_bytes(event.size)
        places = [self.tell.failure(event, f"asks for {asked}" if event.op == Op.ALLOCATE else "needs memory")]
        on_host = event.op == Op.ALLOCATE and event.value in (Origin.PINNED, Origin.REGISTERED)
        kinds = (Kind.PINNED, Kind.MAPPED) if on_host else (Kind.DEVICE,)
        context = self.state.contexts.get(event.context)
        device = context.device if context else -1
        held: Counter[int] = Counter()
        examples: dict[int, Buffer] = {}
        cached = 0
        for buffer in (
            *sorted(self.state.memory.allocations(), key=lambda buffer: buffer.id),
            *self.state.memory.blocks(),
        ):
            if not buffer.id or buffer.kind not in kinds or not (on_host or buffer.context.device == device):
                continue
            cached += 0 if not buffer.pool else -buffer.size if buffer.is_block else buffer.size
            if buffer.is_block or not buffer.pool:
                held[buffer.allocated.stack] += buffer.size
                examples.setdefault(buffer.allocated.stack, buffer)
        for stack, size in held.most_common(_HOLDERS_SHOWN):
            places.append(self.tell.step(examples[stack].allocated, f"{format_bytes(size)} from here is live"))

        cause = (
            f"The process holds {format_bytes(held.total())} of {'page-locked host' if on_host else 'device'} memory."
        )
        cause += f" Its pools keep {format_bytes(cached)} more, unused." if cached else ""
        fix = "free what is no longer needed before this call, or work in smaller pieces"
        total = 2**48
        if len(event.payload) == _MEMORY_INFO.size and not on_host:
            free, total = _MEMORY_INFO.unpack(event.payload)
            rest = format_bytes(max(0, total - free - held.total() - cached))
            cause = (
                f"{format_bytes(free)} of {format_bytes(total)} was free. {cause} Contexts and other "
                f"processes hold {rest}."
            )
        if event.op == Op.ALLOCATE and event.size > total:
            is_negative = event.size >= _NEGATIVE
            suspicion = f"is {event.size - 2**64:,} as a signed number" if is_negative else "could never fit"
            cause += f" The size {suspicion}: look for a negative, overflowed or uninitialized factor."
            fix = "check how the size is computed; if it is meant, work in smaller pieces"
        message = (
            f"an allocation of {asked} ran out of memory" if event.op == Op.ALLOCATE else "a call ran out of memory"
        )
        return self.report("error", message, places, cause, fix)
