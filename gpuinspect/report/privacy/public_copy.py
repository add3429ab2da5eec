"""A copy of a recording that is fit for a public thread. Every format is made from it, so none can forget a field."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pyarrow as pa

from gpuinspect.report.privacy.masking import Mask
from gpuinspect.suppressions import Verdict
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import TABLES, from_columns, to_rows
from gpuinspect.wording import listed

KEPT_OUTPUT = 64 << 10  # characters; no report shows more than the end
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_QUOTED_IN_TRACEBACK = re.compile(r'^(.*?)(  File ".*", line \d+.*\n)(?:\1    .*\n)+', re.MULTILINE)
_QUOTED_IN_ASSERTION = re.compile(r"(?<=^assertion failed): .*")
_TEXT, _WORDS = pa.string(), pa.list_(pa.string())
_OWN_COLUMNS = {
    "owner",
    "state",
    "rule",
    "severity",
    "uuid",
    "remark",
    "kind",
    "basis",
    "outcome",
    "facts",
}  # gpuinspect's own words
_TABLES_WITH_TEXT = [
    name
    for name, spec in TABLES.items()
    if any(field.type in (_TEXT, _WORDS) and field.name not in _OWN_COLUMNS for field in spec.schema)
]


@dataclass(frozen=True)
class Privacy:
    mask: bool = True  # user names, host names and home folders
    source: bool = True
    arguments: bool = True
    output: bool = True

    def statement(self, knows_account: bool = True) -> str:
        """What the reader of a report has to know about it."""
        omitted = [part for part in ("source", "arguments", "output") if not getattr(self, part)]
        sentences = ["User names, host names and home folders show as <user>, <host> and ~."] if self.mask else []
        if self.mask and not knows_account:
            sentences.append("This file does not say who recorded it or where, so some may have been missed.")
        return " ".join([*sentences, *([f"Left out on request: {listed(omitted)}."] if omitted else [])])


AS_RECORDED = Privacy(mask=False)


def _end_of_output(recording: Recording) -> str:
    """Begins with a whole line, since half a name would get past the mask."""
    text = recording.output
    if len(text) > KEPT_OUTPUT:
        text = "…\n" + text[-KEPT_OUTPUT:].partition("\n")[2]
    return _TERMINAL_CODES.sub("", text)


def _telltale_texts(recording: Recording, output: str) -> Iterator[str]:
    yield from (recording.manifest.directory, *recording.manifest.command, *recording.damage, output)
    for process in recording.catalog.processes.values():
        yield from process.command
    # A compiled library's files are on the machine of whoever built it.
    frames = (frame for stack in recording.catalog.stacks.values() for frame in stack)
    yield from {f"{frame.module} {frame.file if frame.owner == 'user' or not frame.module else ''}" for frame in frames}
    for name, column in (
        ("sources", "text"),
        ("thread_states", "detail"),
        ("failures", "message"),
        ("gaps", "text"),
        ("tests", "name"),
        ("tests", "file"),
    ):
        yield from filter(None, recording.table(name)[column].to_pylist())


def _changed(table: pa.Table, name: str, change: Callable[[Any], Any]) -> pa.Table:
    values = [value and change(value) for value in table[name].to_pylist()]
    return table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))


def _without_message(text: str) -> str:
    return text if re.fullmatch(r"exited with code \d+", text) else "its message is left out"


def _masked_finding(text: str, mask: Mask) -> str:
    with contextlib.suppress(ValueError):
        finding = Finding.decode(text)
        places = tuple(replace(place, label=mask(place.label)) for place in finding.places)
        sentences: dict[str, Any] = {name: mask(getattr(finding, name)) for name in ("message", "cause", "fix")}
        return replace(finding, places=places, **sentences).encode()
    return ""


def _masked_table(table: pa.Table, mask: Mask) -> pa.Table:
    for field in table.schema:
        if field.name == "json":
            table = _changed(table, field.name, lambda text: _masked_finding(text, mask))
        elif field.type == _WORDS:
            table = _changed(table, field.name, lambda words: [mask(word) for word in words])
        elif field.type == _TEXT and field.name not in _OWN_COLUMNS:
            table = _changed(table, field.name, cache(mask))
    return table


def redact(recording: Recording, verdict: Verdict, privacy: Privacy) -> tuple[Recording, Verdict]:
    """Suppressions match real paths, so the verdict is reached first and carried over."""
    output = _end_of_output(recording)
    mask = Mask(_telltale_texts(recording, output), to_rows(recording.table("accounts"))) if privacy.mask else None
    manifest, damage = recording.manifest, recording.damage
    tables = {name: recording.table(name) for name in _TABLES_WITH_TEXT}
    tables["output"] = from_columns("output", {"text": [output if privacy.output else ""]})
    if not privacy.output:  # a traceback is printed too
        tables["thread_states"] = _changed(tables["thread_states"], "detail", lambda _: "")
        tables["failures"] = _changed(tables["failures"], "message", _without_message)
    if not privacy.source:
        tables["failures"] = _changed(tables["failures"], "message", lambda text: _QUOTED_IN_ASSERTION.sub("", text))
        tables["sources"] = tables["sources"].slice(0, 0)
        for name, column in (("output", "text"), ("thread_states", "detail"), ("failures", "message")):
            tables[name] = _changed(tables[name], column, lambda text: _QUOTED_IN_TRACEBACK.sub(r"\1\2", text))
    if not privacy.arguments:
        manifest = replace(manifest, command=manifest.command[:1])
        tables["processes"] = _changed(tables["processes"], "command", lambda words: words[:1])
    if mask:
        tables = {name: _masked_table(table, mask) for name, table in tables.items()}
        command, damage = [mask(word) for word in manifest.command], tuple(map(mask, damage))
        manifest = replace(manifest, command=command, directory=mask(manifest.directory), source=mask(manifest.source))
    chunks = {**recording.chunks, **{name: [table] for name, table in tables.items()}}
    public = replace(recording, manifest=manifest, chunks=chunks, damage=damage, memo=dict(recording.memo))
    masked = {finding.id: finding for finding in public.stored_findings}

    def public_words(finding: Finding) -> Finding:
        if finding.id in masked:
            return masked[finding.id]
        return Finding.decode(_masked_finding(finding.encode(), mask)) if mask else finding  # not a stored one

    def carried_over(findings: list[Finding]) -> list[Finding]:
        return [replace(public_words(finding), count=finding.count, also_in=finding.also_in) for finding in findings]

    return public, Verdict(carried_over(verdict.findings), carried_over(verdict.suppressed))
