"""Everything that the panes draw for one recording and one query."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuinspect.suppressions import Suppression
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.query.breakdown import Breakdown, breakdowns
from gpuinspect.trace.query.owners import ManagedThread, managed_threads
from gpuinspect.trace.query.totals import Summary, summarize
from gpuinspect.trace.recording import Columns, Recording
from gpuinspect_ui.model import details
from gpuinspect_ui.model.allocations import list_allocations
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.contexts import ContextGrid, grid_of_contexts
from gpuinspect_ui.model.details import Story
from gpuinspect_ui.model.lanes import HostSide, Timeline, build_timeline, host_side
from gpuinspect_ui.model.life import Life, trace_life
from gpuinspect_ui.model.memory import MemoryHistory, memory_history
from gpuinspect_ui.model.memory_map import MemoryMap, map_memory
from gpuinspect_ui.model.outcome import Outcome, judge
from gpuinspect_ui.model.output import output_until
from gpuinspect_ui.model.owner_details import context_story, owner_story, run_story
from gpuinspect_ui.model.owners import EVERYONE, Accounts, Owner, OwnerRow, find_owners, list_owners
from gpuinspect_ui.model.query import Query, Subject
from gpuinspect_ui.model.scenes import busy_stretch, event_arrows
from gpuinspect_ui.model.table import Table
from gpuinspect_ui.model.transfers import list_transfers, measure_copies

__all__ = ["Query", "Snapshot", "take_snapshot"]

Part = TypeVar("Part")


class Parts:
    """What has been computed from one recording, each part with the choices that it depends on."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._known: dict[str, tuple[object, Any]] = {}

    def get(self, name: str, compute: Callable[[], Part], *choices: object) -> Part:
        if name not in self._known or self._known[name][0] != choices:
            self._known[name] = choices, compute()
        part: Part = self._known[name][1]
        return part


@dataclass(frozen=True, eq=False)
class Snapshot:
    recording: Recording
    query: Query
    parts: Parts  # for the next snapshot, not for panes
    busy: tuple[int, int]
    summary: Summary
    outcome: Outcome
    findings: list[Finding]  # the outcome's entries that involve the owner, up to the time cursor
    gaps: list[str]
    lacks_lines: bool
    buffers: Buffers
    owners: list[OwnerRow]
    memory: MemoryHistory
    timeline: Timeline
    event_arrows: Columns
    allocations: Table
    output: str
    life: Life | None  # of the query's buffer
    story: Story  # of its subject, or else of the run
    # None unless the query wants them.
    transfers: Table | None
    memory_map: MemoryMap | None
    contexts: ContextGrid | None
    breakdowns: list[Breakdown] | None

    def owner_row(self, owner: Owner) -> OwnerRow:
        return next((row for row in self.owners if row.owner == owner), self.owners[0])

    def finding(self, finding_id: int | None) -> Finding | None:
        return next((finding for finding in self.findings if finding.id == finding_id), None)


