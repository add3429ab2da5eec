"""Puts what a deep run saw a kernel do in the place of what its arguments suggest."""

from __future__ import annotations

from collections.abc import Iterator

from gpuinspect.analysis.deep.bad_accesses import Trespasses
from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.kernel_code.signatures import SOME_BYTES
from gpuinspect.analysis.model import Access, Buffer, Observation, Work
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import STRETCH, Flag
from gpuinspect.trace.schema import Mode

_READ, _ATOMIC = 0, 2
_MOST_NAMED = 3
_SHORTFALLS = (
    (Flag.UNSEEN, "could not be patched, so only their arguments were checked"),
    (Flag.PARTIAL, "touched more memory at once than can be summed up, so races with them may be missed"),
    (Flag.UNFINISHED, "had not finished in time, so which bytes they used is unknown"),
)


def _clipped(extent: Extent, begin: int, end: int) -> Extent | None:
    """The part between two addresses. A row that they cut is left out, unless it is the only one."""
    if extent.height > 1:
        first = max(0, -((extent.begin - begin) // extent.pitch))
        last = min(extent.height, (end - extent.width - extent.begin) // extent.pitch + 1)
        if first < last:
            return extent._replace(begin=extent.begin + first * extent.pitch, height=last - first)
    start = extent.first_byte_from(begin)
    if start is None or start >= end:
        return None
    row_end = (
        start + extent.width - ((start - extent.begin) % extent.pitch if extent.height > 1 else start - extent.begin)
    )
    return Extent(start, min(row_end, end) - start)


class Footprints:
    def __init__(self, state: ProcessState) -> None:
        self._state = state
        self._short: dict[str, dict[str, None]] = {}  # names of kernels, by what went wrong

    def apply(self, work: Work, observation: Observation, last_opaque_launch: int) -> None:
        """`last_opaque_launch` is the one before this."""
        state, flags = self._state, observation.footprint.flags
        self._name_shortfall(work, flags)
        if flags & Flag.UNSEEN:
            return
        given = {access.buffer: access for access in work.accesses}
        extents, seen = [], []
        payload = observation.footprint.payload
        for begin, width, pitch, rows, mode, exact in STRETCH.iter_unpack(
            payload[: len(payload) - len(payload) % STRETCH.size]
        ):
            if not width or not rows or (rows > 1 and pitch < width):
                continue
            extents += [Extent(begin, width, rows, 1, pitch)] * bool(exact)
            for buffer, part in self._parts(Extent(begin, width, rows, 1, pitch)):
                access = Access(work, buffer, part, mode != _READ, None if exact else SOME_BYTES)
                access.atomic = mode == _ATOMIC
                access.given_as = given[buffer].parameter if buffer in given else None
                seen.append(access)
        work.trespasses, seen = Trespasses(state, work, observation, extents, seen).judge()
        work.is_observed = not flags & (Flag.PARTIAL | Flag.UNFINISHED)
        touched, possible = {access.buffer for access in seen}, work.accesses
        self._write_rows(work, seen)
        work.arguments = list(given.values())
        if work.is_observed:
            work.dangling = []
            # No patch sees a tensor copy, whose descriptor is passed as a large struct.
            possible = [a for a in possible if a.parameter and a.parameter.is_large and a.buffer not in touched]
            # A library may keep such descriptors in device memory too.
            if any(access.writes for access in (*seen, *possible)) or not state.is_framework_kernel(work):
                state.last_opaque_launch = last_opaque_launch
        elif work.trespasses:
            work.dangling = []
        work.seen = [*seen, *possible]

    def _parts(self, extent: Extent) -> Iterator[tuple[Buffer, Extent]]:
        memory = self._state.memory
        extent = extent._replace(begin=memory.resolve(extent.begin)[1])
        for allocation in memory.live.overlapping(extent.begin, extent.end):
            begin, end = max(extent.begin, allocation.address), min(extent.end, allocation.end)
            for buffer in memory.live_blocks(begin, end) if allocation.pool else [allocation]:
                if part := _clipped(extent, max(begin, buffer.address), min(end, buffer.end)):
                    yield buffer, part

    def _write_rows(self, work: Work, seen: list[Access]) -> None:
        bounds: dict[tuple[Buffer, int], tuple[int, int]] = {}
        for access in seen:
            key = (
                access.buffer,
                Mode.READ | Mode.WRITTEN if access.atomic else Mode.WRITTEN if access.writes else Mode.READ,
            )
            begin, end = bounds.get(key, (access.extent.begin, 0))
            bounds[key] = min(begin, access.extent.begin), max(end, access.extent.end)
        self._state.ledger.rows["uses"] += [
            (work.id, buffer.id, mode, begin - buffer.address, end - buffer.address)
            for (buffer, mode), (begin, end) in bounds.items()
            if buffer.id
        ]

    def _name_shortfall(self, work: Work, flags: int) -> None:
        what = next((text for flag, text in _SHORTFALLS if flags & flag), None)
        if what and work.launch and not flags & Flag.FAULTED:
            names = self._short.setdefault(what, {})
            names[work.launch.signature.kernel.short_name] = None
            listed = ", ".join(list(names)[:_MOST_NAMED])
            more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
            text = f"some kernels {what}: {listed}{more}"
            self._state.ledger.remark((self._state.process, what), work.event.start, text, gap=True)
