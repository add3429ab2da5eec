"""Which buffer is at each address that a stretch names, and when.

A tenant is a pool's block, or an allocation that is no pool's segment. Two tenants overlap only if one holds the
other's start, so it is enough to follow the spots where a tenant starts or a pointer points.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from gpuinspect.analysis.bulk.ranges import NOWHERE, Mask, Numbers, joined, place_in, ranges_of
from gpuinspect.analysis.bulk.segments import Segments
from gpuinspect.analysis.bulk.stretch import Stretch, TooTangled
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.uses import unfinished_queues

BEFORE, NOBODY = -1, -1
_MOST_STAYS_PER_EVENT = 64
_LOWEST, _HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class Tenants:
    """Columns with a row for each tenant: first those that were there before the stretch, then its own blocks.

    Times are rows of the stretch, or BEFORE, or its size for never. A last row stands for NOBODY.
    """

    def __init__(self, state: ProcessState, stretch: Stretch) -> None:
        self._stretch = stretch
        made, frees, never = stretch.block_rows, np.flatnonzero(stretch.is_block_free), stretch.size
        targets, copies = np.flatnonzero(stretch.is_copy | stretch.is_memset), np.flatnonzero(stretch.is_copy)
        # A use is a launch's pointer, a transfer's destination or a copy's source, listed in that order.
        self.use_row = np.concatenate([stretch.words.rows, targets, copies])
        addresses = [stretch.words.addresses, stretch.address[targets], stretch.source[copies], stretch.address[frees]]
        encoded = pa.array(np.concatenate(addresses)).dictionary_encode()  # np.unique would sort them all
        pointers, blocks = encoded.dictionary.to_numpy(), stretch.ranges(made)
        named = joined(blocks, (pointers, pointers + 1))
        self.segments = segments = Segments(state, stretch, named, pointers)
        mapped = state.memory.blocks.meeting(named)
        # Those that have lost their place, but not their unfinished uses, come first.
        displaced = [older for block in mapped for older in block.replaced if unfinished_queues(older)]
        self.earlier = earlier = [*displaced, *(a for a in segments.allocations if not a.pool), *mapped]

        def column(of_earlier: ArrayLike, of_own: ArrayLike, of_nobody: int = 0) -> Numbers:
            return np.concatenate([np.array(of_earlier, np.int64), np.broadcast_to(of_own, len(made)), [of_nobody]])

        self.begin, self.end = map(column, ranges_of(earlier), blocks)
        self.context_id = column([buffer.context.id for buffer in earlier], segments.context_id)
        self.is_block = column([buffer.segment is not None for buffer in earlier], 1) != 0
        self.made = column([BEFORE] * len(earlier), made, BEFORE)
        self.freed = column([BEFORE if buffer.freed else never for buffer in earlier], never, BEFORE)

        self._spots = np.unique(np.concatenate([pointers, self.begin[:-1], segments.special[0]]))
        self._list_stays()
        spots, uses = np.searchsorted(self._spots, pointers)[encoded.indices.to_numpy()], len(self.use_row)
        self.use_tenant, freed = np.split(self._latest(spots, np.append(self.use_row, frees)), [uses])
        is_hit = self.is_block[freed] & (frees < self.evicted[freed])
        np.minimum.at(self.freed, freed[is_hit], frees[is_hit])
        self.use_is_live: Mask = self.use_row < np.minimum(self.freed, self.evicted)[self.use_tenant]
        self.is_unused = np.ones(len(self.made), bool)
        self.is_unused[self.use_tenant[self.use_is_live]] = self.is_unused[NOBODY] = False

        is_special = place_in(segments.special, self._spots) != NOWHERE
        is_changed = place_in(joined(segments.changed), self._spots) != NOWHERE
        self.use_is_special: Mask = is_special[spots[:uses]] | (is_changed[spots[:uses]] & ~self.use_is_live)
        self.is_contested = self._find_contested(is_special)

    def _list_stays(self) -> None:
        """A stay is one tenant on one spot. They are sorted by spot, and then by time."""
        first, last = np.searchsorted(self._spots, self.begin), np.searchsorted(self._spots, self.end)
        counts, never = last - first, self._stretch.size
        if counts.sum() > _MOST_STAYS_PER_EVENT * never:
            raise TooTangled
        tenant = np.repeat(np.arange(len(counts)), counts)
        spot = np.arange(len(tenant)) - np.repeat(np.cumsum(counts) - counts - first, counts)
        keys = np.sort(spot * len(counts) + tenant)
        self._stay_spot, self._stay_tenant = np.divmod(keys, len(counts))
        self.evictor = np.full(len(counts), len(counts) - 1)  # the first block to overlap it
        follows = self._stay_spot[1:] == self._stay_spot[:-1]
        np.minimum.at(self.evictor, self._stay_tenant[:-1][follows], self._stay_tenant[1:][follows])
        self.evicted: Numbers = np.append(self.made[:-1], never)[self.evictor]

    def _latest(self, spots: Numbers, rows: Numbers) -> Numbers:
        """The tenant that came last to each spot before that row, whether or not it is still there."""
        span = self._stretch.size + 1
        stay = np.searchsorted(self._stay_spot * span + self.made[self._stay_tenant] + 1, spots * span + rows, "right")
        is_there = np.append(NOBODY, self._stay_spot)[stay] == spots
        return np.where(is_there, np.append(NOBODY, self._stay_tenant)[stay], NOBODY)

    def _find_contested(self, is_special: Mask) -> Mask:
        """Tenants on special addresses, or on a spot that more than one stream or context has to do with."""
        stretch, count = self._stretch, len(self.made)
        waiting = [(t, stretch.number(q)) for t, buffer in enumerate(self.earlier) for q in unfinished_queues(buffer)]
        tenants, queues = np.array(waiting, np.int64).reshape(-1, 2).T
        users, rows = self.use_tenant[self.use_is_live], self.use_row[self.use_is_live]
        tenants, queues = np.append(tenants, users), np.append(queues, stretch.queue[rows])
        extremes = []
        for pick, start in ((np.minimum, _HIGHEST), (np.maximum, _LOWEST)):
            of_tenant, of_spot = np.full(count, start), np.full(len(self._spots), start)
            pick.at(of_tenant, tenants, queues)
            pick.at(of_spot, self._stay_spot, of_tenant[self._stay_tenant])
            extremes.append(of_spot)
        is_contested = is_special | (extremes[0] < extremes[1])
        result = self.evicted < self.freed  # its free was never seen
        for row, begin, end in zip(self.segments.call_rows, *self.segments.changed, strict=True):
            result |= (self.made < row) & (row < self.freed) & (self.begin < end) & (begin < self.end)
        result[self._stay_tenant[is_contested[self._stay_spot]]] = True
        result[users[(self.context_id[users] != stretch.context_id[rows]) | (stretch.stream_id[rows] == 0)]] = True
        # Blocks hand unfinished uses on to those that overlap them.
        is_contested[self._stay_spot[result[self._stay_tenant]]] = True
        result[self._stay_tenant[is_contested[self._stay_spot]]] = True
        result[NOBODY] = False
        return result
