"""Which events of a stretch the replay must see: those that a rule may judge, and those that leave something behind."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from gpuinspect.analysis.bulk.ranges import Mask, Numbers
from gpuinspect.analysis.bulk.stretch import Stretch, firsts
from gpuinspect.analysis.bulk.tenants import BEFORE, NOBODY, Tenants
from gpuinspect.analysis.kernel_code.signatures import Trait
from gpuinspect.analysis.model import RECENT_WORK
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import LEGACY_STREAM, Flag, Op, Side

_POINTER = 8
_SMALLEST_TABLE = 2 * _POINTER


class Needed(NamedTuple):
    events: Mask
    words: Mask
    tenants: Mask  # those that the replay gets to know


def select(state: ProcessState, stretch: Stretch, tenants: Tenants) -> Needed:
    is_routine, words = _is_routine(stretch, tenants), len(stretch.words.rows)
    whole = ~is_routine
    whole[_latest_work(stretch)] = True
    watched = _watched_tenants(stretch, tenants, is_routine)
    needed = whole.copy()
    needed[_first_after_a_change(stretch, is_routine)] = True
    needed[_last_before_a_record(stretch)] = True
    needed[firsts(stretch.block_rows, tenants.segments.made_in)] = True  # which shows that the memory is a pool's
    needed[_telling_uses(stretch, tenants, watched)] = True
    # Other launches are replayed only for the sake of their stream or of a watched tenant.
    asked = needed[tenants.use_row]
    asked[:words] &= (whole[tenants.use_row] | (watched[tenants.use_tenant] & tenants.use_is_live))[:words]

    present = watched | _gathered_blocks(state, stretch, tenants) | (tenants.made == BEFORE)
    has_life = np.append(needed, False)
    present |= has_life[tenants.made] | has_life[tenants.freed]
    present[tenants.use_tenant[asked]] = True
    for times in (tenants.made[present], tenants.freed[present]):
        needed[times[(times != BEFORE) & (times < stretch.size)]] = True
    return Needed(needed, asked[:words], present)


def _is_routine(stretch: Stretch, tenants: Tenants) -> Mask:
    """Events that no rule could object to."""
    flags, words = stretch["flags"], len(stretch.words.rows)
    is_routine = stretch.is_launch & (flags & Flag.UNSEEN == 0)
    is_routine |= stretch.is_memset & (flags & Flag.ASYNC != 0) & (stretch["value"] & 0xFF != Side.ARRAY)
    is_routine &= (flags & Flag.NODE == 0) & (stretch.stream_id != 0)

    rows, users = tenants.use_row, tenants.use_tenant
    is_odd = tenants.use_is_special | tenants.is_contested[users]
    is_freed = ~tenants.use_is_live & (users != NOBODY) & (rows < tenants.evicted[users])
    is_odd[:words] |= is_freed[:words] & (stretch.words.traits & Trait.STRUCT == 0)
    # A memset must be one row of bytes, within a block that is live.
    ends, targets = rows[words:], users[words:]
    is_shaped = pc.binary_length(stretch.events["payload"]).to_numpy()[ends] != 0
    fits = (stretch.length[ends] > 0) & (stretch.address[ends] + stretch.length[ends] <= tenants.end[targets])
    is_odd[words:] |= is_shaped | ~(fits & tenants.use_is_live[words:] & tenants.is_block[targets])
    is_routine[rows[is_odd]] = False

    is_routine |= stretch.is_block_allocation
    is_routine[tenants.freed[(tenants.freed != BEFORE) & (tenants.freed < stretch.size)]] = True
    return np.asarray(is_routine)


def _first_after_a_change(stretch: Stretch, is_routine: Mask) -> Numbers:
    """The first of a thread or a stream ends an open call, answers a failed allocation or waits for other streams."""
    thread = stretch["thread"].astype(np.int64)
    routine = np.flatnonzero(is_routine)
    by_thread = np.argsort(thread, kind="stable")
    after_entries = by_thread[1:][stretch["flags"][by_thread[:-1]] & Flag.ENTRY != 0]
    # The legacy stream and the blocking ones wait for each other whenever they take turns.
    queued = np.flatnonzero(stretch.is_on_stream)
    is_legacy = stretch["stream"][queued] == LEGACY_STREAM
    turn = np.cumsum(np.diff(is_legacy, prepend=False))
    queues = np.unique(stretch.queue[queued], return_inverse=True)[1]
    new_turns = firsts(queued, turn * len(queued) + queues)
    return np.concatenate([firsts(routine, thread[routine] << 8 | stretch["op"][routine]), after_entries, new_turns])


def _last_before_a_record(stretch: Stretch) -> Numbers:
    """An event's row names the work that it follows."""
    rows = np.flatnonzero(stretch.is_work | stretch.did(Op.EVENT_RECORD))
    rows = rows[np.argsort(stretch.queue[rows], kind="stable")]
    return rows[:-1][~stretch.is_work[rows[1:]]]


