"""Traces from before failures were recorded: finds the uncaught exception in what the program printed."""

from __future__ import annotations

import re
import signal
from dataclasses import astuple, replace

from gpuinspect.capture.tracebacks import parse_traceback
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.findings import FAILED
from gpuinspect.trace.query.failures import THREAD_EXCEPTION, UNCAUGHT_EXCEPTION
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import from_rows, to_rows

_STANDARD_ERROR, _SEARCHED_CHARACTERS = 2, 64 << 10
_TRACEBACK = "Traceback (most recent call last):\n"
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_TERMINATE = re.compile(r"^terminate called after throwing an instance of '(.*)'\n(?:  what\(\): +(.*))?", re.MULTILINE)


def _last_exception(errors: str, exit_code: int, directory: str) -> tuple[str, list[Frame]]:
    if exit_code == 1 and _TRACEBACK in errors:
        message, stack = parse_traceback(errors.rpartition(_TRACEBACK)[2], directory)
        return message.partition("\n")[0], stack
    if exit_code == 128 + signal.SIGABRT and (thrown := _TERMINATE.findall(errors)):
        return ": ".join(filter(None, thrown[-1])), []
    return "", []


def with_printed_failure(recording: Recording) -> Recording:
    ending, manifest = recording.ending, recording.manifest
    has_table = manifest.version > 1 and "failures" in manifest.tables  # format 1 does not list its tables
    if has_table or recording.count("failures") or not (ending and ending.exit_code):
        return recording
    pieces = [row for row in to_rows(recording.table("output")) if row[1] == _STANDARD_ERROR and row[2]]
    errors = "".join(text for _, _, text in pieces)[-_SEARCHED_CHARACTERS:].replace("\r\n", "\n")
    message, stack = _last_exception(_RANK_PREFIX.sub("", errors), ending.exit_code, manifest.directory)
    if not message:
        return recording
    process = next(iter(recording.processes)) if len(recording.processes) == 1 else 0
    # A managed thread prints its traceback too.
    states = to_rows(recording.table("thread_states"))
    threads = [thread for thread, _, state, detail in states if state == FAILED and message in (detail or "")]
    thread, kind = (threads[-1], THREAD_EXCEPTION) if threads else (0, UNCAUGHT_EXCEPTION)
    stack_id = (max(recording.catalog.stacks, default=0) + 1) % 2**32 if stack else 0
    rows = {
        "frames": [(stack_id, *astuple(frame)) for frame in stack],
        "failures": [(process, thread, pieces[-1][0], stack_id, kind, message)],
    }
    added = {name: [*recording.chunks.get(name, ()), from_rows(name, own)] for name, own in rows.items() if own}
    return replace(recording, chunks={**recording.chunks, **added}, memo={})
