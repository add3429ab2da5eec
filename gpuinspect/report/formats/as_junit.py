"""The report as JUnit XML: a case for each test, one for each finding outside tests, and one for the run itself."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from gpuinspect.report.budgets import BUDGET
from gpuinspect.report.conclusion import conclude
from gpuinspect.report.formats.for_ci import in_full, line_of
from gpuinspect.report.suite_table import row_of_test
from gpuinspect.suppressions import Verdict
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.query.suite import TEST, cases_of
from gpuinspect.trace.query.suite_memory import CaseMemory, memory_of_tests
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import printable

_TOOL = "gpuinspect"
_NOT_IN_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: _legal(printable(value)) for name, value in attributes.items()})
    element.text = _legal(text) or None
    return element


def _class_and_name(test: str) -> dict[str, str]:
    """As pytest's own --junitxml has them."""
    path, bracket, parameters = test.partition("[")
    file, *inner = path.split("::")
    *classes, name = file.replace("/", ".").removesuffix(".py"), *inner
    return {"classname": ".".join(classes), "name": name + bracket + parameters}


def _where(recording: Recording, finding: Finding) -> str:
    found = line_of(recording, finding.places[0].stack, finding)
    return f"{found[0]}:{found[1]}" if found else ""


def _headline(recording: Recording, finding: Finding) -> str:
    return ": ".join(filter(None, [_where(recording, finding), f"{finding.severity}[{finding.rule}]", finding.message]))


def _told(recording: Recording, findings: Sequence[Finding]) -> str:
    return "\n\n".join(f"{printable(_where(recording, own))}\n{in_full(recording, own)}".strip() for own in findings)


def _add_findings(case: Element, recording: Recording, findings: Sequence[Finding], *output: str) -> None:
    """All problems in one failure, since some readers show only a case's first."""
    if problems := [own for own in findings if own.severity != "note"]:
        first, more = problems[0], f" (and {len(problems) - 1:,} more)" * (len(problems) > 1)
        _add(case, "failure", _told(recording, problems), message=_headline(recording, first) + more, type=first.rule)
    notes = _told(recording, [own for own in findings if own.severity == "note"])
    if text := "\n\n".join(filter(None, [*output, notes])):
        _add(case, "system-out", text)


def _add_test(suite: Element, recording: Recording, memory: CaseMemory, findings: Sequence[Finding]) -> None:
    test, (*_, before, peak, left) = memory.case, row_of_test(memory)
    seconds = max(0, min(test.until, recording.duration) - test.start) / 1e9
    case = _add(suite, "testcase", **_class_and_name(test.name), time=f"{seconds:.3f}")
    if not any(own.severity != "note" for own in findings):
        if test.state == "unfinished":
            _add(case, "error", message="the test did not finish")
        elif test.state == "failed":
            _add(case, "failure", message="the test failed; pytest's own report says why")
        elif test.state == "skipped":
            _add(case, "skipped", message="skipped, or expected to fail")
        elif not recording.observed_cuda:
            _add(case, "skipped", message="no CUDA call was observed, so nothing was checked")
    _add_findings(case, recording, findings, f"Device memory: {before} before, {peak} at the peak, {left} left.")


def _counts(suite: Element, *tags: str) -> dict[str, str]:
    names = {"failure": "failures", "error": "errors", "skipped": "skipped"}
    return {"tests": str(len(suite)), **{names[tag]: str(len(suite.findall(f"testcase[{tag}]"))) for tag in tags}}


def render_junit(recording: Recording, verdict: Verdict) -> str:
    conclusion, root = conclude(recording, verdict), Element("testsuites", name=_TOOL)
    suite = _add(root, "testsuite", name=_TOOL, time=f"{recording.duration / 1e9:.3f}")
    failures, by_test, outside = conclusion.told_failures(verdict), defaultdict(list), []
    for finding in (*failures, *verdict.findings):
        # A limit is the whole run's, whichever test was running at the peak.
        tests = [case for case in cases_of(recording, finding) if case.kind == TEST and finding.rule != BUDGET]
        for test in tests:
            by_test[test.id].append(finding)
        outside += [finding] * (not tests and finding not in failures)
    for memory in memory_of_tests(recording):
        _add_test(suite, recording, memory, by_test[memory.case.id])
    for finding in outside:
        name = " at ".join(filter(None, [finding.rule, _where(recording, finding)]))
        _add_findings(_add(suite, "testcase", classname=_TOOL, name=name), recording, [finding])
    run = _add(suite, "testcase", classname=_TOOL, name="the run ends well and is checked")
    gaps = [f"Not observed: {printable(gap)}" for gap in recording.gaps]
    if conclusion.is_unproven:
        _add(run, "error", "\n".join([_told(recording, failures), *gaps]).strip(), message=conclusion.text)
    _add(run, "system-out", "\n".join([printable(conclusion.text), *gaps]))
    suite.attrib.update(_counts(suite, "failure", "error", "skipped"))
    root.attrib.update(_counts(suite, "failure", "error"))
    ElementTree.indent(root)
    # In ASCII, so that no encoding of standard output can spoil it.
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}\n'
