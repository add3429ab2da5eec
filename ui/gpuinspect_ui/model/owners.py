"""Who holds memory: processes, their contexts, and the threads that used each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.findings import Finding
from gpuinspect.trace.query.owners import ManagedThread
from gpuinspect.trace.recording import Columns, Context, Recording
from gpuinspect.trace.schema import ALLOCATION_KINDS, Kind
from gpuinspect_ui.model.buffers import Buffers, Mask
from gpuinspect_ui.model.steps import Integers, Rows, distinct, groups


@dataclass(frozen=True)
class Owner:
    """None stands for any, and context 0 for none."""

    process: int | None = None
    context: int | None = None
    thread: int | None = None

    def mask(self, rows: Columns) -> Mask:
        selected = np.ones(len(rows["process"]), bool)
        for column, wanted in vars(self).items():
            if wanted is not None:
                selected &= rows[column] == wanted
        return selected

    def includes(self, other: Owner) -> bool:
        return all(part in (None, vars(other)[name]) for name, part in vars(self).items())

    def is_involved_in(self, finding: Finding) -> bool:
        if self.process in finding.also_in:
            return True  # its places are those of another process
        return self.process in (None, finding.process) and any(
            self.thread == place.thread if self.thread else self.context in (None, place.context)
            for place in finding.places
        )


EVERYONE = Owner()


@dataclass(frozen=True)
class Usage:
    live: int = 0
    peak: int = 0

    @staticmethod
    def of(amounts: Integers) -> Usage:
        totals = np.cumsum(amounts)
        return Usage(int(totals[-1]), int(totals.max())) if len(totals) else Usage()

    def then(self, later: Usage) -> Usage:
        return Usage(self.live + later.live, max(self.peak, self.live + later.peak))


_ByKind = dict[Kind | None, Usage]  # None for all kinds together
Usages = dict[tuple[Owner, Kind | None], Usage]
_INTERVAL = 1 << 16  # allocations and frees


@dataclass(frozen=True)
class OwnerRow:
    owner: Owner
    parent: Owner | None
    label: str
    description: str
    state: str  # "destroyed", a managed thread's, or empty
    total: Usage
    by_kind: dict[Kind, Usage]


def gpu_of(recording: Recording, context: Context) -> str:
    device = recording.catalog.devices.get((context.process, context.device))
    if device:
        return f"GPU {device.ordinal} ({device.name})"
    return f"GPU {context.device}" if context.device >= 0 else "an unknown GPU"


def process_prefix(recording: Recording, process: int) -> str:
    """Tells apart what has the same name in several processes."""
    known = recording.processes.get(process)
    if not known or len(recording.processes) < 2:
        return ""
    return f"pid {known.pid}: " if known.rank is None else f"rank {known.rank}: "


def context_label(recording: Recording, context_id: int) -> str:
    context = recording.contexts.get(context_id)
    return process_prefix(recording, context.process) + context.label if context else "no context"


def thread_label(recording: Recording, thread_id: int) -> str:
    thread = recording.catalog.thread(thread_id)
    return process_prefix(recording, thread.process) + thread.name if thread_id else "unknown thread"


def find_owners(recording: Recording, buffers: Buffers) -> list[Owner]:
    """Parents come before their children, and ranks in their order."""
    pairs = {(context.id, context.thread) for context in recording.contexts.values()}
    for rows in (buffers.rows, recording.work):
        contexts, callers = rows["context"], rows["thread"]
        new = np.flatnonzero(np.append(True, (contexts[1:] != contexts[:-1]) | (callers[1:] != callers[:-1])))
        new = new[: len(contexts)]
        packed = distinct(contexts[new].astype(np.uint64) << np.uint64(32) | callers[new])
        pairs.update(divmod(pair, 1 << 32) for pair in packed.tolist())
    threads, placed = recording.catalog.threads, {thread for _, thread in pairs}
    pairs = {
        (context if context in recording.contexts else 0, thread) for context, thread in pairs if thread in threads
    }
    pairs |= {(0, thread) for thread in threads if thread not in placed}
    processes = sorted(recording.processes.values(), key=lambda p: (p.rank is None, p.rank or 0, p.id))
    owners = [Owner(process.id) for process in processes]
    owners += [Owner(context.process, context.id) for context in recording.contexts.values()]
    owners += [Owner(threads[thread].process, context, thread) for context, thread in sorted(pairs)]
    return [EVERYONE, *(owner for owner in owners if owner.process in recording.processes)]


class Accounts:
    """Every owner's usage at any moment. Totals are kept at intervals, so that the time cursor moves quickly."""

    def __init__(self, buffers: Buffers) -> None:
        self._rows, self._changes = buffers.rows, buffers.held_changes
        self._totals: list[Usages] = [{}]
        for begin in range(0, len(self._changes.times), _INTERVAL):
            self._totals.append(self._extended(begin, begin + _INTERVAL))

    def at(self, moment: int | None) -> Usages:
        if moment is None:
            return self._totals[-1]
        count = int(np.searchsorted(self._changes.times, moment, "right"))
        return self._extended(count - count % _INTERVAL, count)

    def _extended(self, begin: int, end: int) -> Usages:
        totals = dict(self._totals[begin // _INTERVAL])
        self._divide(totals, (), self._changes.rows[begin:end].astype(np.intp), self._changes.amounts[begin:end])
        return totals

    def _divide(
        self, totals: Usages, path: tuple[int, ...], rows: Rows, amounts: Integers, added: _ByKind | None = None
    ) -> None:
        if not added:
            added = {None: Usage.of(amounts)}
            added |= {Kind(kind): Usage.of(amounts[own]) for kind, own in groups(self._rows["kind"][rows])}
        for kind, usage in added.items():
            key = Owner(*path), kind
            totals[key] = totals.get(key, Usage()).then(usage)
        for column in ("process", "context", "thread")[len(path) :][:1]:
            for member, own in groups(self._rows[column][rows]):
                if len(own) == len(rows):
                    self._divide(totals, (*path, member), rows, amounts, added)
                else:
                    self._divide(totals, (*path, member), rows[own], amounts[own])


def list_owners(
    recording: Recording,
    accounts: Accounts,
    owners: list[Owner],
    managed: Mapping[int, ManagedThread],
    moment: int | None,
) -> list[OwnerRow]:
    catalog, usages, rows = recording.catalog, accounts.at(moment), []
    now = recording.duration if moment is None else moment
    for owner in owners:
        parent, state = None, ""
        if owner.thread:
            thread, parent = catalog.thread(owner.thread), Owner(owner.process, owner.context or None)
            if moment is not None and thread.start > moment:
                state = "not started"
            elif owner.thread in managed:
                state = managed[owner.thread].state if moment is None else _state_at(recording, owner.thread, moment)
            label, description = thread.name, f"Thread id {thread.tid}" + ", outside any context" * (not owner.context)
        elif owner.context:
            context, parent = recording.contexts[owner.context], Owner(owner.process)
            label = context.label
            description = f"{'Primary context' if context.primary else 'Context'} on {gpu_of(recording, context)}"
            if moment is not None and context.start > moment:
                state = "not started"
            elif context.end is not None and context.end <= now and context.end_thread:
                state = "destroyed"
        elif owner.process:
            process = catalog.processes[owner.process]
            gpus = sorted({c.device for c in recording.contexts.values() if c.process == process.id and c.device >= 0})
            label, description = process.label, " ".join(process.command)
            if process.rank is not None:
                label = f"rank {process.rank} · " + (f"GPU {', '.join(map(str, gpus))}" if gpus else "no GPU")
        else:
            label, description = "Everything", "Every process of this run"
        total = usages.get((owner, None), Usage())
        kinds = {kind: usages.get((owner, kind), Usage()) for kind in ALLOCATION_KINDS}
        rows.append(OwnerRow(owner, parent, label, description, state, total, kinds))
    return rows


def _state_at(recording: Recording, thread: int, moment: int) -> str:
    states = recording.columns("thread_states", "thread", "time", "state")
    earlier = states["state"][(states["thread"] == thread) & (states["time"] <= moment)]
    return str(earlier[-1]) if len(earlier) else "not started"
