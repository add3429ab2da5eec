"""A report that is limited to a stretch of time or to one finding. Its verdict always covers the whole run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.intervals import Stretch
from gpuinspect.trace.query.step_table import step_table
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import counted, format_duration


@dataclass(frozen=True)
class Scope:
    stretch: Stretch | None = None
    finding: int | None = None  # its number among those that are not suppressed, from 1

    def includes(self, number: int, finding: Finding) -> bool:
        """Only one occurrence has a time, so a finding that recurs may belong to any stretch."""
        if self.finding:
            return number == self.finding
        begin, end = self.stretch or (0, 0)
        return not self.stretch or finding.count > 1 or any(begin <= place.time <= end for place in finding.places)

    def numbered(self, findings: Sequence[Finding]) -> list[tuple[int, Finding]]:
        return [(number, finding) for number, finding in enumerate(findings, 1) if self.includes(number, finding)]

    def statement(self, findings: Sequence[Finding]) -> str:
        """Empty for the whole run."""
        if self.finding:
            limit = f"finding {self.finding:,} of {len(findings):,}"
        elif self.stretch:
            left_out = len(findings) - len(self.numbered(findings))
            limit = f"the time from {self.stretch[0] / 1e9:.6f} s to {self.stretch[1] / 1e9:.6f} s"
            limit += f", which leaves out {counted(left_out, 'finding')}" * (left_out > 0)
        else:
            return ""
        return f"This report is limited to {limit}. Its totals and its verdict cover the whole run."


WHOLE_RUN = Scope()


def between(recording: Recording, begin: int | None, end: int | None) -> Scope:
    first, last = begin or 0, recording.duration if end is None else min(end, recording.duration)
    if first >= recording.duration:
        raise GpuInspectError(f"--from is past the end: the run lasts {format_duration(recording.duration)}")
    if first >= last:
        raise GpuInspectError("--to must be later than --from")
    return Scope((first, last))


def of_step(recording: Recording, number: int) -> Scope:
    if not (steps := step_table(recording)):
        raise GpuInspectError("no steps were found in this run; give --from and --to instead")
    if number > len(steps):
        raise GpuInspectError(f"there is no step {number:,}: the run has {counted(len(steps), 'step')}")
    return Scope((int(steps.rows["start"][number - 1]), int(steps.rows["end"][number - 1])))


def of_finding(findings: Sequence[Finding], number: int) -> Scope:
    if number > len(findings):
        raise GpuInspectError(f"there is no finding {number:,}: the run has {counted(len(findings), 'finding')}")
    return Scope(finding=number)
