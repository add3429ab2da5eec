"""Moving through time, and what the lanes show."""

import pyarrow as pa
import pytest
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtGui import QHelpEvent, QWheelEvent
from PySide6.QtWidgets import QApplication, QToolTip

from gpuinspect_ui.model.lanes import Activity
from gpuinspect_ui.selection import TimeAxis
from gpuinspect_ui.theme import theme


def turn_wheel(widget, position, notches):
    keys, phase = Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase
    turn = QWheelEvent(
        position, position, QPoint(), QPoint(0, 120 * notches), Qt.MouseButton.NoButton, keys, phase, False
    )
    QApplication.sendEvent(widget, turn)


def first_span(view, activity):
    """Its lane's area, and its start and end."""
    for index, lane in enumerate(view.lanes):
        for spans in lane.layers:
            if spans.activity == activity:
                return view.lane_area(index), int(spans.starts[0]), int(spans.ends[0])
    pytest.fail(f"no lane shows {activity.label}")


def test_lanes_are_grouped_by_context(user, pipeline):
    view = user.open("pipeline").timeline.view
    contexts = [f"{context.label} on GPU 0" for context in pipeline.contexts.values()]
    assert [lane.label for lane in view.lanes if lane.is_heading] == ["host threads", *contexts]
    assert {lane.label for lane in view.lanes if lane.thread} == {"main", "loader", "worker-1", "worker-2", "preview"}
    assert sum(bool(lane.stream) for lane in view.lanes) == 4


def test_the_wheel_zooms_at_the_pointer_in_both_charts(user):
    workspace = user.open("pipeline")
    time, view = workspace.selection.time, workspace.timeline.view
    assert workspace.memory.scale() == view.scale()
    for widget in (view.viewport(), workspace.memory.chart.viewport()):
        span, pointed = time.span, view.scale().time_at(400)
        turn_wheel(widget, QPointF(400, 50), 3)
        assert time.span < span / 2
        assert view.scale().x(pointed) == pytest.approx(400, abs=0.5)


def test_keys_and_dragging_move_and_fit_returns(user, qtbot):
    workspace = user.open("pipeline")
    time, view = workspace.selection.time, workspace.timeline.view
    whole = (time.start, time.end)
    qtbot.keyClicks(view, "wwww")
    grabbed = view.scale().time_at(400)
    qtbot.mousePress(view.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(400, 60))
    qtbot.mouseMove(view.viewport(), QPoint(300, 60))
    qtbot.mouseRelease(view.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(300, 60))
    assert view.scale().x(grabbed) == pytest.approx(300, abs=0.5)
    user.click(workspace.timeline.fit)
    assert (time.start, time.end) == whole


def test_a_copy_has_a_tooltip_and_selects_its_buffer(user):
    workspace = user.open("pipeline")
    view = workspace.timeline.view
    area, start, end = first_span(view, Activity.HOST_TO_DEVICE)
    workspace.selection.time.show(start, end)
    tooltip = view.describe(area.center())
    assert all(fact in tooltip for fact in ("H→D 128 MiB", "GiB/s", "(pinned) →", "thread loader", "pipeline.cu:"))
    point = area.center().toPoint()
    QApplication.sendEvent(view.viewport(), QHelpEvent(QEvent.Type.ToolTip, point, view.mapToGlobal(point)))
    assert QToolTip.text() == tooltip
    QToolTip.hideText()
    user.click(view.viewport(), point)
    assert f"buffer #{workspace.selection.buffer} (device)" in tooltip


def test_the_memory_chart_names_the_bytes_under_the_pointer(user):
    memory = user.open("pipeline").memory
    point = QPoint(round(memory.scale().x(memory.snapshot.memory.peak_time)) + 3, 60)
    QApplication.sendEvent(memory.chart.viewport(), QHelpEvent(QEvent.Type.ToolTip, point, memory.mapToGlobal(point)))
    assert all(fact in QToolTip.text() for fact in ("pinned: 384 MiB", "mapped: 64 MiB", "NVML"))
    QToolTip.hideText()


def test_clicking_a_marker_reveals_its_finding(user, pipeline):
    workspace = user.open("pipeline")
    view, finding = workspace.timeline.view, pipeline.findings[1]
    user.click(view.viewport(), QPoint(round(view.scale().x(finding.time)), 10))
    assert workspace.findings.list.currentRow() == 1
    assert not workspace.selection.time.fitted


def test_a_microsecond_copy_stays_visible(user, pipeline, edited_pipeline):
    times = pipeline.table("gpu_times")
    times = times.set_column(4, "end", pa.array(times["start"].to_numpy() + 1000))
    view = user.open(edited_pipeline(gpu_times=times)).timeline.view
    area, start, end = first_span(view, Activity.HOST_TO_DEVICE)
    assert end - start == 1000 and view.scale().time.span > 3e9
    image, x = view.viewport().grab().toImage(), int(view.scale().x(start))
    drawn = {image.pixelColor(x + step, int(area.top()) + 5).name() for step in (-1, 0, 1)}
    assert theme.colours.activity(Activity.HOST_TO_DEVICE) in drawn


def test_following_keeps_the_zoom_and_the_newest_moment():
    time = TimeAxis()
    time.set_extent(0, 10**9)
    time.show(0, 10**8)
    time.set_extent(0, 2 * 10**9)
    assert (time.start, time.end) == (0, 10**8)
    time.follow(True)
    time.set_extent(0, 3 * 10**9)
    assert time.start < 3 * 10**9 < time.end and time.span == pytest.approx(10**8)
    time.pan(-1)
    assert not time.following
