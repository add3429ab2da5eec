"""What ended a process or a thread early. Each failure has the shape of a finding, so that it is shown like one."""

from __future__ import annotations

import signal
from dataclasses import replace

import numpy as np

from gpuinspect.trace.arrays import Columns
from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.findings import FAILED, Finding, Place
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import to_rows

UNCAUGHT_EXCEPTION, THREAD_EXCEPTION = "uncaught-exception", "thread-exception"
ABORT, SEGMENTATION_FAULT, EXIT_CODE = "abort", "segmentation-fault", "exit-code"
_LABELS = {
    UNCAUGHT_EXCEPTION: "the exception comes from here, and nothing catches it",
    THREAD_EXCEPTION: "the exception comes from here, and ends its thread",
    ABORT: "the process aborts here",
    SEGMENTATION_FAULT: "the process crashes here",
    EXIT_CODE: "the process exits",
}
_FIRST_ID = -(1 << 32)  # they count down, clear of the ids of findings and of threads


def _failure(process: int, thread: int, time: int, stack: int, kind: str, message: str) -> Finding:
    place = Place(_LABELS.get(kind, "the process fails here"), stack, thread, time=time)
    message = message or ("abort() was called" if kind == ABORT else "its message is not known")
    return Finding(kind or "", FAILED, message, (place,), "", "", process=process)


def _segmentation_faults(recording: Recording, dead: set[int]) -> list[Finding]:
    """Each dead process's last one. One that the program handled counts if the signal was its end all the same."""

    def with_faults(known: tuple[int, tuple[int, ...]], events: Columns) -> tuple[int, tuple[int, ...]]:
        seen, rows = known
        return seen + len(events["op"]), (*rows, *(np.flatnonzero(events["op"] == Op.SEGFAULT) + seen).tolist())

    nothing: tuple[int, tuple[int, ...]] = 0, ()
    ended_by_one = bool(recording.ending and recording.ending.exit_code == 128 + signal.SIGSEGV)
    latest = {}
    for row in recording.fold("segmentation faults", "events", ["op"], with_faults, nothing)[1]:
        fault = recording.row("events", row, "process", "thread", "start", "stack", "flags", "address", "api")
        if fault["process"] in dead and (fault["flags"] & Flag.FATAL or ended_by_one):
            message = f"segmentation fault on a {'write to' if fault['flags'] & Flag.WRITE else 'read of'} "
            message += f"{fault['address']:#x}" + f" inside {recording.catalog.name(fault['api'])}" * bool(fault["api"])
            where = (fault[column] for column in ("process", "thread", "start", "stack"))
            latest[fault["process"]] = _failure(*where, SEGMENTATION_FAULT, message)  # type: ignore[call-arg]
    return list(latest.values())


def _managed_threads(recording: Recording, known: list[Finding]) -> list[Finding]:
    """Those whose failure an earlier gpuinspect kept only as a state."""
    threads = {failure.places[0].thread for failure in known}
    return [
        _failure(recording.catalog.thread(thread).process, thread, time, 0, THREAD_EXCEPTION, last_line)
        for thread, time, state, detail in to_rows(recording.table("thread_states"))
        if state == FAILED and thread not in threads
        for last_line in [(detail or "").strip().rpartition("\n")[2]]
    ]


def _without_bystanders(recording: Recording, found: list[Finding]) -> list[Finding]:
    """A process that never called CUDA is a launcher or a helper. It counts if nothing else explains a failed run."""
    callers = recording.processes if recording.observed_cuda else {}
    own = [failure for failure in found if failure.process in callers or not failure.process]
    if any(failure.rule != THREAD_EXCEPTION for failure in own) or not (
        recording.ending and recording.ending.exit_code
    ):
        return own
    others = [failure for failure in found if failure not in own]
    ranks = {process.id for process in recording.catalog.processes.values() if process.rank is not None}
    # If CUDA was started after it, the program got over it.
    last_start = max((process.start for process in callers.values()), default=0)
    latest = [failure for failure in others[-1:] if failure.time >= last_start]
    return own + ([failure for failure in others if failure.process in ranks] or latest)


def _is_told_by_ending(recording: Recording, failure: Finding) -> bool:
    """An exit code that is the program's own, or that follows from a stop."""
    ending = recording.ending
    if failure.rule != EXIT_CODE or not ending:
        return False
    is_programs_own = len(recording.processes) < 2 and failure.message.endswith(f" {ending.exit_code}")
    return is_programs_own or bool(ending.stopped)


def failures(recording: Recording) -> list[Finding]:
    """Those of processes first, and the earliest first, since it often causes the others."""
    dead = {
        key for key, process in recording.catalog.processes.items() if process.end is not None and not process.exited
    }
    found = [_failure(*row) for row in to_rows(recording.table("failures"))]
    found = [failure for failure in found if failure.rule != ABORT or failure.process in dead]
    found += _managed_threads(recording, found) + (_segmentation_faults(recording, dead) if dead else [])
    first: dict[object, Finding] = {}  # an uncaught exception or a crash goes on to abort
    for failure in sorted(found, key=lambda failure: failure.time):
        first.setdefault((failure.process, failure.rule == THREAD_EXCEPTION and failure.places[0].thread), failure)
    kept = _without_bystanders(recording, list(first.values())) if first else []
    kept = [failure for failure in kept if not _is_told_by_ending(recording, failure)]
    numbered = [replace(failure, id=_FIRST_ID - index) for index, failure in enumerate(kept)]
    return recording.merged(sorted(numbered, key=lambda failure: failure.rule == THREAD_EXCEPTION))
