"""Findings as a trace stores them."""

import json

from altered import sample, with_tables

from gpuinspect.trace.schema import from_rows


def stored_as(change):
    recording = sample("mapped_read_before_sync")
    [finding] = recording.findings
    text = json.dumps(change(json.loads(finding.encode())))
    row = finding.id, finding.time, finding.rule, finding.severity, text
    return finding, with_tables(recording, findings=from_rows("findings", [row]))


def test_keys_that_a_later_version_adds_are_ignored():
    finding, later = stored_as(lambda old: {**old, "new": 1, "places": [{**at, "new": []} for at in old["places"]]})
    assert (later.findings, later.complete) == ([finding], True)


def test_a_finding_that_cannot_be_read_is_not_taken_for_none():
    _, spoilt = stored_as(lambda old: {**old, "places": 7})
    assert (spoilt.findings, spoilt.complete, spoilt.gaps) == ([], False, ["1 finding could not be read"])
