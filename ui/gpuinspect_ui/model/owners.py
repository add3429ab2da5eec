"""Who holds memory: processes, their contexts, and the threads that used each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.findings import Finding
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import ALLOCATION_KINDS, Kind
from gpuinspect.trace.totals import live_bytes


@dataclass(frozen=True)
class Owner:
    """None stands for any, and context 0 for none."""

    process: int | None = None
    context: int | None = None
    thread: int | None = None

    def mask(self, rows: Columns) -> NDArray[np.bool_]:
        selected = np.ones(len(rows["process"]), bool)
        for column, wanted in vars(self).items():
            if wanted is not None:
                selected &= rows[column] == wanted
        return selected

    def is_involved_in(self, finding: Finding) -> bool:
        return self.process in (None, finding.process) and any(
            self.thread == place.thread if self.thread else self.context in (None, place.context)
            for place in finding.places
        )


EVERYONE = Owner()


@dataclass(frozen=True)
class Usage:
    live: int
    peak: int


@dataclass(frozen=True)
class OwnerRow:
    owner: Owner
    parent: Owner | None
    label: str
    description: str
    gone: bool
    total: Usage
    by_kind: dict[Kind, Usage]


def take(rows: Columns, selected: NDArray[np.bool_] | NDArray[np.intp]) -> Columns:
    return {name: values[selected] for name, values in rows.items()}


def _usage(allocations: Columns, selected: NDArray[np.bool_]) -> Usage:
    live = allocations["size"][selected & (allocations["end"] == NO_TIME)].sum()
    return Usage(int(live), int(live_bytes(allocations, selected)[1].max(initial=0)))


def _context_thread_pairs(recording: Recording) -> set[tuple[int, int]]:
    pairs = {(context.id, context.thread) for context in recording.contexts.values()}
    for rows in (recording.allocations, recording.work):
        packed = np.unique(rows["context"].astype(np.int64) << 32 | rows["thread"])
        pairs.update(divmod(pair, 1 << 32) for pair in packed.tolist())
    placed = {thread for _, thread in pairs}
    return pairs | {(0, thread) for thread in recording.catalog.threads if thread not in placed}


def list_owners(recording: Recording) -> list[OwnerRow]:
    """Parents come before their children."""
    catalog, rows = recording.catalog, []

    def add(owner: Owner, parent: Owner | None, label: str, description: str, gone: bool = False) -> None:
        own = take(recording.allocations, owner.mask(recording.allocations))
        by_kind = {kind: _usage(own, own["kind"] == kind) for kind in ALLOCATION_KINDS}
        rows.append(OwnerRow(owner, parent, label, description, gone, _usage(own, owner.mask(own)), by_kind))

    add(EVERYONE, None, "Everything", "Every process of this run")
    for process in catalog.processes.values():
        add(Owner(process.id), None, process.label, " ".join(process.command))
    for context in recording.contexts.values():
        device = catalog.devices.get((context.process, context.device))
        description = f"{'Primary context' if context.primary else 'Context'} on "
        description += f"GPU {device.ordinal} ({device.name})" if device else "an unknown GPU"
        description += f", created by {catalog.thread(context.thread).phrase} at {catalog.place(context.stack)}"
        destroyed = context.end is not None and bool(context.end_thread)
        if destroyed:
            description += f", destroyed by {catalog.thread(context.end_thread).phrase}"
        add(Owner(context.process, context.id), Owner(context.process), context.label, description, destroyed)
    for context_id, thread_id in sorted(_context_thread_pairs(recording)):
        if thread := catalog.threads.get(thread_id):
            parent = Owner(thread.process, context_id or None)
            description = f"Thread id {thread.tid}" + ("" if context_id else ", outside any context")
            add(Owner(thread.process, context_id, thread_id), parent, thread.name, description)
    return rows
