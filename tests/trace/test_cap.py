"""Dropping the oldest part of a real recording: what must stay true does, however often it is done."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpuinspect.errors import TraceError
from gpuinspect.opening import open_trace
from gpuinspect.report.formats.as_json import build_report
from gpuinspect.samples import find_sample
from gpuinspect.suppressions import apply_suppressions
from gpuinspect.trace.file.truncate import drop_oldest
from gpuinspect.trace.file.writer import chunks_in_order, write_compact
from gpuinspect.trace.query.totals import live_bytes, summarize
from gpuinspect.trace.recording import NO_TIME

TRACES = [find_sample(name).trace for name in ("torch_training", "pipeline", "mpi_halo", "managed_threads")]
TRACES += [Path(__file__).parents[1] / "recordings" / "clean_replay_of_changing_graphs.ok.gputrace"]


@pytest.fixture(scope="module", params=TRACES, ids=lambda path: path.stem)
def whole(request):
    return open_trace(request.param)


@pytest.fixture(scope="module")
def saved(whole, tmp_path_factory):
    path, recording = tmp_path_factory.mktemp("cap") / "capped.gputrace", whole
    for share in (0.9, 0.5, 0.2):
        capped = drop_oldest(recording, int(whole.count("events") * share))
        write_compact(path, capped.manifest, chunks_in_order(capped), capped.ending, capped.dropped)
        recording = open_trace(path)
    return path


@pytest.fixture(scope="module")
def capped(saved):
    return open_trace(saved)


def bytes_at(rows, times):
    changes, totals = live_bytes(rows, np.ones(len(rows["id"]), np.bool_))
    return np.append(0, totals)[np.searchsorted(changes, times, "right")]


def test_a_recording_within_the_cap_is_left_alone(whole):
    assert drop_oldest(whole, whole.count("events")) is whole


def test_the_most_recent_events_stay_and_the_rest_are_counted(whole, capped):
    recent = whole.table("events").filter(whole.columns("events")["start"] >= capped.dropped.until)
    assert capped.table("events") == recent
    assert 0 < recent.num_rows <= whole.count("events") * 0.2
    assert capped.dropped.events + recent.num_rows == whole.count("events")


def test_findings_totals_and_peaks_are_those_of_the_whole_run(whole, capped):
    assert (capped.findings, summarize(capped)) == (whole.findings, summarize(whole))
    assert capped.complete
    [gap] = set(build_report(capped, apply_suppressions(capped, []))["gaps"]) - set(whole.gaps)
    assert f"{capped.dropped.events:,} events" in gap


def test_what_is_live_or_cited_stays(whole, capped):
    held, cited = whole.holdings, [finding.buffer for finding in whole.findings]
    needed = held["id"][(held["end"] == NO_TIME) | (held["end"] >= capped.dropped.until) | np.isin(held["id"], cited)]
    assert set(needed) <= set(capped.holdings["id"])
    work = {place.work for finding in whole.findings for place in finding.places} - {0}
    assert work <= set(capped.work["id"].tolist())


def test_kept_work_keeps_its_gpu_times_and_uses(whole, capped):
    kept = np.isin(whole.work["id"], capped.work["id"])
    assert not kept.all()
    for column, values in capped.work.items():
        assert values.tolist() == whole.work[column][kept].tolist(), column
    uses = whole.table("uses")
    assert capped.table("uses") == uses.filter(np.isin(uses["work"].to_numpy(), capped.work["id"]))


@pytest.mark.parametrize("name", ["allocations", "blocks"])
def test_memory_is_exact_at_the_top_of_every_interval_and_never_too_high(whole, capped, name):
    rows = whole.columns(name)
    times = np.unique(np.append(rows["start"], rows["end"][rows["end"] != NO_TIME]))
    true, shown = bytes_at(rows, times), bytes_at(capped.columns(name), times)
    assert (shown <= true).all()
    assert (shown == true)[times >= capped.dropped.until].all()
    intervals = times // capped.dropped.interval
    for interval in np.unique(intervals):
        assert shown[intervals == interval].max() == true[intervals == interval].max()


def test_short_lived_blocks_go():
    whole = open_trace(find_sample("torch_training").trace)
    assert drop_oldest(whole, 1000).count("blocks") < whole.count("blocks") / 2


def test_a_newer_analysis_leaves_it_alone(whole, saved, monkeypatch):
    monkeypatch.setattr("gpuinspect.opening.ANALYSIS_VERSION", whole.manifest.analysis_version + 1)
    assert (open_trace(saved).findings, summarize(open_trace(saved))) == (whole.findings, summarize(whole))


def test_merging_it_is_refused(whole, saved, tmp_path):
    write_compact(other := tmp_path / "other.gputrace", replace(whole.manifest, started_ns=1), [], whole.ending)
    with pytest.raises(TraceError, match="--max-events"):
        open_trace(saved, other)
