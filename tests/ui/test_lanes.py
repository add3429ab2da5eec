"""How lanes are shaded, folded and pinned, and the room that they get."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pane_helpers import IMPORTS, RECORDINGS, colours_in, first_span, owner_item, plain
from PySide6.QtCore import QPoint, QPointF, Qt

from gpuinspect.opening import open_trace
from gpuinspect.trace.events import Op
from gpuinspect.trace.query.waits import waits_of
from gpuinspect_ui.model.lane_rows import Arrangement
from gpuinspect_ui.model.lanes import Activity, GrowingSpans, Lane, Spans
from gpuinspect_ui.model.shading import opacities
from gpuinspect_ui.model.snapshot import Query, take_snapshot
from gpuinspect_ui.style.theme import theme

JAX = RECORDINGS / "workloads/jax_mlp.gputrace"


def labels(view):
    return [row.label for row in view.rows]


def label_point(view, label, on_pin=False):
    area = view.row_area(labels(view).index(label))
    return QPoint(view.scale().left - 10 if on_pin else 40, round(area.center().y()))


def click_label(user, view, label, on_pin=False):
    user.click(view.viewport(), label_point(view, label, on_pin))


def regular(activity, period, length, count=10_000):
    starts = np.arange(count) * period
    return Spans.of(activity, starts, starts + length, np.arange(count))


def shades(layers, edges):
    return opacities([(spans.touching(edges) >= 0, spans.busy_shares(edges)) for spans in layers])


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.tuples(st.integers(0, 200), st.sampled_from([0, 1, 2, 40])), max_size=20), max_size=5))
def test_busy_time_is_exact_however_spans_overlap_and_arrive(batches):
    spans, busy, edges = GrowingSpans(), np.zeros(250), np.arange(0, 251, 10)
    for batch in filter(None, batches):
        starts, lengths = np.array(batch).T
        spans.add(starts, starts + lengths, np.arange(len(spans), len(spans) + len(batch)))
        spans.add(starts, starts + 50, np.full(len(batch), 1000))
        spans.take_back(1000, int(starts.min()))
        for start, length in batch:
            busy[start : start + length] = 1
    assert spans.view(Activity.KERNEL).busy_shares(edges) == pytest.approx(busy.reshape(-1, 10).mean(axis=1))


def test_a_mostly_idle_lane_is_pale_and_brief_copies_do_not_colour_it():
    edges = np.arange(0, 10**8 + 1, 10**5)
    idle, copies = shades([regular(Activity.KERNEL, 10**4, 500), regular(Activity.DEVICE_TO_HOST, 10**4, 5)], edges)
    [busy] = shades([regular(Activity.KERNEL, 10**4, 9500)], edges)
    assert copies.max() < 0.01 and 0.2 < idle.min() <= idle.max() < 0.3 and busy.min() > 0.9


def test_a_lone_brief_copy_is_at_full_strength_among_kernels():
    copy = Spans.of(Activity.DEVICE_TO_HOST, np.array([5 * 10**7 + 9]), np.array([5 * 10**7 + 9]), np.array([0]))
    _, copies = shades([regular(Activity.KERNEL, 10**4, 9500), copy], np.arange(0, 10**8 + 1, 10**5))
    assert copies.tolist() == [0] * 500 + [1] + [0] * 499


def test_an_idle_gpu_is_painted_pale_until_one_zooms_in(user):
    workspace = user.open(JAX)
    view, kernel = workspace.timeline.view, theme.colours.activity(Activity.KERNEL)
    area, _, _ = first_span(view, Activity.KERNEL)
    spans = next(spans for lane in view.lanes for spans in lane.layers if spans.activity == Activity.KERNEL)
    start, end = int(spans.starts[-2000]), int(spans.ends[-2000])
    pixel = view.viewport().grab().toImage().pixelColor(round(view.scale().x(start)), round(area.center().y()))
    assert 180 < pixel.lightness() < 245 and pixel.blue() > pixel.green()
    workspace.selection.time.show(start, end)
    assert kernel in colours_in(view, area)


@pytest.mark.parametrize("is_imported", [False, True])
def test_copies_that_block_are_drawn_as_waits(is_imported, tmp_path):
    path = RECORDINGS / "workloads/trouble_stalls.gputrace"
    if is_imported:
        path = tmp_path / "pageable.json"
        path.write_bytes(gzip.decompress((IMPORTS / "profile.json.gz").read_bytes()).replace(b"Pinned", b"Pageable"))
    recording = open_trace(path)
    waits, lanes = waits_of(recording), take_snapshot(recording, Query()).timeline.lanes
    drawn = {int(t) for lane in lanes for spans in lane.layers if spans.activity == Activity.WAIT for t in spans.starts}
    blocking = set(waits["start"][waits["op"] == Op.COPY].tolist())
    assert blocking and blocking <= drawn <= set(waits["start"].tolist())


def test_quiet_threads_are_folded_so_that_the_gpu_is_in_sight(user, qtbot):
    view = user.open(JAX).timeline.view
    assert [row.label for row in view.rows if row.key[0] in ("thread", "quiet") and row.kind != "ranges"] == [
        "main",
        "22 other threads",
    ]
    assert view.row_area(labels(view).index("stream 4")).bottom() < view.viewport().height()
    point = label_point(view, "22 other threads")
    assert "Click to show the threads" in plain(view.describe(QPointF(point)))
    assert len(colours_in(view, view.row_area(labels(view).index("22 other threads")))) > 5  # when any is busy
    user.click(view.viewport(), point)
    assert "thread 22" in labels(view)
    span = view.scale().time.span
    qtbot.mouseDClick(view.viewport(), Qt.MouseButton.LeftButton, pos=point)
    assert view.scale().time.span == span


def test_a_heading_and_a_threads_ranges_fold(user):
    view = user.open("torch_training").timeline.view
    before = labels(view)
    click_label(user, view, "main")
    assert "ranges" in before and "ranges" not in labels(view)
    click_label(user, view, "host threads")
    assert labels(view)[:2] == ["host threads", "context 1 on GPU 0"]
    click_label(user, view, "host threads")
    click_label(user, view, "main")
    assert labels(view) == before


def test_a_pinned_lane_stays_under_the_ruler_and_can_be_clicked(user):
    workspace = user.open(JAX)
    view = workspace.timeline.view
    before = labels(view)
    click_label(user, view, "stream 2", on_pin=True)
    area = view.row_area(0)
    view.verticalScrollBar().setValue(view.verticalScrollBar().maximum())
    assert labels(view)[0] == "stream 2" and view.verticalScrollBar().value() > 0
    assert view.lane_area(view.rows[0].lane) == area
    assert view.lane_area(1).bottom() <= area.top()  # the lanes beneath it draw nothing over it
    spans = next(spans for spans in view.lanes[view.rows[0].lane].layers if spans.activity == Activity.KERNEL)
    workspace.selection.time.show(int(spans.starts[-1]), int(spans.ends[-1]))
    x = view.scale().x((spans.starts[-1] + spans.ends[-1]) / 2)
    user.click(view.viewport(), QPoint(round(x), round(area.center().y())))
    user.wait(lambda: workspace.details.topic.text() == "kernel")
    click_label(user, view, "stream 2", on_pin=True)
    assert labels(view) == before


def test_a_finding_unfolds_its_lanes(user):
    workspace = user.open("pipeline")
    view, findings = workspace.timeline.view, workspace.findings.list
    for heading in ("context 1 on GPU 0", "host threads"):
        click_label(user, view, heading)
    assert not {"worker-1", "stream 2"} & set(labels(view))
    user.click_item(findings, findings.item(0))
    assert {"worker-1", "stream 2"} <= set(labels(view))


def test_busy_threads_and_those_of_findings_are_not_taken_for_quiet():
    counts = [100, 90, 1, 1, 1, 1, 1, 0]
    threads = [Lane(f"t{n}", (regular(Activity.CALL, 5, 1, count),), thread=n) for n, count in enumerate(counts, 1)]
    rows = Arrangement().rows([Lane("host threads"), *threads], notable={5})
    assert [row.label for row in rows] == ["host threads", "t1", "t2", "t5", "5 other threads"]


@pytest.mark.parametrize("view", ["Problems", "Time"])
@pytest.mark.parametrize("trace", ["mapped_read_before_sync", IMPORTS / "snapshot_late.pickle"])
def test_a_timeline_of_few_lanes_leaves_its_room_to_the_others(user, trace, view):
    workspace = user.open(trace, view)
    lanes = workspace.timeline.view
    filled = lanes.row_area(len(lanes.rows) - 1).bottom() if lanes.rows else 0
    assert lanes.verticalScrollBar().maximum() == 0 and lanes.height() - filled < 90


def test_a_filter_does_not_move_the_panes(user):
    workspace = user.open("pipeline")
    height = workspace.timeline.height()
    user.click_item(workspace.owners.tree, owner_item(workspace, "main"))
    user.wait(lambda: "loader" not in labels(workspace.timeline.view))
    assert workspace.timeline.height() == height
