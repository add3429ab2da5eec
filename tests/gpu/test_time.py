"""The notes about speed under the real PyTorch and CuPy: their lines, their times, and what their advice gains.

It measures times, so it needs the GPU to itself. `GPUINSPECT_SWEEP_RESULTS=FOLDER` keeps the traces.
"""

import json
import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import gpuinspect
from gpuinspect.capture.toolkit.readiness import recording_obstacle

OBSTACLE = recording_obstacle() or (not (find_spec("torch") and find_spec("cupy")) and "needs PyTorch and CuPy")
OBSTACLE = OBSTACLE or ("PYTEST_XDIST_WORKER" in os.environ and "needs the GPU to itself: run it without -n")
pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE or "")
STALLS, NEAR_MISSES = (Path(__file__).with_name("timing") / name for name in ("stalls.py", "near_misses.py"))
RULES = ("hidden-synchronization", "pageable-async-copy", "repeated-upload")


def _labelled(source, rules=RULES):
    lines = enumerate(source.read_text().splitlines(), 1)
    return {(rule, number) for number, text in lines for rule in rules if f"EXPECT: {rule}" in text}


def _notes(trace):
    return {(found["rule"], found["location"]["line"]): found for found in trace.findings if found["rule"] in RULES}


def test_three_stalls_are_named_and_no_fix_gains_more_than_was_said(run):
    notes = _notes(run("stalls", STALLS)[0])
    assert set(notes) == _labelled(STALLS)
    before = json.loads(run("", STALLS)[1])
    for (rule, _), note in notes.items():
        gain, most = (
            1 - json.loads(run("", STALLS, rule)[1]) / before,
            re.search(r"at most .*\((\d+) %\)", note["cause"]),
        )
        print(f"{rule}: gained {gain:.0%} of {before * 1e3:.1f} ms. {note['message']}. {note['cause']}")
        assert gain <= int(most[1]) / 100
    assert not _notes(run("stalls_fixed", STALLS, *RULES)[0])


def test_waits_agree_with_torch_profiler(run, tmp_path):
    calls = ("cudaMemcpyAsync", "cudaStreamSynchronize")

    def seconds(trace, least_count):
        waits = [wait for wait in trace.report["time"]["waits"] if wait["count"] >= least_count]
        return [sum(wait["seconds"] for wait in waits if wait["call"] == call) for call in calls]

    recorded, profiled = [], []
    for _ in range(3):
        recorded.append(seconds(run("stalls_again", STALLS)[0], 43))
        run("", STALLS, "profile")
        profiled.append(seconds(gpuinspect.open_trace(tmp_path / "profile.json"), 1))
    # A busy host slows pageable copies, so one tool's runs differ by up to a fifth. Compare each one's fastest.
    for call, ours, theirs in zip(calls, min(recorded), min(profiled), strict=True):
        print(f"{call}: {ours * 1e3:.0f} ms, and {theirs * 1e3:.0f} ms by torch.profiler")
        assert ours == pytest.approx(theirs, rel=0.1)


@pytest.mark.parametrize(
    ("loop", "rules"),
    [
        ("logging", ()),
        ("busy_anyway", ()),
        ("one_element_changes", ()),
        ("elements", ["hidden-synchronization"]),
        ("cupy", ["repeated-upload"]),
    ],
)
def test_only_stalls_that_matter_get_a_note(loop, rules, run):
    trace, _ = run(f"near_{loop}", NEAR_MISSES, loop)
    assert (set(_notes(trace)), trace.report["exit_code"]) == (_labelled(NEAR_MISSES, rules), 0), trace
