"""Decides which of the odd accesses that a deep run saw inside a kernel are mistakes, and of what kind."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from gpuinspect.analysis.deep.reorder_buffer import Observation
from gpuinspect.analysis.libraries import Role
from gpuinspect.analysis.model import Access, Buffer, Extent, Work
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace import cuda_errors
from gpuinspect.trace.events import ON_CHIP_BOUNDS, POSITION, Event, Flag, Origin, ProbeKind
from gpuinspect.trace.schema import Kind

_ALIGNMENT = 512  # of the driver and of pools: this close to a buffer there is nothing else
_NEARBY, _VECTOR = 4096, 16
_WINDOW = 1 << 24
_ADDRESS_FAULTS = (cuda_errors.ILLEGAL_ADDRESS, 714, 717)  # also a stack error, and an invalid address space
_ROWS_BY_CHANCE = 16  # small buffers of one size are evenly spaced too


class ViolationKind(Enum):
    OVERRUN = auto()
    LIKELY_OVERRUN = auto()  # into another of the kernel's own arguments
    STALE = auto()
    WILD = auto()
    MISALIGNED = auto()
    UNINITIALIZED = auto()  # unless something else has written there
    OUTSIDE_SHARED = auto()
    OUTSIDE_LOCAL = auto()


class BadAccess(NamedTuple):
    """An access inside a kernel that should not have been made."""

    kind: ViolationKind
    event: Event
    buffer: Buffer | None
    faults: bool = False
    neighbour: Buffer | None = None  # the live buffer that an overrun hit
    reach: int = 0  # how far an overrun goes, if that is known


class OnChipBounds(NamedTuple):
    """Of a block's shared memory or a thread's stack. They and the access's address are offsets in one window."""

    begin: int
    end: int
    reach: int  # where the launch's furthest access to shared memory ended, or 0

    @staticmethod
    def of(access: Event) -> OnChipBounds:
        return OnChipBounds(*ON_CHIP_BOUNDS.unpack_from(access.payload, POSITION.size))

    def offset_of(self, access: Event) -> int:
        """From `begin`. A negative index wraps around the window."""
        wraps = access.value == ProbeKind.OUTSIDE_SHARED and access.address >= _WINDOW // 2
        return access.address - _WINDOW * wraps - self.begin


class Footprint(NamedTuple):
    work: Work  # with the accesses that were seen; its buffers are as they were before it
    bad_accesses: list[BadAccess]


def _distance(buffer: Buffer, event: Event) -> int:
    return max(event.address - buffer.end, buffer.address - event.address - event.size, 0)


