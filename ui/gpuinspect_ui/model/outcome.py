"""What a run amounts to: its findings, its calls that hang, and a headline that claims no more than was seen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuinspect.suppressions import Suppression, apply_suppressions
from gpuinspect.trace.findings import SEVERITIES, Finding, Place
from gpuinspect.trace.query.owners import ManagedThread
from gpuinspect.trace.recording import OpenCall, Recording
from gpuinspect.wording import counted, format_duration

WAITING = "waiting"  # the severity of an open call, which is listed like a finding
FAILED = "failed"  # likewise, of a managed thread that raised an exception
_FAILED_IDS = 1 << 32  # an open call has its thread's id, negated; a failure has this much less
_LONG_WAIT_NANOSECONDS = 2_000_000_000


@dataclass(frozen=True)
class Outcome:
    entries: list[Finding]
    headline: str
    tone: str  # a severity, "ok" or "unknown"


def judge(recording: Recording, suppressions: Sequence[Suppression], managed: Iterable[ManagedThread] = ()) -> Outcome:
    verdict = apply_suppressions(recording, suppressions)
    # While a program runs, some call is nearly always open.
    patience = _LONG_WAIT_NANOSECONDS if recording.live else 0
    waits = [_as_entry(recording, c) for c in recording.open_calls if recording.duration - c.start >= patience]
    failures = [_failure(recording, thread) for thread in managed if thread.state == FAILED]
    present = [severity for severity in SEVERITIES if verdict.count(severity)]
    parts = [counted(verdict.count(severity), severity) for severity in present]
    tone = present[0] if present else FAILED if failures else "unknown"
    if not recording.observed_cuda:
        parts.append("Waiting for the first CUDA call" if recording.live else "Nothing was checked: no CUDA call")
    elif recording.live:
        parts = parts or ["No findings so far"]
    elif recording.manifest.why_no("checks"):
        parts.append("other checks could not run" if parts else "Not checked for races or invalid accesses")
    elif recording.gaps:
        parts = parts or ["No findings"]
        parts.append("not everything was observed" if recording.complete else "the trace is incomplete")
    elif not parts:
        qualified = verdict.suppressed or waits or failures
        parts, tone = (["No findings"], tone) if qualified else (["No problems found"], "ok")
    if failures:
        parts.append(counted(len(failures), "failed thread"))
    if waits:
        parts.append(counted(len(waits), "open call"))
    if verdict.suppressed:
        parts.append(f"{len(verdict.suppressed):,} suppressed")
    return Outcome([*verdict.findings, *failures, *waits], " · ".join(parts), tone)


def _as_entry(recording: Recording, call: OpenCall) -> Finding:
    thread, name = recording.catalog.thread(call.thread), recording.catalog.name(call.api)
    waited = format_duration(recording.duration - call.start)
    message = f"{thread.phrase} {'is' if recording.live else 'was'} still in {name}, waiting for {call.waits_for}"
    place = Place(
        f"{name} is called here, and has not returned after {waited}", call.stack, call.thread, time=call.start
    )
    return Finding("open call", WAITING, message, (place,), "", "", process=thread.process, id=-call.thread)


def _failure(recording: Recording, managed: ManagedThread) -> Finding:
    """Its cause is the traceback."""
    thread, states = managed.thread, recording.columns("thread_states", "thread", "time")
    time = int(states["time"][states["thread"] == thread.id].max())
    message = managed.traceback.strip().rpartition("\n")[2] or "its function raised an exception"
    places = (Place(f"{thread.phrase} ends with an exception", thread=thread.id, time=time),)
    entry_id = -_FAILED_IDS - thread.id
    return Finding("thread failed", FAILED, message, places, managed.traceback, "", process=thread.process, id=entry_id)
