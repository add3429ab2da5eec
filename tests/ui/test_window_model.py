"""The reductions to pixel columns, against brute force."""

import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuinspect_ui.model.lanes import Activity, Spans
from gpuinspect_ui.model.memory import Steps
from gpuinspect_ui.model.snapshot import readable_output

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
    steps = Steps(np.array(times, np.int64), np.array([changes[time] for time in times], np.int64))
    expected = [steps.at(np.arange(edges[i], edges[i + 1] + 1)).max() for i in range(len(edges) - 1)]
    assert steps.highest_between(np.array(edges)).tolist() == expected


def test_output_reads_as_in_a_terminal():
    assert readable_output("\x1b[31mred\x1b[0m\r\n10%\r50%\r100%\nend") == "red\n100%\nend"
    shortened = readable_output("".join(f"{number}\n" for number in range(20_000))).splitlines()
    assert shortened[0].startswith("[earlier lines") and shortened[-1] == "19999" and len(shortened) <= 5001


def test_the_model_and_the_sources_need_no_qt():
    modules = "gpuinspect_ui.display, gpuinspect_ui.model.snapshot, gpuinspect_ui.sources.live_run"
    code = f"import sys, {modules}; print('PySide6' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
