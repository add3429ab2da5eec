"""The rows of `work`, `uses` and `blocks` that the replay would have written for the events that it did not see."""

from __future__ import annotations

import numpy as np

from gpuinspect.analysis.bulk.needed import Needed
from gpuinspect.analysis.bulk.ranges import NOWHERE, Numbers
from gpuinspect.analysis.bulk.stretch import Stretch
from gpuinspect.analysis.bulk.tenants import Tenants
from gpuinspect.analysis.derived_tables import Ledger
from gpuinspect.trace.events import Origin
from gpuinspect.trace.schema import Kind

_COPIED_TO_WORK = ("process", "thread", "op", "api", "stack", "correlation", "start", "end", "size")
_COPIED_TO_BLOCKS = ("process", "thread", "address", "api", "stack")


def write_rows(
    ledger: Ledger, stretch: Stretch, tenants: Tenants, needed: Needed, first_work: int, last_allocations: Numbers
) -> None:
    """`last_allocations` has the latest buffer's id before the first replayed event, and after each."""
    settled = ~needed.events
    # Blocks are counted on from the latest replayed event.
    count = np.cumsum(settled & stretch.is_block_allocation)
    made_ids = last_allocations[np.cumsum(needed.events)] + count - np.maximum.accumulate(count * needed.events)
    earlier_ids = np.array([buffer.id for buffer in tenants.earlier], np.int64)
    buffer_ids = np.concatenate([earlier_ids, made_ids[stretch.block_rows], [0]])
    work_ids = first_work - 1 + np.cumsum(stretch.is_work)

    words = len(needed.words)
    arguments = np.flatnonzero(~needed.words & tenants.use_is_live[:words])
    ledger.add_arguments(work_ids[tenants.use_row[arguments]], buffer_ids[tenants.use_tenant[arguments]])
    destinations = np.zeros(stretch.size, np.int64)  # only memsets' are used
    destinations[tenants.use_row[words:]] = buffer_ids[tenants.use_tenant[words:]]
    rows = np.flatnonzero(settled & stretch.is_work)
    ledger.add_columns(
        "work",
        id=work_ids[rows],
        context=stretch.context_id[rows],
        stream=stretch.stream_id[rows],
        kernel=stretch["handle"][rows].astype(np.uint32) * stretch.is_launch[rows],
        destination=destinations[rows],
        destination_kind=stretch.is_memset[rows] * Kind.DEVICE,
        **{name: stretch[name][rows] for name in _COPIED_TO_WORK},
    )

    own, segments = np.flatnonzero(settled[stretch.block_rows]), tenants.segments
    made, freed, made_in = stretch.block_rows[own], tenants.freed[len(earlier_ids) + own], segments.made_in[own]
    ledger.add_columns(
        "blocks",
        id=made_ids[made],
        context=segments.context_id[own],
        segment=np.where(made_in == NOWHERE, segments.earlier_id[own], made_ids[made_in]),
        kind=np.full(len(own), Kind.DEVICE),
        origin=np.full(len(own), Origin.BLOCK),
        size=stretch["handle"][made],
        requested=stretch["size"][made],
        pool=stretch["api"][made],
        start=stretch["end"][made],
        end=np.maximum(stretch["start"][freed], stretch["end"][made] + 1),
        end_thread=stretch["thread"][freed],
        end_stack=stretch["stack"][freed],
        **{name: stretch[name][made] for name in _COPIED_TO_BLOCKS},
    )
