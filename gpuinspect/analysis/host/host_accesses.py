"""Host accesses to memory that GPU work had not finished with, gathered until there is enough to judge them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import chain

from gpuinspect.analysis.core.process import Core
from gpuinspect.analysis.explain.advice import Reason, why_unordered
from gpuinspect.analysis.host.instructions import access_width, computes_with, is_atomic, loops_back
from gpuinspect.analysis.kernel_code.knowledge import CHANGES, TOUCHES, UNKNOWN_USE, KernelUse
from gpuinspect.analysis.libraries import Role, roles_of_frame
from gpuinspect.analysis.model import Access, Buffer, Work
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import EVIDENCE_BYTES, INSTRUCTION_BYTES, Event, Flag

_READS_THAT_ARE_POLLING = 8
# Only a line's first keyword counts, which neither a comment nor a name can be.
_LOOP_CONDITION = re.compile(r"(/\*.*?\*/|[\s}])*+while\b")


@dataclass(slots=True)
class HostAccess:
    event: Event
    width: int
    baseline: bytes | None  # before the kernel could run
    seen: bytes  # just before the access
    left: bytes | None = None  # what was there last, if that is not what the host left
    changed_by_gpu: bool = False
    is_settled: bool = False  # no more evidence will come
    stayed_the_same: bool = False  # from the access until the work was complete

    def add_evidence(self, event: Event) -> None:
        expected, final = event.payload[: self.width], event.payload[EVIDENCE_BYTES:][: self.width]
        if expected != final and not event.flags & Flag.TAINTED:
            self.changed_by_gpu, self.left = True, final
        if not event.flags & Flag.UNFINISHED:
            self.is_settled, self.stayed_the_same = True, expected == final


@dataclass(eq=False, slots=True)
class HostConflict:
    """One line's accesses to one buffer, while one piece of work had it."""

    use: Access
    unordered_work: list[Work]  # all the unfinished work that had those bytes
    reason: Reason
    code: KernelUse  # what the kernel does with the buffer
    host_accesses: list[HostAccess] = field(default_factory=list)
    is_polling: bool = False

    @property
    def first(self) -> Event:
        return self.host_accesses[0].event

    @property
    def writes(self) -> bool:
        return bool(self.first.flags & Flag.WRITE)