class BadAccesses:
    def __init__(
        self, state: ProcessState, work: Work, observation: Observation, extents: list[Extent], seen: list[Access]
    ) -> None:
        self._state = state
        self._work = work
        self._observation = observation
        self._runs = extents
        self._seen = seen
        self._given = {access.buffer: access.parameter for access in work.accesses}
        self.has_trusted = False  # something was passed over because the kernel is a library's
        self._faulted = observation.footprint.value == cuda_errors.ILLEGAL_ADDRESS

    def judge(self) -> tuple[list[BadAccess], list[Access]]:
        """Also the accesses that remain, without those that only hit a neighbour."""
        judges = {
            ProbeKind.STRAY: self._stray,
            ProbeKind.MISALIGNED: self._misaligned,
            ProbeKind.EARLY_READ: self._early_read,
            ProbeKind.SPILL_UP: self._spill,
            ProbeKind.SPILL_DOWN: self._spill,
            ProbeKind.OUTSIDE_SHARED: self._on_chip,
            ProbeKind.OUTSIDE_LOCAL: self._on_chip,
        }
        found: dict[tuple[ViolationKind, Buffer | None], BadAccess] = {}
        for event in self._observation.accesses:
            judge = judges.get(event.value) if len(event.payload) >= POSITION.size else None  # type: ignore[call-overload]
            if judge and (bad := judge(event)):
                known = found.get((bad.kind, bad.buffer))
                if not known or (event.flags & Flag.WRITE) > (known.event.flags & Flag.WRITE):
                    found[bad.kind, bad.buffer] = bad
        bad_accesses = list(found.values())
        # A wild pointer is only inferred from the fault, which anything else explains better.
        if explained := [
            bad for bad in bad_accesses if bad.kind not in (ViolationKind.WILD, ViolationKind.UNINITIALIZED)
        ]:
            bad_accesses = explained
        victims = {bad.neighbour for bad in bad_accesses if bad.neighbour not in self._given}
        return bad_accesses, [access for access in self._seen if access.buffer not in victims]

    def _misaligned(self, event: Event) -> BadAccess:
        return BadAccess(ViolationKind.MISALIGNED, event, self._state.memory.resolve(event.address)[0], faults=True)

    def _on_chip(self, event: Event) -> BadAccess | None:
        if len(event.payload) < POSITION.size + ON_CHIP_BOUNDS.size:
            return None
        state, work = self._state, self._work
        faults = self._observation.footprint.value in _ADDRESS_FAULTS
        # Tiled kernels load whole fragments, and discard what lies outside.
        is_tiled = state.is_framework_kernel(work) or state.passes_through(work.origin, Role.TILES)
        if is_tiled and not event.flags & Flag.WRITE and not faults:
            return None
        is_shared = event.value == ProbeKind.OUTSIDE_SHARED
        return BadAccess(
            ViolationKind.OUTSIDE_SHARED if is_shared else ViolationKind.OUTSIDE_LOCAL, event, None, faults
        )

    def _early_read(self, event: Event) -> BadAccess | None:
        buffer = self._state.memory.resolve(event.address)[0]
        return BadAccess(ViolationKind.UNINITIALIZED, event, buffer) if buffer and not buffer.freed else None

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

    def _overrun(self, event: Event, buffer: Buffer, neighbour: Buffer | None = None) -> BadAccess:
        run = self._run_from(buffer, event)
        reach = max(run.end - buffer.end, buffer.address - run.begin) if run else 0
        return BadAccess(ViolationKind.OVERRUN, event, buffer, self._faulted, neighbour, reach)

    def _stray(self, event: Event) -> BadAccess | None:
        state, work = self._state, self._work
        there, address = state.memory.resolve(event.address)
        if there and not there.freed and (address + event.size <= there.end or not there.id):
            return None
        segment = state.memory.allocation_at(event.address)
        in_pool = bool(segment and segment.pool)
        # A graph's own pool keeps its freed blocks for it. Frameworks drop temporaries just before they launch, and
        # their kernels count on the padding that their pool adds.
        if segment and in_pool and (work.event.flags & Flag.NODE or state.is_graph_memory(there or segment)):
            return None
        if in_pool and state.is_framework_kernel(work):
            self.has_trusted = True
            return None
        used = [access.buffer for access in (*self._seen, *work.accesses) if access.buffer.id]
        nearest = there if there and not there.freed else min(used, key=lambda b: _distance(b, event), default=None)
        # A kernel that talks to the host may have been handed memory that was allocated after its launch.
        may_be_unknown = event.flags & Flag.DOUBTFUL or (work.signature and work.signature.signals)
        certain = in_pool or self._faulted or not may_be_unknown
        if not in_pool and self._may_be_from_malloc(event, there if there and there.freed else nearest):
            return None
        if there and there.freed:
            is_given = any(stale == there for _, stale in work.stale_arguments)
            run = nearest and self._run_from(nearest, event)
            if nearest and run and not is_given and (run.height == 1 or run.height > _ROWS_BY_CHANCE):
                return self._overrun(event, nearest)
            return BadAccess(ViolationKind.STALE, event, there, self._faulted) if certain or is_given else None
        # Some systems let a GPU reach all host memory, and what surrounds a registered buffer is that.
        nearest = nearest if nearest and (nearest.origin != Origin.REGISTERED or self._faulted) else None
        if nearest and _distance(nearest, event) < self._reach(nearest, event, certain):
            is_padding = not event.flags & Flag.WRITE and not self._faulted and state.is_framework_kernel(work)
            return None if is_padding and _distance(nearest, event) < _VECTOR else self._overrun(event, nearest)
        # Without a fault it is the device heap, or other memory that no call announces.
        return BadAccess(ViolationKind.WILD, event, None, faults=True) if self._faulted else None

    def _may_be_from_malloc(self, event: Event, nearby: Buffer | None) -> bool:
        """With HMM or ATS that is legal. It can adjoin a buffer of host memory, or take a freed one's place."""
        if self._faulted or not self._work.stream.context.reaches_pageable_memory or not nearby:
            return False
        return nearby.kind != Kind.DEVICE and (nearby.freed is not None or not self._run_from(nearby, event))

    def _reach(self, buffer: Buffer, event: Event, certain: bool) -> int:
        """How far from a buffer an access is still put down to it."""
        if self._faulted or self._run_from(buffer, event):
            return max(buffer.size, _NEARBY)
        return _NEARBY if certain else _ALIGNMENT

    def _spill(self, event: Event) -> BadAccess | None:
        """Both buffers are live, so only the kernel's arguments can tell that it did not mean to cross over."""
        state, work, upwards = self._state, self._work, event.value == ProbeKind.SPILL_UP
        hit = state.memory.resolve(event.address)[0]
        source = state.memory.resolve(event.address - 1 if upwards else event.address + event.size)[0]
        if not hit or not source or hit == source or hit.freed or source not in self._given or not work.launch:
            return None
        if Origin.VIRTUAL in (hit.origin, source.origin) or not hit.id or state.is_framework_kernel(work):
            return None
        if state.is_graph_memory(source):
            return None
        run = self._run_from(source, event)
        if hit in self._given:
            in_struct = any((parameter := self._given[end]) and parameter.is_struct for end in (hit, source))
            return None if in_struct else BadAccess(ViolationKind.LIKELY_OVERRUN, event, source, False, hit)
        if not run or any(a.extent.end > run.end or a.extent.begin < run.begin for a in self._seen if a.buffer == hit):
            return None
        stops_inside = run.end < hit.end if upwards else run.begin > hit.address
        signature = work.launch.signature
        reads_nothing = all(access.writes and not access.atomic for access in self._seen)
        cannot_know_it = (reads_nothing or signature.is_plain) and not state.has_pointers_in_symbols
        has_table = any(p.is_pointer and (not p.element_size or "**" in p.type) for p in signature.parameters)
        return self._overrun(event, source, hit) if cannot_know_it or (stops_inside and not has_table) else None
