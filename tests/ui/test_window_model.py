"""The reductions to pixel columns, against brute force."""

import gc
import subprocess
import sys
from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pane_helpers import LAZY_PANES

from gpuinspect.samples import find_sample
from gpuinspect.trace.arrays import combinations, distinct, groups, groups_by
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.query import usage
from gpuinspect.trace.query.steps import Steps
from gpuinspect.trace.query.totals import live_bytes
from gpuinspect_ui.model.lanes import Activity, Spans
from gpuinspect_ui.model.output import readable_output
from gpuinspect_ui.model.snapshot import Query, take_snapshot

TIMES = st.integers(0, 100)
EDGES = st.lists(TIMES, min_size=2, max_size=12).map(sorted)


@given(st.lists(st.tuples(TIMES, st.integers(0, 40)), min_size=1), EDGES)
def test_a_column_is_covered_exactly_when_a_span_touches_it(stretches, edges):
    starts, lengths = np.array(stretches).T
    spans = Spans.of(Activity.KERNEL, starts, starts + lengths, np.arange(len(starts)))
    for column, found in enumerate(spans.touching(np.array(edges))):
        touching = np.flatnonzero((spans.starts < edges[column + 1]) & (spans.ends >= edges[column]))
        assert found in touching if len(touching) else found == -1


@given(st.dictionaries(TIMES, st.integers(0, 1000)), EDGES)
def test_no_peak_is_lost(changes, edges):
    times = sorted(changes)
    steps = Steps.of(np.array(times, np.int64), np.array([changes[time] for time in times], np.int64))
    expected = [steps.at(np.arange(edges[i], edges[i + 1] + 1)).max() for i in range(len(edges) - 1)]
    assert steps.highest_between(np.array(edges)).tolist() == expected


def test_no_peak_is_lost_in_the_pyramid():
    random = np.random.default_rng(1)
    steps = Steps.of(np.cumsum(random.integers(0, 3, 400_000) ** 4), random.integers(0, 10**9, 400_000))
    for columns in (1, 7, 300):
        edges = np.sort(random.integers(-1000, steps.times[-1] + 1000, columns + 1))
        bounds = np.searchsorted(steps.times, edges, "right")
        expected = [steps.values[max(0, low - 1) : high].max(initial=0) for low, high in pairwise(bounds)]
        assert steps.highest_between(edges).tolist() == expected
    assert (steps.peak, steps.peak_time) == (steps.values.max(), steps.times[steps.values.argmax()])


@given(st.dictionaries(TIMES, st.integers(0, 1000)), st.sets(TIMES, min_size=1).map(sorted))
def test_each_column_is_sampled_when_it_was_highest(changes, starts):
    times = sorted(changes)
    steps = Steps.of(np.array(times, np.int64), np.array([changes[time] for time in times], np.int64))
    expected = [begin + steps.at(np.arange(begin, end)).argmax() for begin, end in pairwise([*starts, 101])]
    assert steps.highest_moments(np.array(starts)).tolist() == expected


@given(st.lists(st.sampled_from([0, 1, 7, 70_000, 2**31])))
def test_groups_hold_each_row_once_and_in_order(keys):
    expected = [(key, [row for row, own in enumerate(keys) if own == key]) for key in sorted(set(keys))]
    assert [(key, rows.tolist()) for key, rows in groups(np.array(keys, np.uint32))] == expected
    assert distinct(np.array(keys, np.uint32)).tolist() == sorted(set(keys))


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 255, 256, 65_534, 2**32 - 1])] * 3)))
def test_rows_are_grouped_by_several_columns_of_any_range(rows):
    columns, known = np.array(rows, np.uint32).reshape(-1, 3).T, sorted(set(rows))
    expected = [(key, [row for row, own in enumerate(rows) if own == key]) for key in known]
    assert [(key, own.tolist()) for key, own in groups_by(*columns)] == expected
    found, codes = combinations(*columns)
    assert (found, codes.tolist()) == (known, [known.index(row) for row in rows])


def test_each_owner_has_its_bytes_at_any_moment(monkeypatch):
    monkeypatch.setattr(usage, "_INTERVAL", 100)
    recording, snapshot = read_trace(find_sample("torch_training").trace), None
    held = recording.holdings
    for moment in [*held["start"][::300].tolist(), recording.duration]:
        snapshot = take_snapshot(recording, Query(moment=moment), (), snapshot)
        for row in snapshot.owners:
            times, totals = live_bytes(held, row.owner.mask(held))
            totals = [0, *totals[times <= moment]]
            assert row.total == usage.Usage(totals[-1], max(totals))


def test_a_snapshot_reuses_what_a_query_leaves_alone():
    recording = read_trace(find_sample("pipeline").trace)
    first = take_snapshot(recording, Query())
    second = take_snapshot(recording, Query(buffer=2, wanted=frozenset({"transfers"})), (), first)
    assert second.timeline is first.timeline and second.allocations is first.allocations
    assert first.transfers is None and second.transfers and second.memory_map is None


def test_output_reads_as_in_a_terminal():
    assert readable_output("\x1b[31mred\x1b[0m\r\n10%\r50%\r100%\nend") == "red\n100%\nend"
    shortened = readable_output("".join(f"{number}\n" for number in range(20_000))).splitlines()
    assert shortened[0].startswith("[earlier lines") and shortened[-1] == "19999" and len(shortened) <= 5001


def test_the_model_and_the_sources_need_no_qt():
    modules = "gpuinspect_ui.display, gpuinspect_ui.model.snapshot, gpuinspect_ui.sources.live_run"
    code = f"import sys, {modules}; print('PySide6' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_snapshot_leaves_no_cycles(pipeline):
    """A live run makes many a second, and the window looks for old cycles only once a minute."""
    query = Query(wanted=frozenset(LAZY_PANES.values()), buffer=1)
    take_snapshot(pipeline, query)
    gc.collect()
    gc.disable()
    try:
        take_snapshot(pipeline.until(pipeline.duration // 2), query)
        assert gc.collect() == 0
    finally:
        gc.enable()
