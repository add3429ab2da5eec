"""The driver's allocations under a stretch: which one each new block lies in, and where things are not ordinary."""

from __future__ import annotations

import numpy as np

from gpuinspect.analysis.bulk.ranges import HIGHEST_ADDRESS, NOWHERE, Numbers, Ranges, joined, place_in, ranges_of
from gpuinspect.analysis.bulk.stretch import Stretch, TooTangled
from gpuinspect.analysis.model import Buffer
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Flag, Op, Origin
from gpuinspect.trace.schema import Kind

_LEAST_EVENTS_PER_CALL = 64


def _is_ordinary(allocation: Buffer) -> bool:
    """Device memory whose uses concern nothing but the buffer that is pointed at."""
    is_mapping = allocation.origin is Origin.VIRTUAL and not allocation.pool
    return allocation.kind is Kind.DEVICE and not (allocation.alias or allocation.ready or is_mapping)


class Segments:
    def __init__(self, state: ProcessState, stretch: Stretch, named: Ranges, pointers: Numbers) -> None:
        """`named` covers the stretch's blocks and its `pointers`."""
        self._state, self._stretch, live = state, stretch, state.memory.live
        self.call_rows = np.flatnonzero(stretch.did(Op.ALLOCATE) | stretch.did(Op.FREE))
        if len(self.call_rows) * _LEAST_EVENTS_PER_CALL > stretch.size:
            raise TooTangled
        called = stretch.ranges(self.call_rows)
        self.allocations = live.meeting(joined(named, called))
        known, blocks = ranges_of(self.allocations), stretch.ranges(stretch.block_rows)

        # For each of the stretch's blocks. Its segment is an earlier one, or else made by the call in that row.
        place = place_in(known, blocks[0])
        self.earlier_id = np.array([*(a.id for a in self.allocations), 0], np.int64)[place]
        self.context_id = np.array([*(a.context.id for a in self.allocations), 0], np.int64)[place]
        self.made_in = np.full(len(place), NOWHERE)
        pools = joined(ranges_of([allocation for allocation in self.allocations if allocation.pool]))
        first, last = place_in(pools, blocks[0]), place_in(pools, blocks[1] - 1)
        self._has_home = (first != NOWHERE) & (first == last)
        self.changed = self._follow_calls(called, known, blocks)  # for each call, all that it may allocate or free

        is_odd = ~self._has_home | (stretch.length[stretch.block_rows] == 0)
        is_odd |= stretch["handle"][stretch.block_rows] >= HIGHEST_ADDRESS
        odd = joined((blocks[0][is_odd], blocks[1][is_odd]))
        strays = pointers[place_in(known, pointers) == NOWHERE]
        strays = strays[place_in(joined(self.changed), strays) == NOWHERE].tolist()
        # Freed memory, or an alias.
        stale = np.array([address for address in strays if state.memory.resolve(address)[0]], np.int64)
        unusual = [*live.meeting(odd), *(allocation for allocation in self.allocations if not _is_ordinary(allocation))]
        self.special = joined(odd, ranges_of(unusual), (stale, stale + 1))  # only the replay knows what happens there

    def _follow_calls(self, called: Ranges, known: Ranges, blocks: Ranges) -> Ranges:
        stretch = self._stretch
        begins, ends = np.append(known[0], called[0]), np.append(known[1], called[1])
        changed = called[0].copy(), called[1].copy()
        for call, (row, begin, end) in enumerate(zip(self.call_rows.tolist(), *called, strict=True)):
            met = (begins < end) & (ends > begin)
            changed[0][call], changed[1][call] = low, high = begins[met].min(), ends[met].max()
            after = np.searchsorted(stretch.block_rows, row)
            later = after + np.flatnonzero((blocks[0][after:] < high) & (blocks[1][after:] > low))
            context = self._state.contexts.get(int(stretch["context"][row]))
            can_be_segment = (
                stretch["op"][row] == Op.ALLOCATE
                and stretch["value"][row] in (Origin.DEVICE, Origin.VIRTUAL)
                and not stretch["flags"][row] & (Flag.ASYNC | Flag.ON_HOST)
                and begin > 0
                and stretch.length[row] > 0
                and end < HIGHEST_ADDRESS
            )
            is_inside = (blocks[0][later] >= begin) & (blocks[1][later] <= end)
            self._has_home[later] = is_inside & bool(context and can_be_segment)
            self.made_in[later], self.context_id[later] = row, context.id if context else 0
        return changed
