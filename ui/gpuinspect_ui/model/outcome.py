"""What a run amounts to: its findings, its calls that hang, and a headline that claims no more than was seen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuinspect.report.conclusion import conclude
from gpuinspect.suppressions import Suppression, apply_suppressions
from gpuinspect.trace.findings import Finding, Place
from gpuinspect.trace.query.owners import ManagedThread
from gpuinspect.trace.recording import OpenCall, Recording
from gpuinspect.wording import counted, format_duration

WAITING = "waiting"  # the severity of an open call, which is listed like a finding
_LONG_WAIT_NANOSECONDS = 2_000_000_000


@dataclass(frozen=True)
class Outcome:
    entries: list[Finding]
    headline: str
    tone: str  # FAILED, a severity, "ok" or "unknown"


def judge(
    recording: Recording, suppressions: Sequence[Suppression], managed: Iterable[ManagedThread] = (), stopped: int = 0
) -> Outcome:
    """The calls of a process that is `stopped` at a finding do not hang, however long they stay open."""
    verdict = apply_suppressions(recording, suppressions)
    # While a program runs, some call is nearly always open.
    patience = _LONG_WAIT_NANOSECONDS if recording.live else 0
    waits = [_as_entry(recording, c) for c in recording.open_calls if recording.duration - c.start >= patience]
    waits = [wait for wait in waits if not stopped or wait.process != stopped]
    conclusion = conclude(recording, verdict)
    tracebacks = {thread.thread.id: thread.traceback for thread in managed}
    failures = [
        replace(failure, cause=tracebacks.get(failure.places[0].thread, ""))
        for failure in conclusion.told_failures(verdict)
    ]
    headline = conclusion.text + f" {counted(len(waits), 'open call')}." * bool(waits)
    return Outcome([*failures, *verdict.findings, *waits], headline, conclusion.tone)


def _as_entry(recording: Recording, call: OpenCall) -> Finding:
    thread, name = recording.catalog.thread(call.thread), recording.catalog.name(call.api)
    waited = format_duration(recording.duration - call.start)
    message = f"{thread.phrase} {'is' if recording.live else 'was'} still in {name}, waiting for {call.waits_for}"
    place = Place(
        f"{name} is called here, and has not returned after {waited}", call.stack, call.thread, time=call.start
    )
    return Finding("open call", WAITING, message, (place,), "", "", process=thread.process, id=-call.thread)
