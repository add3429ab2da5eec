"""What a rule is. Its docstring and examples are the text of `gpuinspect explain` and of docs/rules.md."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Flag, auto
from typing import ClassVar

from gpuinspect.analysis.deep.bad_accesses import Footprint
from gpuinspect.analysis.explain.story_builder import StoryBuilder
from gpuinspect.analysis.findings import Findings
from gpuinspect.analysis.host.host_accesses import HostConflict
from gpuinspect.analysis.model import Access, Buffer, Operand, StaleArgument, Stream, Work
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.timing.window import Window
from gpuinspect.trace.events import Event
from gpuinspect.trace.findings import Finding, Place


class Needs(Flag):
    """What a run must have had for the absence of a rule's findings to mean something."""

    NOTHING = 0
    HISTORY = auto()  # no lost events, which would mislead it
    FULL_SIGHT = auto()  # no gaps: it does more than explain a failed call or a crash
    HOST_GUARD = auto()
    DEEP_FOR_KERNELS = auto()  # `--deep`, where a kernel is involved
    GPU_TIMES = auto()  # which `--deep` does without


class Rule:
    """The core calls a hook for the first incident of each kind at each stack, and counts the repeats itself.

    So a verdict may depend on the operation, its flags, stack and kernel, a copy's sides and the power of two of its
    size, and the kinds and origins of its buffers; and on the stacks that allocated and freed a buffer that the hook is
    about. It may not depend on addresses, times or how often the hook has been called.
    """

    name: ClassVar[str]
    faulty: ClassVar[str]
    fixed: ClassVar[str]
    needs: ClassVar[Needs] = Needs.HISTORY
    # Rules are called from the lowest number up. A failed call or a crash goes to the first that can explain it.
    precedence: ClassVar[int] = 1000

    def __init_subclass__(cls) -> None:
        if unknown := [name for name in vars(cls) if name.startswith("on_") and not hasattr(Rule, name)]:
            raise TypeError(f"{cls.__name__}.{unknown[0]} would never be called: Rule has no such hook")

    def __init__(self, state: ProcessState, findings: Findings) -> None:
        self.state, self.findings = state, findings
        self.tell = StoryBuilder(state)
        self._keys_by_cause: dict[Hashable, Hashable] = {}

    @property
    def is_active(self) -> bool:
        return not (Needs.HISTORY in self.needs and self.state.events_lost)

    def key(self, stack: int, *more: Hashable) -> Hashable:
        """Findings are told apart by their line."""
        return self.state.process, self.name, self.state.line_of(stack), *more

    def finding(
        self, severity: str, message: str, places: Sequence[Place], cause: str, fix: str, buffer: Buffer | None = None
    ) -> Finding:
        return Finding(
            self.name, severity, message, tuple(places), cause, fix, buffer.id if buffer else 0, 1, self.state.process
        )

    def report(
        self,
        severity: str,
        message: str,
        places: Sequence[Place],
        cause: str,
        fix: str,
        buffer: Buffer | None = None,
        root: Hashable = None,
    ) -> bool:
        """Occurrences on one line, or with one `root`, are one finding. Always True, for `explain_failure`."""
        if self.is_active:
            key = self.key(places[0].stack)
            key = key if root is None else self._keys_by_cause.setdefault(root, key)
            self.findings.add(key, self.finding(severity, message, places, cause, fix, buffer))
        return True

    def on_work(self, work: Work) -> None:
        """A launch, copy or memset."""

    def on_stale_argument(self, work: Work, argument: StaleArgument) -> None:
        pass

    def on_stale_operand(self, work: Work, operand: Operand) -> None:
        """The driver has accepted a copy or memset of freed memory."""

    def on_out_of_range(self, work: Work, operand: Operand) -> None:
        """The driver has accepted a copy or memset that runs past its buffer."""

    def on_other_context(self, access: Access) -> None:
        """The buffer belongs to another context than the work."""

    def on_unwritten_read(self, access: Access) -> None:
        """A copy to the host reads bytes that nothing can have written."""

    def on_unordered_access(self, earlier: Access, later: Access) -> None:
        """Nothing orders two uses of the same bytes, and one may write.

        After a report from this hook or the next two, the work's other conflicts are left out.
        """

    def on_possible_race(self, earlier: Access, later: Access) -> None:
        """Nothing orders two uses of a buffer, and only a kernel's machine code can tell whether they meet.

        For two stacks it is called with the first few different offsets, shapes and arguments.
        """

    def on_block_reuse(self, earlier: Access, later: Access) -> None:
        """Nothing orders a block's first use after a use of the block that was in its place."""

    def on_early_use(self, access: Access, allocated_on: Stream) -> None:
        """Nothing orders a use of stream-ordered memory after its allocation."""

    def on_free_in_use(self, use: Access, free: Event, stream: Stream) -> None:
        """Nothing orders a stream-ordered free after a use."""

    def on_free_in_flight(self, use: Access, free: Event) -> None:
        """A free that does not wait for the GPU comes while a use is unfinished."""

    def on_destroyed_handle(self, event: Event) -> None:
        """A call is about to be given one."""

    def on_late_call(self, event: Event) -> None:
        """It failed because CUDA had shut down."""

    def on_registered_free(self, free: Event, buffer: Buffer) -> None:
        """The host's allocator gets back memory that is registered."""

    def on_partly_copied(self, buffer: Buffer, count: int, is_source: bool) -> None:
        """An allocation's life is over, and copies from it or to it reached only a whole fraction of it."""

    def on_export(self, event: Event, buffer: Buffer | None) -> None:
        """An IPC handle is made for a buffer, or else for an event."""

    def on_export_freed(self, buffer: Buffer) -> None:
        pass

    def on_uncaptured_work(self, access: Access, captured: Event, begin: Event, is_same_address: bool) -> None:
        """A capture has ended, during which its thread also ran work on one of its buffers."""

    def on_lost_block(self, node: Work, argument: StaleArgument, address: int, present: Buffer | None) -> None:
        """A replay has the address of a block that was live at the capture, and has been freed since."""

    def on_freed_host_operand(self, node: Work, operand: Operand, free: Event) -> None:
        """A replay copies pageable memory that has been freed since the capture."""

    def on_device_flags(self, event: Event) -> None:
        pass

    def on_guard_lifted(self, buffer: Buffer) -> None:
        """The guard has stopped watching a buffer that work still has. Once for each buffer."""

    def on_footprint(self, footprint: Footprint) -> None:
        """Every launch of a deep run. `on_work` then gets every copy and memset too."""

    def on_host_conflict(self, conflict: HostConflict) -> None:
        """Every one, as it begins. Its evidence goes on growing."""

    def on_collected_pile(self, block: Buffer, count: int, size: int) -> None:
        """One run of Python's cycle collector is freeing many blocks from one stack, which had `count` and `size`."""

    def on_retry(self, failure: Event) -> None:
        """A second attempt at an allocation that ran out of memory has succeeded."""

    def on_other_allocation(self, failure: Event) -> None:
        """The next allocation of a thread that ran out of memory has succeeded, but was no second attempt."""

    def on_timing(self, window: Window) -> None:
        """All the waits and copies of a part of the run. Unlike the other hooks, it may judge by times and counts."""

    def explain_failure(self, event: Event) -> bool:
        """True if this rule accounts for the failed call. Later rules are then not asked."""
        return False

    def explain_crash(self, event: Event) -> bool:
        return False

    def review(self, time: int, final: bool) -> None:
        """Called now and then, and a last time when the process has ended."""
