"""What a run amounts to. The window, every report, the diff and the exit code all take it from here."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass

from gpuinspect.suppressions import Verdict
from gpuinspect.trace.findings import FAILED, SEVERITIES, Finding
from gpuinspect.trace.query.failures import ABORT, EXIT_CODE, SEGMENTATION_FAULT, THREAD_EXCEPTION, failures
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import counted, number_ranges

_VERBS = {ABORT: "aborted", SEGMENTATION_FAULT: "crashed"}
_LONGEST_GIST = 120


@dataclass(frozen=True)
class Conclusion:
    ended: str  # "finished", "failed", "stopped", "running" or "unknown"
    ending: str  # that in sentences; empty while it runs, and for another tool's file
    failures: list[Finding]
    found: str  # what the checks amount to, in sentences
    tone: str  # FAILED, a severity, "ok" or "unknown"
    has_problems: bool  # an error or a warning
    was_checked: bool  # from start to end, though there may be gaps

    @property
    def text(self) -> str:
        return f"{self.ending} {self.found}".strip()

    def told_failures(self, verdict: Verdict) -> list[Finding]:
        """Less those that a rule explains, whose findings say more."""
        errors = [finding for finding in verdict.findings if finding.severity == "error"]
        stacks = {finding.places[0].stack for finding in errors}
        short_of_memory = {finding.process for finding in errors if finding.rule == "out-of-memory"}

        def is_explained(failure: Finding) -> bool:
            if failure.rule == SEGMENTATION_FAULT:
                return failure.places[0].stack in stacks
            return failure.process in short_of_memory and failure.message.partition(":")[0].endswith("OutOfMemoryError")

        return [failure for failure in self.failures if not is_explained(failure)]

    @property
    def is_unproven(self) -> bool:
        """A run that failed or went unchecked must not pass for a clean one."""
        return self.ended in ("failed", "stopped") or not self.was_checked

    def exit_code(self, on_error: int | None, programs_own: int = 0) -> int:
        """For `--error-exitcode`."""
        return on_error if on_error and (self.has_problems or (self.is_unproven and not programs_own)) else programs_own


def split_message(message: str) -> tuple[str, str]:
    """An exception's first sentence, and the rest."""
    joined = re.sub(r"^(\S+:)[\s=-]*\n", r"\1 ", message.strip())  # some begin with blank lines or a rule
    first, *rest = re.split(r"(?<=\w)\. +(?=[A-Z])|\n", joined, maxsplit=1)
    return " ".join(first.split()).rstrip("."), "".join(rest)


def _gist(message: str) -> str:
    words = split_message(message)[0]
    return words if len(words) <= _LONGEST_GIST else textwrap.wrap(words, _LONGEST_GIST)[0] + " …"


def _subject(recording: Recording, failure: Finding) -> str:
    """Empty if the program is that process."""
    catalog, ending = recording.catalog, recording.ending
    processes = [catalog.processes[key] for key in (failure.process, *failure.also_in) if key in catalog.processes]
    ranks = {process.rank for process in processes if process.rank is not None}
    if failure.rule == THREAD_EXCEPTION:
        phrase, where = catalog.thread(failure.places[0].thread).phrase, recording.processes_of(failure)
        return phrase[0].upper() + phrase[1:] + (f" of {where}" if where else "")
    if len(processes) > 1:
        pids = {process.pid for process in processes}
        return f"Ranks {number_ranges(ranks)}" if len(ranks) == len(pids) else f"Processes {number_ranges(pids)}"
    if ranks:
        return processes[0].label.capitalize()
    is_whole = len(recording.processes) < 2 and ending and ending.exit_code and not ending.stopped
    is_whole = is_whole and failure.rule != EXIT_CODE
    return "" if is_whole else f"Process {processes[0].label}" if processes else "A process"


def _failure_sentence(recording: Recording, failure: Finding, subject: str) -> str:
    if failure.rule == EXIT_CODE:
        return f"{subject} {failure.message}."
    location = recording.catalog.location(failure.places[0].stack)
    verb = _VERBS.get(failure.rule, "ended with an uncaught exception")
    return f"{subject} {verb}{f' at {location.place}' if location else ''}: {_gist(failure.message)}."


def _ending(recording: Recording, failed: list[Finding]) -> tuple[str, list[str]]:
    ending = recording.ending
    if recording.live:
        ended, sentence = "running", ""
    elif not (ending and ending.known):
        ended, sentence = "unknown", "" if ending else "The trace does not say how the program ended."
    elif ending.stopped or ending.exit_code:
        ended, sentence = "stopped" if ending.stopped else "failed", f"T{ending.describe()[1:]}."
    else:
        ended = "finished"
        sentence = f"T{ending.describe()[1:]}." if failed or ending.handled_signal else "The program ran to its end."
    if not failed:
        return ended, [sentence]
    subject = _subject(recording, failed[0])
    sentences = [sentence if subject else "", _failure_sentence(recording, failed[0], subject or "The program")]
    return "failed", sentences + [f"{counted(len(failed) - 1, 'more failure')} followed."] * (len(failed) > 1)


def _has_checks(recording: Recording) -> bool:
    return recording.observed_cuda and bool(not recording.manifest.source or recording.manifest.checked_rules)


def _found(recording: Recording, verdict: Verdict) -> str:
    counts = ", ".join(counted(verdict.count(severity), severity) for severity in SEVERITIES if verdict.count(severity))
    counts = counts and f"Found {counts}"
    if recording.live:
        text = counts or ("No findings so far" if recording.observed_cuda else "Waiting for the first CUDA call")
    elif not counts and not _has_checks(recording):
        text = "Nothing was checked"
    else:
        text = counts or ("No findings in what was observed" if recording.gaps else "No findings")
    text += f" ({len(verdict.suppressed):,} suppressed)." if verdict.suppressed else "."
    if recording.manifest.source and _has_checks(recording):
        text += " Races and invalid accesses were not checked."
    return text if recording.complete or recording.live else f"{text} The trace is incomplete."


def conclude(recording: Recording, verdict: Verdict) -> Conclusion:
    """The tone is "ok" only if the program ran to its end, was seen whole, and nothing was found."""
    failed = failures(recording)
    ended, sentences = _ending(recording, failed)
    is_clean = ended == "finished" and not (recording.gaps or verdict.suppressed or recording.open_calls)
    is_clean = is_clean and not (recording.ending and recording.ending.handled_signal)
    gravest = next((severity for severity in SEVERITIES if verdict.count(severity)), "ok" if is_clean else "unknown")
    return Conclusion(
        ended,
        " ".join(filter(None, sentences)),
        failed,
        _found(recording, verdict),
        FAILED if ended == "failed" else gravest,
        has_problems=bool(verdict.count("error") or verdict.count("warning")),
        was_checked=recording.complete and _has_checks(recording),
    )
