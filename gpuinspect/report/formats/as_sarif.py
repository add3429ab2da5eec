"""The report as SARIF 2.1.0, from which code hosts put each finding on its line."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import quote

from gpuinspect.report.budgets import BUDGET
from gpuinspect.report.conclusion import conclude
from gpuinspect.report.formats.for_ci import in_full, line_of
from gpuinspect.report.rule_text import RULES_BY_NAME, explanation, summary_of
from gpuinspect.suppressions import Verdict
from gpuinspect.trace.findings import SEVERITIES, Finding
from gpuinspect.trace.query.suite import TEST, cases_of
from gpuinspect.trace.recording import Recording
from gpuinspect.version import VERSION

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT, _UNPROVEN = "%SRCROOT%", "run-not-passed"
_SUMMARIES = {
    BUDGET: "The peak of device memory passes the limit that was given.",
    _UNPROVEN: "The program failed or was stopped, its trace is incomplete, or nothing was checked.",
}


def _message(text: str) -> dict[str, str]:
    """SARIF takes braces for placeholders, and `[text](target)` for a link."""
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    return {"text": text.replace("{", "{{").replace("}", "}}")}


def _uri(path: str) -> str:
    return "file://" * path.startswith("/") + quote(path, errors="replace")


def _location(found: tuple[str, int] | None) -> dict[str, Any]:
    if not found:
        return {}
    artifact = {"uri": _uri(found[0])} | ({} if found[0].startswith("/") else {"uriBaseId": _ROOT})
    return {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": found[1]}}}


def _result(recording: Recording, finding: Finding) -> dict[str, Any]:
    tests = list(dict.fromkeys(case.name for case in cases_of(recording, finding) if case.kind == TEST))
    location = _location(line_of(recording, finding.places[0].stack, finding))
    location |= (
        {"logicalLocations": [{"fullyQualifiedName": name, "kind": "function"} for name in tests]} if tests else {}
    )
    related = [
        {"id": number, "message": _message(place.label), **_location(line_of(recording, place.stack))}
        for number, place in enumerate(finding.places[1:], 1)
    ]
    return {
        "ruleId": finding.rule or _UNPROVEN,
        "level": finding.severity if finding.severity in SEVERITIES else "error",
        "message": _message(in_full(recording, finding).partition("]: ")[2]),
        "locations": [location] if location else [],
        "relatedLocations": related,
        "occurrenceCount": max(finding.count, 1),
        "properties": {"tests": tests},
    }


def _rule(name: str) -> dict[str, Any]:
    if rule := RULES_BY_NAME.get(name):
        return {"id": name, "shortDescription": _message(summary_of(rule)), "help": _message(explanation(rule))}
    return {"id": name, "shortDescription": _message(_SUMMARIES.get(name, name))}


def render_sarif(recording: Recording, verdict: Verdict) -> str:
    conclusion, manifest = conclude(recording, verdict), recording.manifest
    results = [_result(recording, finding) for finding in (*conclusion.told_failures(verdict), *verdict.findings)]
    if conclusion.is_unproven:  # as a result too, since most readers look at nothing else
        results.append({"ruleId": _UNPROVEN, "level": "error", "message": _message(conclusion.text)})
    gaps = [{"level": "warning", "message": _message(f"Not observed: {gap}")} for gap in recording.gaps]
    rules = list(map(_rule, dict.fromkeys(result["ruleId"] for result in results)))
    root = {"uri": _uri(manifest.directory.rstrip("/") + "/")} if manifest.directory.startswith("/") else {}
    run = {
        "tool": {"driver": {"name": "gpuinspect", "version": VERSION, "rules": rules}},
        "originalUriBaseIds": {_ROOT: {**root, "description": _message("The folder in which the program ran")}},
        "invocations": [{"executionSuccessful": not conclusion.is_unproven, "toolExecutionNotifications": gaps}],
        "results": results,
        "properties": {"verdict": conclusion.text},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
