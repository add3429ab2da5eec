"""Where the live buffers lie: one strip for each context and kind, with the blocks inside the pools' segments."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Integers, Mask, Rows, groups
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import Kind
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.lanes import Activity, Spans
from gpuinspect_ui.model.owners import Owner, context_label

LENGTH = 10**13  # of every strip, in units of its own
_SMALLEST_SHARE, _GAP_SHARE = 1 / 60, 1 / 150


@dataclass(frozen=True)
class Strip:
    """Address order is kept. Unused ranges shrink to a gap, and a tiny allocation is widened until it can be seen."""

    label: str
    kind: Kind
    segments: Spans  # their rows, like those below, are of `Buffers.rows`
    held: Spans
    others: Spans  # held by other threads than the chosen one
    first_address: int
    last_address: int
    count: int
    used: int
    cached: int  # free inside segments
    holes: int
    largest_hole: int


@dataclass(frozen=True)
class MemoryMap:
    moment: int
    strips: list[Strip]
    buffers: Buffers  # which the strips' rows refer to


def _holes(begins: Integers, ends: Integers, block_begins: Integers, block_ends: Integers) -> Integers:
    """The free stretches of segments. Segments that a block spans are one, and so are their free stretches."""
    points = np.concatenate([begins, ends, block_begins, block_ends])
    signs = np.repeat([1, -1, -1, 1], [len(begins), len(ends), len(block_begins), len(block_ends)])
    order = np.argsort(points, kind="stable")
    lengths = np.diff(points[order])[np.cumsum(signs[order])[:-1] > 0]
    return lengths[lengths > 0]


def _strip(label: str, kind: Kind, buffers: Buffers, rows: Rows, chosen: Mask) -> Strip:
    rows = rows[np.lexsort((buffers.is_block[rows], buffers.rows["address"][rows]))]
    begins = buffers.rows["address"][rows].astype(np.int64)
    ends = begins + buffers.rows["size"][rows].astype(np.int64).clip(min=1)
    is_segment, is_block = ~buffers.is_held[rows], buffers.is_block[rows]
    # Other tools' files may have blocks without their segments.
    reach = np.concatenate([[0], np.maximum.accumulate(ends[is_segment])])
    inner = is_block & (begins < reach[np.searchsorted(begins[is_segment], begins, "right")])
    bases, sizes = begins[~inner], (ends - begins)[~inner].astype(float)
    crowding = min(1.0, 20 / len(bases))
    widths = np.maximum(sizes, sizes.sum() * _SMALLEST_SHARE * crowding)
    gaps = np.append(bases[1:] > ends[~inner][:-1], False) * sizes.sum() * _GAP_SHARE * crowding
    lefts = np.cumsum(widths + gaps) - widths - gaps

    def position(addresses: Integers, side: int) -> Integers:
        at = np.searchsorted(bases, addresses - side, "right") - 1
        at[~inner] = np.arange(len(bases))
        offsets = ((addresses - bases[at]) / sizes[at]).clip(0, 1) * widths[at]
        return np.asarray((lefts[at] + offsets) * (LENGTH / (lefts[-1] + widths[-1])), np.int64)

    starts, stops = position(begins, 0), position(ends, 1)
    held = ~is_segment & chosen[rows]
    segments, own, others = (
        Spans.of(Activity.KERNEL, starts[part], stops[part] - 1, rows[part])
        for part in (is_segment, held, ~is_segment & ~held)
    )
    holes = _holes(begins[is_segment], ends[is_segment], begins[inner], ends[inner])
    totals = (
        begins[0],
        ends.max(),
        held.sum(),
        (ends - begins)[held].sum(),
        holes.sum(),
        len(holes),
        holes.max(initial=0),
    )
    return Strip(label, kind, segments, own, others, *map(int, totals))


def map_memory(recording: Recording, buffers: Buffers, owner: Owner, moment: int) -> MemoryMap:
    rows, chosen, strips = buffers.rows, owner.mask(buffers.rows), []
    shown = buffers.live_at(moment) & Owner(owner.process, owner.context).mask(rows)
    for _, of_process in groups(rows["process"], np.flatnonzero(shown)):
        for context, of_context in groups(rows["context"], of_process):
            for kind, own in groups(rows["kind"], of_context):
                if chosen[own].any():
                    strips.append(_strip(context_label(recording, context), Kind(kind), buffers, own, chosen))
    return MemoryMap(moment, strips, buffers)