def take_snapshot(
    recording: Recording, query: Query, suppressions: Sequence[Suppression] = (), previous: Snapshot | None = None
) -> Snapshot:
    parts = previous.parts if previous and previous.recording is recording else Parts(recording)
    part, owner, moment = parts.get, query.owner, query.moment

    def if_wanted(name: str, compute: Callable[[], Part], *choices: object) -> Part | None:
        return part(name, compute, *choices) if name in query.wanted else None

    def transfers() -> Table:
        return list_transfers(recording, part("copies", lambda: measure_copies(recording)), query)

    # What needs the most room for a moment comes first, while little else is held.
    summary, buffers = part("summary", lambda: summarize(recording)), part("buffers", lambda: Buffers(recording))
    accounts, host = part("accounts", lambda: Accounts(buffers)), part("host", lambda: _both_sides(recording))
    managed = part("managed", lambda: _managed_threads(recording))
    everyone = part("everyone", lambda: find_owners(recording, buffers))
    owners = part("owners", lambda: list_owners(recording, accounts, everyone, managed, moment), moment)
    outcome = part("outcome", lambda: judge(recording, suppressions, managed.values()), tuple(suppressions))
    memory = part("memory", lambda: memory_history(recording, buffers, owner, query.stacking), owner, query.stacking)
    timeline = part("timeline", lambda: build_timeline(recording, host, owner, everyone), owner)
    life = None
    if buffer := query.buffer:
        life = part("life", lambda: trace_life(recording, buffers, host.calls, buffer), buffer)
    told = query.subject, owner, moment, query.stretch, buffer
    story = part("story", lambda: _tell(recording, query, buffers, timeline, owners, managed, life), *told)
    mapped = moment if moment is not None else recording.duration if recording.live else _fullest(memory, life)
    listed = owner, moment, query.stretch, query.allocations, query.segments
    return Snapshot(
        recording=recording,
        query=query,
        parts=parts,
        busy=part("busy", lambda: busy_stretch(recording, host.calls)),
        summary=summary,
        outcome=outcome,
        findings=[f for f in outcome.entries if owner.is_involved_in(f) and (moment is None or f.time <= moment)],
        gaps=recording.gaps,
        lacks_lines=recording.lacks_lines,
        buffers=buffers,
        owners=owners,
        memory=memory,
        timeline=timeline,
        event_arrows=part("arrows", lambda: event_arrows(recording)),
        allocations=part("allocations", lambda: list_allocations(recording, buffers, query), *listed),
        output=part("output", lambda: output_until(recording, moment), moment),
        life=life,
        story=story or run_story(recording, summary),
        transfers=if_wanted("transfers", transfers, owner, moment, query.transfers),
        memory_map=if_wanted("memory_map", lambda: map_memory(recording, buffers, owner, mapped), owner, mapped),
        contexts=if_wanted(
            "contexts",
            lambda: grid_of_contexts(recording, buffers, everyone, owner, moment),
            owner,
            moment,
        ),
        breakdowns=if_wanted("breakdowns", lambda: _breakdowns(recording, moment), moment),
    )


def _both_sides(recording: Recording) -> HostSide:
    """The GPU's side is prepared meanwhile: each takes seconds in a large trace, nearly all of it in numpy."""
    if recording.manifest.source:
        return host_side(recording)
    with ThreadPoolExecutor(1, "gpuinspect work") as pool:
        work = pool.submit(getattr, recording, "work")
        host = host_side(recording)
        work.result()
    return host


def _managed_threads(recording: Recording) -> dict[int, ManagedThread]:
    found = managed_threads(recording) if recording.count("thread_states") else []
    return {managed.thread.id: managed for managed in found}


def _breakdowns(recording: Recording, moment: int | None) -> list[Breakdown]:
    return breakdowns(recording, recording.duration if moment is None and recording.live else moment)


def _fullest(memory: MemoryHistory, life: Life | None) -> int:
    """The peak, unless the selected buffer did not exist then."""
    missed = life and not life.start <= memory.peak_time < (life.end or memory.peak_time + 1)
    return life.start if life and missed else memory.peak_time


def _tell(
    recording: Recording,
    query: Query,
    buffers: Buffers,
    timeline: Timeline,
    owners: list[OwnerRow],
    managed: dict[int, ManagedThread],
    life: Life | None,
) -> Story | None:
    match query.subject:
        case Subject("buffer") if life:
            return details.buffer_story(recording, buffers, life)
        case Subject("work", work):
            return details.work_story(recording, buffers, work)
        case Subject("call", row):
            return details.call_story(recording, timeline, row)
        case Subject("range", row):
            return details.range_story(recording, buffers, timeline, row)
        case Subject("line", stack):
            return details.line_story(recording, buffers, query.owner, stack, query.moment)
        case Subject("stretch") if query.stretch:
            return details.stretch_story(recording, buffers, query.owner, query.stretch)
        case Subject("context", context):
            return next((context_story(recording, row) for row in owners if row.owner.context == context), None)
        case Subject("owner") if query.owner != EVERYONE:
            rows = (row for row in owners if row.owner == query.owner)
            return next((owner_story(recording, row, managed.get(row.owner.thread or 0)) for row in rows), None)
    return None
