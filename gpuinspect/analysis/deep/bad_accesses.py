"""Decides which of the odd accesses that a deep run saw inside a kernel are mistakes, and of what kind."""

from __future__ import annotations

from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.model import Access, Buffer, Observation, Offence, Trespass, Work
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace import cuda_errors
from gpuinspect.trace.events import POSITION, Event, Flag, Oddity, Origin

_ALIGNMENT = 512  # of the driver and of pools: this close to a buffer there is nothing else
_NEARBY, _VECTOR = 4096, 16
_ROWS_BY_CHANCE = 16  # small buffers of one size are evenly spaced too


def _distance(buffer: Buffer, event: Event) -> int:
    return max(event.address - buffer.end, buffer.address - event.address - event.size, 0)


class Trespasses:
    def __init__(
        self, state: ProcessState, work: Work, observation: Observation, extents: list[Extent], seen: list[Access]
    ) -> None:
        self._state = state
        self._work = work
        self._observation = observation
        self._runs = extents
        self._seen = seen
        self._given = {access.buffer: access.parameter for access in work.accesses}
        self._faulted = observation.footprint.value == cuda_errors.ILLEGAL_ADDRESS

    def judge(self) -> tuple[list[Trespass], list[Access]]:
        """Also the accesses that remain, without those that only hit a neighbour."""
        judges = {
            Oddity.STRAY: self._stray,
            Oddity.MISALIGNED: self._misaligned,
            Oddity.EARLY_READ: self._early_read,
            Oddity.SPILL_UP: self._spill,
            Oddity.SPILL_DOWN: self._spill,
        }
        found: dict[tuple[Offence, Buffer | None], Trespass] = {}
        for event in self._observation.accesses:
            judge = judges.get(event.value) if len(event.payload) == POSITION.size else None  # type: ignore[call-overload]
            if judge and (trespass := judge(event)):
                known = found.get((trespass.offence, trespass.buffer))
                if not known or (event.flags & Flag.WRITE) > (known.event.flags & Flag.WRITE):
                    found[trespass.offence, trespass.buffer] = trespass
        trespasses = list(found.values())
        # A wild pointer is only inferred from the fault, which anything else explains better.
        if explained := [t for t in trespasses if t.offence not in (Offence.WILD, Offence.UNINITIALIZED)]:
            trespasses = explained
        victims = {t.neighbour for t in trespasses if t.neighbour not in self._given}
        return trespasses, [access for access in self._seen if access.buffer not in victims]

    def _misaligned(self, event: Event) -> Trespass:
        return Trespass(Offence.MISALIGNED, event, self._state.memory.resolve(event.address)[0], faults=True)

    def _early_read(self, event: Event) -> Trespass | None:
        buffer = self._state.memory.resolve(event.address)[0]
        return Trespass(Offence.UNINITIALIZED, event, buffer) if buffer and not buffer.freed else None

    def _run_from(self, buffer: Buffer, event: Event) -> Extent | None:
        """Evenly spaced accesses that lead from inside the buffer to this one."""
        leading = (run for run in self._runs if run.begin < buffer.end and buffer.address < run.end)
        return next(
            (
                run
                for run in leading
                if run.first_byte_from(event.address + event.size - 1) == event.address + event.size - 1
            ),
            None,
        )

    def _overrun(self, event: Event, buffer: Buffer, neighbour: Buffer | None = None) -> Trespass:
        run = self._run_from(buffer, event)
        reach = max(run.end - buffer.end, buffer.address - run.begin) if run else 0
        return Trespass(Offence.OVERRUN, event, buffer, self._faulted, neighbour, reach)

    def _stray(self, event: Event) -> Trespass | None:
        state, work = self._state, self._work
        there, address = state.memory.resolve(event.address)
        if there and not there.freed and (address + event.size <= there.end or not there.id):
            return None
        segment = state.memory.live.find(event.address)
        in_pool = bool(segment and segment.pool)
        # A graph's own pool keeps its freed blocks for it. Frameworks drop temporaries just before they launch, and
        # their kernels count on the padding that their pool adds.
        if in_pool and (work.event.flags & Flag.NODE or state.is_framework_kernel(work)):
            return None
        used = [access.buffer for access in (*self._seen, *work.accesses) if access.buffer.id]
        nearest = there if there and not there.freed else min(used, key=lambda b: _distance(b, event), default=None)
        # A kernel that talks to the host may have been handed memory that was allocated after its launch.
        may_be_unknown = event.flags & Flag.DOUBTFUL or (work.signature and work.signature.signals)
        certain = in_pool or self._faulted or not may_be_unknown
        if there and there.freed:
            is_given = any(stale is there for _, stale in work.dangling)
            run = nearest and self._run_from(nearest, event)
            if nearest and run and not is_given and (run.height == 1 or run.height > _ROWS_BY_CHANCE):
                return self._overrun(event, nearest)
            return Trespass(Offence.STALE, event, there, self._faulted) if certain or is_given else None
        # Some systems let a GPU reach all host memory, and what surrounds a registered buffer is that.
        nearest = nearest if nearest and (nearest.origin != Origin.REGISTERED or self._faulted) else None
        if nearest and _distance(nearest, event) < self._reach(nearest, event, certain):
            is_padding = not event.flags & Flag.WRITE and not self._faulted and state.is_framework_kernel(work)
            return None if is_padding and _distance(nearest, event) < _VECTOR else self._overrun(event, nearest)
        # Without a fault it is the device heap, or other memory that no call announces.
        return Trespass(Offence.WILD, event, None, faults=True) if self._faulted else None

    def _reach(self, buffer: Buffer, event: Event, certain: bool) -> int:
        """How far from a buffer an access is still put down to it."""
        if self._faulted or self._run_from(buffer, event):
            return max(buffer.size, _NEARBY)
        return _NEARBY if certain else _ALIGNMENT

    def _spill(self, event: Event) -> Trespass | None:
        """Both buffers are live, so only the kernel's arguments can tell that it did not mean to cross over."""
        state, work, upwards = self._state, self._work, event.value == Oddity.SPILL_UP
        hit = state.memory.resolve(event.address)[0]
        source = state.memory.resolve(event.address - 1 if upwards else event.address + event.size)[0]
        if not hit or not source or hit is source or hit.freed or source not in self._given or not work.launch:
            return None
        if Origin.VIRTUAL in (hit.origin, source.origin) or not hit.id or state.is_framework_kernel(work):
            return None
        run = self._run_from(source, event)
        if hit in self._given:
            in_struct = any((parameter := self._given[end]) and parameter.is_struct for end in (hit, source))
            return None if in_struct else Trespass(Offence.LIKELY_OVERRUN, event, source, False, hit)
        if not run or any(a.extent.end > run.end or a.extent.begin < run.begin for a in self._seen if a.buffer is hit):
            return None
        stops_inside = run.end < hit.end if upwards else run.begin > hit.address
        signature = work.launch.signature
        reads_nothing = all(access.writes and not access.atomic for access in self._seen)
        cannot_know_it = (reads_nothing or signature.is_plain) and not state.has_pointers_in_symbols
        has_table = any(p.is_pointer and (not p.element_size or "**" in p.type) for p in signature.parameters)
        return self._overrun(event, source, hit) if cannot_know_it or (stops_inside and not has_table) else None
