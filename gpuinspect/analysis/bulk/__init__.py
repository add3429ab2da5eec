"""Settles routine events with numpy, so that the replay need not see them.

A framework's loop is nearly all launches, and blocks that live for a few of them on one stream. No rule has anything
to say about those, and they leave nothing behind. Their rows are written here, and the replay gets the other events,
from which it reaches the same findings and the same state as from all. In doubt, an event is replayed.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gpuinspect.analysis.bulk.needed import Needed, select
from gpuinspect.analysis.bulk.ranges import Mask, Numbers
from gpuinspect.analysis.bulk.rows import write_rows
from gpuinspect.analysis.bulk.stretch import Stretch, TooTangled
from gpuinspect.analysis.bulk.tenants import Tenants
from gpuinspect.analysis.pointers import Pointers
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.uses import forget
from gpuinspect.trace.events import Event


def settle(state: ProcessState, events: pa.Table, pointers: Pointers) -> Iterator[Event]:
    """The events of a stretch that must be replayed, each before the next is asked for."""
    words = pointers.find(events)
    stretch = Stretch(state, events, words)
    try:
        tenants = Tenants(state, stretch)
    except TooTangled:
        yield from pointers.decode(events, words)
        return
    needed = select(state, stretch, tenants)
    gap: Numbers = np.cumsum(needed.events) - needed.events  # how many are replayed before each event
    words = words._replace(rows=gap[words.rows]).only(needed.words)
    replayed = pointers.decode(events.filter(pa.array(needed.events)), words)

    last_ids, first_work, allocation_ids = state.ledger.last_ids, state.ledger.last_ids["work"] + 1, []
    evictions, passed = _evictions(tenants, needed, gap), _passed_over(stretch, ~needed.events, gap)
    for place, (works, blocks, last_launch, last_opaque_launch) in enumerate(passed):
        if works:
            last_ids["work"] += works
            state.work_count += works
            opaque = last_launch if state.has_pointers_in_symbols else last_opaque_launch
            state.last_opaque_launch = opaque or state.last_opaque_launch
        allocation_ids.append(last_ids["allocations"])
        last_ids["allocations"] += blocks
        for address in evictions.get(place, ()):
            if block := state.memory.blocks.by_start.get(address):
                state.memory.blocks.remove(block)
                forget(block)
        if event := next(replayed, None):
            yield event
    write_rows(state.ledger, stretch, tenants, needed, first_work, np.array(allocation_ids))


def _evictions(tenants: Tenants, needed: Needed, gap: Numbers) -> dict[int, list[int]]:
    """By gap, the addresses of blocks that the replay knows, and whose place a settled block takes there."""
    gone = needed.tenants & ~needed.tenants[tenants.evictor]
    evictions: dict[int, list[int]] = {}
    for place, address in zip(gap[tenants.evicted[gone]].tolist(), tenants.begin[gone].tolist(), strict=True):
        evictions.setdefault(place, []).append(address)
    return evictions


def _passed_over(stretch: Stretch, settled: Mask, gap: Numbers) -> Iterator[tuple[int, int, int, int]]:
    """Before each replayed event, and after the last: how much work, how many blocks, and the latest launches."""
    count = stretch.size - int(settled.sum()) + 1
    works, blocks = (
        np.bincount(gap[kind & settled], minlength=count) for kind in (stretch.is_work, stretch.is_block_allocation)
    )
    latest = np.zeros((2, count), np.uint64)
    for launches, kind in zip(latest, (stretch.is_launch, stretch.is_opaque_launch), strict=True):
        np.maximum.at(launches, gap[kind & settled], stretch["seq"][kind & settled])
    return zip(works.tolist(), blocks.tolist(), latest[0].tolist(), latest[1].tolist(), strict=True)
