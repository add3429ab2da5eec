"""--keep-from and --keep-until, under the stand-in driver."""

import subprocess
import sys
from pathlib import Path

import pytest

import gpuinspect
from gpuinspect.capture.kept_part import KeptPart
from gpuinspect.capture.launch.bounds import AWAITED_RANGE, check_order, parse_bound
from gpuinspect.errors import GpuInspectError
from gpuinspect.report.formats.as_json import build_report
from gpuinspect.suppressions import apply_suppressions
from gpuinspect.trace.dropped import Dropped
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.query.step_table import step_table
from gpuinspect.trace.query.time_use import TimeUse
from gpuinspect.trace.query.totals import summarize

TRAINING = Path(__file__).resolve().parents[1] / "recorder" / "programs" / "training.py"


@pytest.fixture(scope="module")
def whole(stand_in, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "run.gputrace"
    command = [sys.executable, "-m", "gpuinspect", "record", "-o", path, "--", sys.executable, TRAINING, "40"]
    subprocess.run(command, env=stand_in.environment, check=True, capture_output=True)
    return read_trace(path)


def keep(recording, first, last, folder=Path("nowhere"), most=10**6):
    return KeptPart(first and parse_bound(first), last and parse_bound(last), folder, 0).apply(recording, most)


def launches(recording):
    first, last = recording.kept or (0, 0)
    return int(((recording.work["start"] >= first) & (recording.work["start"] < last)).sum())


@pytest.mark.parametrize(
    ("typed", "shown", "number"),
    [
        ("90", "90s", 90 * 10**9),
        (" 1.5 S\r", "1.5s", 15 * 10**8),
        ("250ms", "250ms", 25 * 10**7),
        ("10 min", "10min", 600 * 10**9),
        ("2h", "2h", 7200 * 10**9),
        ("Step 7", "step:7", 7),
        ("nvtx=Epoch: 2", "range:Epoch: 2", 0),
        ("cuProfilerStop()", "cudaProfilerStop", 0),
    ],
)
def test_values_read_as_people_type_them(typed, shown, number):
    bound = parse_bound(typed)
    assert (str(bound), bound.number) == (shown, number)
    assert parse_bound(shown) == bound


@pytest.mark.parametrize(
    "typed", ["", "-1", "nan", "1,5", "1:30", "5 steps", "step:0", "step:1.5", "range:", "train", "range:" + "x" * 112]
)
def test_other_values_are_refused(typed):
    with pytest.raises(GpuInspectError):
        parse_bound(typed)


@pytest.mark.parametrize(("first", "last"), [("2", "2000ms"), ("step:5", "step:4"), ("step:1", "0")])
def test_an_end_before_the_start_is_refused(first, last):
    with pytest.raises(GpuInspectError, match="--keep-until"):
        check_order(parse_bound(first), parse_bound(last))


@pytest.mark.parametrize(
    ("first", "last", "steps"),
    [
        ("step:5", "step:5", 1),
        (None, "step:3", 3),
        ("step:38", None, 3),
        ("cudaProfilerStart", "cudaProfilerStop", 3),
        ("range:late", "range:late", 31),
        ("range:late", "cudaProfilerStart", 10),
        ("cudaProfilerStart", "range:absent", 21),
        ("cudaProfilerStart", "step:3", 0),
        ("step:41", None, 0),
        ("1h", None, 0),
    ],
)
def test_only_the_timeline_is_limited(whole, first, last, steps):
    part = keep(whole, first, last)
    assert launches(part) == 4 * steps
    assert part.count("work") <= 4 * steps + 5  # the finding's, and what was still running
    assert summarize(part) == summarize(whole)
    assert part.findings == whole.findings
    assert part.table("allocations") == whole.table("allocations")
    assert step_table(part).as_table() == step_table(whole).as_table()
    assert Dropped.decode(part.dropped.encode()) == part.dropped


def test_seconds_bound_it_too(whole):
    starts = step_table(whole).rows["start"]
    part = keep(whole, f"{starts[10] / 1e9:.9f}", f"{starts[15] / 1e9:.9f}")
    assert (part.kept, launches(part)) == ((starts[10], starts[15]), 20)


def test_what_was_dropped_is_not_idle(whole):
    part = keep(whole, "step:20", "step:22")
    use, same = TimeUse(part, part.kept), TimeUse(whole, part.kept)
    assert (use.stretch, use.gpus) == (same.stretch, same.gpus)
    for hole in part.holes:
        assert TimeUse(part, hole).busy_fraction is None
        assert not TimeUse(part, hole).idle_gaps(5)


def test_a_start_that_never_came_is_named(whole):
    part = keep(whole, "range:absent", None)
    report = build_report(part, apply_suppressions(part, []))
    assert "--keep-from range:absent was never reached" in " ".join(report["gaps"])
    assert (report["kept"]["from_reached"], report["kept"]["start_seconds"]) == (False, None)
    assert [report["time"][key] for key in ("gpus", "waits", "idle_gaps")] == [None] * 3


def test_a_range_counts_from_when_it_began(whole, tmp_path):
    (tmp_path / AWAITED_RANGE).symlink_to(str(began := step_table(whole).rows["start"][30]))
    assert keep(whole, "range:never ended", None, tmp_path).kept[0] == began


def test_the_cap_holds_within_the_part(whole):
    part = keep(whole, "step:5", "step:30", most=100)
    assert part.count("events") <= 102
    assert part.kept[1] == step_table(whole).rows["end"][29]
    assert "--max-events" in part.dropped.describe()


def test_steps_are_counted_while_events_are_dropped(start_recording):
    options = ["--keep-from", "step:500", "--keep-until", "step:502", "--max-events", "2000"]
    running = start_recording(sys.executable, TRAINING, "1000", "crash", options=options)
    run = running.finish()
    trace = gpuinspect.open_trace(run.trace)
    steps = trace.table("steps").to_pylist()
    assert len(steps) == 1000
    kept = [round(trace.kept[key] * 1e9) for key in ("start_seconds", "end_seconds")]
    assert kept == [steps[499]["start_ns"], steps[501]["end_ns"]]
    assert 12 <= trace.table("kernels").num_rows <= 17
    assert (trace.summary["kernels"], trace.summary["allocations"]) == (4000, 1002)
    assert trace.summary["peak_bytes"]["device"] == (1 << 20) + 4096
    assert "segmentation fault" in trace.verdict["text"]
    assert "the timeline was kept from" in run.stderr


def test_a_long_range_is_kept_from_its_beginning(record):
    options = ["--keep-from", "range:late", "--keep-until", "cudaProfilerStop", "--max-events", "1000"]
    run = record(sys.executable, TRAINING, "400", options=options)
    assert launches(read_trace(run.trace)) == 4 * 13
    assert len(run.problems) == 1
