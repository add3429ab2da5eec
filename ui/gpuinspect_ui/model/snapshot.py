"""Everything that the panes draw for one recording and one choice of filters."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuinspect.suppressions import Suppression
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.totals import Summary, summarize
from gpuinspect_ui.model.allocations import AllocationTable, TableQuery, list_allocations
from gpuinspect_ui.model.lanes import Timeline, build_timeline
from gpuinspect_ui.model.memory import MemoryHistory, memory_history
from gpuinspect_ui.model.outcome import Outcome, judge
from gpuinspect_ui.model.owners import EVERYONE, Owner, OwnerRow, list_owners
from gpuinspect_ui.model.scenes import busy_stretch

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f]")
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
_OUTPUT_LINES, _OUTPUT_COLUMNS = 5000, 1000


@dataclass(frozen=True)
class Query:
    owner: Owner = EVERYONE
    table: TableQuery = TableQuery()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True, eq=False)
class Snapshot:
    recording: Recording
    query: Query
    busy: tuple[int, int]
    summary: Summary
    outcome: Outcome
    findings: list[Finding]  # the outcome's entries that involve the owner
    gaps: list[str]
    lacks_lines: bool
    owners: list[OwnerRow]
    memory: MemoryHistory
    timeline: Timeline
    allocations: AllocationTable
    output: str

    def owner_row(self, owner: Owner) -> OwnerRow:
        return next((row for row in self.owners if row.owner == owner), self.owners[0])

    def finding(self, finding_id: int | None) -> Finding | None:
        return next((finding for finding in self.findings if finding.id == finding_id), None)


def take_snapshot(
    recording: Recording, query: Query, suppressions: Sequence[Suppression] = (), previous: Snapshot | None = None
) -> Snapshot:
    owner = query.owner
    allocations = list_allocations(recording, owner, query.table)
    if previous and previous.recording is recording and previous.query.owner == owner:
        return replace(previous, query=query, allocations=allocations)
    outcome, owners = judge(recording, suppressions), list_owners(recording)
    threads = {
        row.owner.thread
        for row in owners
        if row.owner.thread and all(part in (None, vars(row.owner)[name]) for name, part in vars(owner).items())
    }
    return Snapshot(
        recording=recording,
        query=query,
        busy=busy_stretch(recording),
        summary=summarize(recording),
        outcome=outcome,
        findings=[finding for finding in outcome.entries if owner.is_involved_in(finding)],
        gaps=recording.gaps,
        lacks_lines=recording.lacks_lines,
        owners=owners,
        memory=memory_history(recording, owner),
        timeline=build_timeline(recording, owner, threads),
        allocations=allocations,
        output=readable_output(recording.output),
    )


def readable_output(output: str) -> str:
    """The end of the output much as a terminal would leave it: no escape codes, and progress bars redrawn."""
    earlier, *lines = output.rsplit("\n", _OUTPUT_LINES)
    lines.insert(0, "[earlier lines are only in the trace]" if "\n" in earlier else earlier)
    shown = (_TERMINAL_CODES.sub("", _OVERWRITTEN.sub("", line)) for line in lines)
    return "\n".join(line if len(line) <= _OUTPUT_COLUMNS else line[:_OUTPUT_COLUMNS] + "…" for line in shown)