class HostAccesses:
    def __init__(self, core: Core, state: ProcessState) -> None:
        self._core, self._state = core, state
        self._conflicts: dict[Hashable, HostConflict] = {}
        self._awaiting_evidence: dict[int, HostAccess] = {}
        self._undecided: dict[int, HostConflict] = {}  # by thread: its latest read, which may turn out to be polling

    def add(self, event: Event) -> HostConflict | None:
        """The conflict, if this access begins one."""
        state = self._state
        buffer = state.memory.resolve(event.address)[0]
        # The driver's threads do some copies themselves, and run the host nodes of graphs.
        is_drivers_own = not event.value and state.passes_through(event.stack, Role.DRIVER)
        if not buffer or len(event.payload) < INSTRUCTION_BYTES + 2 * EVIDENCE_BYTES or is_drivers_own:
            return None
        if (earlier := self._undecided.get(event.thread)) and earlier.first.stack != event.stack:
            self.decide(event.thread)
        if not (uses := state.conflicts_with_host(event)):
            return None
        # How a library shares its own buffers with its kernels is its own affair.
        if state.inside_cuda_library(buffer.allocated) and state.inside_cuda_library(event):
            self._complete(use.work for use in uses)
            return None
        # So is what it does within one call, with a workspace that it was lent.
        if state.inside_cuda_library(event):
            line = state.line_of(event.stack)
            if not (uses := [use for use in uses if state.line_of(use.work.event.stack) != line]):
                return None
        needed = TOUCHES if event.flags & Flag.WRITE else CHANGES
        if not (uses := [use for use in uses if not use.parameter or self._code_of(use).may(needed)]):
            return None
        # A copy is certain, a kernel is not; and a kernel that may write says more than one that cannot.
        use = max(uses, key=lambda use: (use.parameter is None, use.writes, use.work.id, use.work.step))
        key = event.thread, state.catalog.place(event.stack), event.flags & Flag.WRITE, use
        if is_new := key not in self._conflicts:
            works, reason = [use.work for use in uses], why_unordered(state, use.work, event)
            self._conflicts[key] = HostConflict(use, works, reason, self._code_of(use))
        conflict = self._conflicts[key]
        conflict.host_accesses.append(self._measure(event, buffer))
        if use.work.launch and is_atomic(event.payload[:INSTRUCTION_BYTES]):
            conflict.is_polling = True
            self._complete(conflict.unordered_work)
        elif not event.flags & (Flag.WRITE | Flag.SYSTEM_CALL):
            self._undecided[event.thread] = conflict
            self._core.ask("watch_thread", event.thread)
            if len(conflict.host_accesses) == _READS_THAT_ARE_POLLING:
                self.decide(event.thread)
        return conflict if is_new else None

    def add_evidence(self, event: Event) -> None:
        if (access := self._awaiting_evidence.get(event.handle)) and len(event.payload) == 2 * EVIDENCE_BYTES:
            access.add_evidence(event)
            if access.is_settled:
                del self._awaiting_evidence[event.handle]

    def decide(self, thread: int) -> None:
        """A host that polls is synchronizing by hand, so the work that it polled counts as complete."""
        conflict = self._undecided.pop(thread, None)
        if conflict and self._is_polling(conflict):
            conflict.is_polling = True
            self._complete(conflict.unordered_work)

    def may_be_polling(self) -> bool:
        return any(map(self._is_polling, list(self._undecided.values())))

    def decide_all(self) -> None:
        for thread in list(self._undecided):
            self.decide(thread)

    def forget_finished(self) -> None:
        conflicts = self._conflicts.items()
        self._conflicts = {key: own for key, own in conflicts if not self._state.is_finished(own.use.work)}

    def _code_of(self, use: Access) -> KernelUse:
        return self._state.use_by_kernel(use.work, use.buffer) if use.parameter else UNKNOWN_USE

    def _complete(self, works: Iterable[Work]) -> None:
        for clock, tick, follows in (work.point for work in works):
            self._core.ask("complete", clock, tick, *chain.from_iterable(follows.items()))

    def _measure(self, event: Event, buffer: Buffer) -> HostAccess:
        code, values = event.payload[:INSTRUCTION_BYTES], event.payload[INSTRUCTION_BYTES:]
        width = min(event.size or access_width(code), EVIDENCE_BYTES, buffer.end - event.address)
        baseline = values[:width] if event.flags & Flag.HAS_BASELINE else None
        access = HostAccess(event, width, baseline, values[EVIDENCE_BYTES:][:width], is_settled=not event.handle)
        access.changed_by_gpu = baseline not in (None, access.seen) and not event.flags & Flag.DOUBTFUL
        if event.handle:
            self._awaiting_evidence[event.handle] = access
        return access

    def _is_polling(self, conflict: HostConflict) -> bool:
        reads, catalog = conflict.host_accesses, self._state.catalog
        if any(read.event.address != conflict.first.address or read.width > 8 for read in reads):
            return False
        if reads[0].seen != reads[-1].seen:
            return True
        if computes_with(code := conflict.first.payload[:INSTRUCTION_BYTES]):
            return False
        if len(reads) >= _READS_THAT_ARE_POLLING:
            return True
        # The GPU may have been so quick that the loop ended on its first read. Then only the code can tell.
        first, frames = reads[0], catalog.frames(conflict.first.stack)
        if any(Role.ATOMICS in roles_of_frame(frame) for frame in frames[:3]):
            return True
        location = catalog.location(conflict.first.stack)
        # The loops inside memcpy or NumPy say nothing about their caller.
        in_callee = location and location.line and location.module != frames[0].module
        if not in_callee and loops_back(code):
            return True
        # Each of these is true of many a plain race too.
        saw_news = first.baseline != first.seen or bool(first.event.flags & Flag.DOUBTFUL)
        is_loop_condition = bool(_LOOP_CONDITION.match(catalog.source_line(location)))
        return saw_news + is_loop_condition + conflict.use.signals >= 2