def _latest_work(stretch: Stretch) -> Numbers:
    """What each stream remembers, in case the GPU faults or hangs."""
    rows = np.flatnonzero(stretch.is_work)
    rows = rows[np.argsort(stretch.queue[rows], kind="stable")]
    queues = stretch.queue[rows]
    return rows[np.searchsorted(queues, queues, "right") - np.arange(len(rows)) <= RECENT_WORK]


def _watched_tenants(stretch: Stretch, tenants: Tenants, is_routine: Mask) -> Mask:
    """Those whose past a rule may ask about: during the stretch for a transfer, or after it."""
    words = len(stretch.words.rows)
    watched: Mask = tenants.is_contested | (tenants.evicted == stretch.size)
    watched[tenants.use_tenant[words:][~is_routine[tenants.use_row[words:]]]] = True
    # A block that has not been used yet answers for those that were in its place.
    while (inherited := (watched & tenants.is_unused)[tenants.evictor] & ~watched).any():
        watched |= inherited
    return watched


def _telling_uses(stretch: Stretch, tenants: Tenants, watched: Mask) -> Numbers:
    """The uses from which a watched tenant gets the same past as from all."""
    words = len(stretch.words.rows)
    uses = np.flatnonzero(watched[tenants.use_tenant] & tenants.use_is_live)
    transfers, uses = tenants.use_row[uses[uses >= words]], uses[uses < words]
    rows, users, traits = tenants.use_row[uses], tenants.use_tenant[uses], stretch.words.traits[uses]
    latest_of_each_kind = firsts(rows[::-1], (users << 8 | traits)[::-1])
    # After an opaque launch, every buffer counts as written anyway.
    writes = (traits & Trait.WRITABLE != 0) & ~stretch.is_opaque_launch[rows]
    own = ~tenants.is_block[users]
    first_of_each_thread = firsts(rows[own], users[own] << 32 | stretch["thread"][rows[own]])
    return np.concatenate([transfers, latest_of_each_kind, firsts(rows[writes], users[writes]), first_of_each_thread])


def _gathered_blocks(state: ProcessState, stretch: Stretch, tenants: Tenants) -> Mask:
    """Those alive at a copy that may be a table of pointers to them, since the leak rule then counts them."""
    own_frees = np.bincount(tenants.freed[tenants.made != BEFORE], minlength=stretch.size + 1)[:-1]
    most_alive = len(state.memory.blocks) + np.cumsum(stretch.is_block_allocation - own_frees)
    largest, size = _POINTER * most_alive, stretch.length
    is_table = stretch.is_copy & (size % _POINTER == 0) & (size >= _SMALLEST_TABLE) & (size <= largest)
    sources = slice(len(tenants.use_row) - int(stretch.is_copy.sum()), None)
    is_from_device = tenants.use_is_live[sources] & ~tenants.is_contested[tenants.use_tenant[sources]]
    is_table[tenants.use_row[sources][is_from_device]] = False
    tables = np.flatnonzero(is_table)
    return np.not_equal(np.searchsorted(tables, tenants.made), np.searchsorted(tables, tenants.freed))
