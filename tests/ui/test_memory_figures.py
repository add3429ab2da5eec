"""The peak, the chart's scale, the words for memory, and what a range and a line hold."""

import pytest
from pane_helpers import RECORDINGS, cell_point, cells, click_link, plain
from PySide6.QtCore import QPoint, QPointF

from gpuinspect.trace.schema import from_rows
from gpuinspect.wording import format_bytes
from gpuinspect_ui.model.backward import done_for
from gpuinspect_ui.model.lanes import Activity

OUT_OF_MEMORY = RECORDINGS / "workloads/trouble_out_of_memory.gputrace"


def allocated(workspace):
    return workspace.owners.tree.topLevelItem(0).text(1)


def test_the_diamond_goes_to_the_exact_peak(user):
    workspace = user.open(OUT_OF_MEMORY)
    chart = workspace.memory.chart
    beside = chart.peak_point(chart.scale()) + QPointF(5, 5)
    assert plain(chart.describe(beside)).startswith("3.34 GiB allocated")
    user.click(chart.viewport(), beside.toPoint())
    user.wait(lambda: allocated(workspace) == "3.34 GiB")
    assert workspace.selection.query.moment == workspace.memory.snapshot.memory.peak_time


@pytest.mark.parametrize("view", ["Problems", "Memory", "Time"])
def test_a_key_goes_to_the_peak_in_every_view(user, view):
    workspace = user.open(OUT_OF_MEMORY, view)
    time = workspace.selection.time
    time.show(0, 1000)
    workspace.focus()
    user.press("P")
    user.wait(lambda: allocated(workspace) == "3.34 GiB")
    assert time.start < workspace.selection.query.moment < time.end


def test_each_word_has_one_figure(user):
    workspace = user.open(OUT_OF_MEMORY)
    story, pane = workspace.details.snapshot.story.facts, workspace.allocations
    assert (story["Peak allocated"], story["Peak reserved"]) == ("3.34 GiB device", "3.79 GiB device")
    assert workspace.memory.chart.peak_text() == "peak 3.34 GiB allocated"
    assert story["Allocations"] == "2,496: 2,490 pool blocks in 57 segments, and 6 outside pools"
    assert pane.windowTitle() == "Allocations (2,496)"
    assert workspace.memory.totals.text() == "At end: 2.67 GiB allocated, 3.78 GiB reserved"
    assert (allocated(workspace), pane.summary.text()[:18]) == ("2.67 GiB", "2.67 GiB allocated")
    assert pane.summary.text().endswith(" buffers at the end")
    user.click(pane.segments)
    user.wait(lambda: pane.windowTitle() == "Allocations (63 from the driver)")
    assert pane.summary.text().startswith("3.78 GiB reserved")


def test_the_scale_fits_what_is_in_view(user):
    workspace = user.open(OUT_OF_MEMORY)
    chart, memory = workspace.memory.chart, workspace.memory.snapshot.memory
    assert memory.nvml.peak < chart.top < 1.4 * memory.nvml.peak and "above" not in chart.nvml_text()
    first = int(memory.reserved.times[0])
    workspace.selection.time.show(first, first + 10**7)
    highest = memory.reserved.value_at(first + 10**7)
    assert highest < chart.top < 1.4 * highest < memory.nvml.value_at(first)
    assert chart.nvml_text().endswith("above the chart")


def test_a_range_counts_the_backward_thread(user):
    workspace = user.open("torch_training")
    view, snapshot = workspace.timeline.view, workspace.timeline.snapshot
    ranges, names = snapshot.timeline.ranges, snapshot.recording.catalog.names
    row = [names[name] for name in ranges["name"].tolist()].index("step 17")
    workspace.selection.time.show(int(ranges["start"][row]), int(ranges["end"][row]))
    lane = next(index for index, lane in enumerate(view.lanes) if lane.layers and lane.is_ranges)
    assert view.lanes[lane].layers[0].activity == Activity.RANGE
    user.click(view.viewport(), QPoint(view.scale().left + 200, round(view.lane_area(lane).center().y())))
    user.wait(lambda: workspace.details.sheet.toPlainText().startswith("step 17"))
    facts = workspace.details.snapshot.story.facts
    assert (facts["Kernels"], facts["Queued by"]) == ("23 queued", "main, pt_autograd_0")
    assert facts["New buffers"].startswith("316 MiB")


def test_the_backward_thread_counts_only_for_the_thread_that_started_it(user):
    user.open("torch_training")
    recording = user.window.document.snapshot.recording
    catalog = recording.catalog
    main, backward = sorted(set(recording.work["thread"].tolist()))
    assert done_for(recording, main, recording.work).all()
    assert (done_for(recording, backward, recording.work) == (recording.work["thread"] == backward)).all()
    catalog.add("threads", from_rows("threads", [(999, catalog.thread(main).process, 1, "loader", 0)]))
    assert not done_for(recording, 999, recording.work).any()


def test_a_row_under_by_line_shows_its_call_tree(user):
    workspace = user.open("torch_out_of_memory")
    pane, sheet = workspace.allocations, workspace.details.sheet
    user.click(pane.group)
    user.wait(lambda: "Live buffers" in pane.model.table.titles)
    sizes = pane.model.table.columns[pane.model.table.titles.index("In all")].values
    for row in range(3):
        user.click(pane.view.viewport(), cell_point(pane.view, row))
        user.wait(lambda row=row: workspace.details.snapshot.story.title == cells(pane, "Allocated at")[row])
        tree = workspace.details.snapshot.story.tree
        total = format_bytes(sum(call.size or 0 for call in tree if call.depth == 0))
        assert total in (cells(pane, "Allocated")[row], format_bytes(int(sizes[row])))
        assert "Call tree of" in sheet.toPlainText() and "One path: " in sheet.toPlainText()
    click_link(user, sheet, "<module> (")
    assert workspace.source.place.text() == "torch_out_of_memory.py:57"


def test_rows_of_compiled_code_name_the_users_line(user):
    pane = user.open(RECORDINGS / "workloads/compiled_graph_output.deep.gputrace").allocations
    user.click(pane.group)
    user.wait(lambda: "Live buffers" in pane.model.table.titles)
    assert "clean_torch_compiled_graph_output.py:9 (compiled)" in cells(pane, "Allocated at")
