"""The tabs under the timeline, and the owners of memory."""

from pathlib import Path

import numpy as np
from pane_helpers import (
    IMPORTS,
    LAZY_PANES,
    cell_point,
    cells,
    click_link,
    colours_in,
    owner_item,
    plain,
    show_tab,
    turn_wheel,
    with_column,
)
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtWidgets import QApplication

from gpuinspect.trace.query.breakdown import breakdowns
from gpuinspect.wording import format_bytes
from gpuinspect_ui.model.table import why_lacking
from gpuinspect_ui.style.theme import theme

CONTROL = Qt.KeyboardModifier.ControlModifier


def test_hidden_panes_cost_nothing(user):
    workspace = user.open("pipeline")
    assert all(getattr(workspace.timeline.snapshot, part) is None for part in LAZY_PANES.values())
    show_tab(user, "Transfers", "transfers")
    user.click_tab("Allocations")
    user.wait(lambda: workspace.timeline.snapshot.transfers is None)


def test_a_buffer_shows_its_life_and_is_marked_on_the_timeline(user):
    workspace = user.open("mapped_read_before_sync")
    view, sheet = workspace.timeline.view, workspace.details.sheet
    assert theme.colours.accent not in colours_in(view, view.lane_area(3))
    user.click(workspace.allocations.view.viewport(), cell_point(workspace.allocations.view, 0))
    user.wait(lambda: workspace.details.topic.text() == "buffer")
    steps = ("allocated by cudaHostAlloc", "answer writes it", "the host reads byte 0", "freed at")
    positions = [sheet.toPlainText().index(step) for step in steps]
    assert positions == sorted(positions)
    assert theme.colours.accent in colours_in(view, view.lane_area(3))
    click_link(user, sheet, "mapped_read_before_sync.cu:18")
    assert workspace.source.place.text() == "mapped_read_before_sync.cu:18"


def test_a_long_life_is_shortened_in_the_middle(user, pipeline):
    workspace = user.open("pipeline")
    user.click(workspace.allocations.view.viewport(), cell_point(workspace.allocations.view, 1))
    user.wait(lambda: "80 copies, 80 launches" in workspace.details.sheet.toPlainText())
    assert "110 more uses" in workspace.details.sheet.toPlainText()


def test_pool_blocks_group_by_line_and_open_again(user, qtbot, qtmodeltester):
    workspace = user.open("torch_training")
    pane, recording = workspace.allocations, workspace.allocations.snapshot.recording
    user.click(pane.segments)
    user.wait(lambda: pane.model.rowCount() == len(recording.allocations["id"]))
    user.click(pane.segments)
    user.click(pane.group)
    user.wait(lambda: pane.model.table.subject == "line")
    qtmodeltester.check(pane.model)
    assert sum(map(int, (count.replace(",", "") for count in cells(pane, "Buffers")))) == len(recording.holdings["id"])
    qtbot.keyClicks(pane.filter, "py:32")
    user.wait(lambda: cells(pane, "Buffers") == ["60"])
    user.click(pane.view.viewport(), cell_point(pane.view, 0))
    user.wait(lambda: workspace.details.topic.text() == "line")
    assert "240 MiB in 60 buffers" in workspace.details.sheet.toPlainText()
    qtbot.keyClick(pane.view, Qt.Key.Key_Return)
    user.wait(lambda: cells(pane, "Allocated at") == ["torch_training.py:32"] * 60)


def test_rows_are_copied_as_text_that_is_no_formula(user, qtbot, pipeline, edited_pipeline):
    pane = user.open(edited_pipeline(threads=with_column(pipeline.table("threads"), "name", "=1+1\tx"))).allocations
    user.click(pane.view.viewport(), cell_point(pane.view, 0))
    qtbot.keyClick(pane.view, Qt.Key.Key_Down, Qt.KeyboardModifier.ShiftModifier)
    user.press("Ctrl+C")
    titles, *rows = (line.split("\t") for line in QApplication.clipboard().text().splitlines())
    assert [(row[0], row[titles.index("Thread")]) for row in rows] == [("#1", "'=1+1 x"), ("#2", "'=1+1 x")]


def test_the_map_shows_blocks_inside_segments(user):
    workspace = user.open("torch_training")
    show_tab(user, "Memory map", "memory_map")
    view, snapshot = workspace.memory_map.view, workspace.memory_map.snapshot
    assert "the peak" in workspace.memory_map.caption.text()
    assert sum(strip.used for strip in view.strips) == snapshot.memory.peak
    reserved = snapshot.memory.reserved.value_at(snapshot.memory.peak_time)
    assert sum(strip.used + strip.cached for strip in view.strips) == reserved
    assert 0 < view.strips[0].largest_hole < view.strips[0].cached
    held = view.strips[0].held
    widest = np.argmax((held.ends - held.starts) * snapshot.buffers.is_block[held.rows])
    point = QPointF(view.scale().x((held.starts[widest] + held.ends[widest]) / 2), view.track(0).center().y())
    turn_wheel(view.viewport(), point, 4)
    assert not view.axis.fitted and workspace.selection.time.fitted
    user.click(view.viewport(), point.toPoint())
    user.wait(lambda: "a block of buffer #" in workspace.details.sheet.toPlainText())
    assert workspace.selection.buffer == snapshot.buffers.rows["id"][held.rows[widest]]
    assert f"buffer #{workspace.selection.buffer} (" in view.describe(point)


def test_a_tiny_buffer_can_be_hit_on_the_map(user, pipeline, edited_pipeline):
    table, sizes = pipeline.table("allocations"), pipeline.allocations["size"].copy()
    sizes[1] = 4
    workspace = user.open(
        edited_pipeline(allocations=table.set_column(table.column_names.index("size"), "size", [sizes]))
    )
    show_tab(user, "Memory map", "memory_map")
    view = workspace.memory_map.view
    assert [view.buffer_at(QPointF(x, view.track(0).center().y())) for x in range(view.width())].count(2) >= 4


def test_transfers_sort_sum_and_select(user, qtbot, pipeline):
    workspace = user.open("pipeline")
    show_tab(user, "Transfers", "transfers")
    pane, summary = workspace.transfers, workspace.transfers.snapshot.summary
    assert pane.summary.text().startswith(f"{summary.transfers} copies, {format_bytes(summary.transferred_bytes)}, ")
    assert {"0 %", "100 %"} <= set(cells(pane, "Overlaps kernels"))
    qtbot.keyClicks(pane.filter, "h2d")
    user.wait(lambda: set(cells(pane, "Direction")) == {"H→D"})
    header = pane.view.horizontalHeader()
    user.click(
        header.viewport(), QPoint(header.sectionViewportPosition(pane.model.table.titles.index("Duration")) + 15, 8)
    )
    shortest = (pipeline.work["gpu_end"] - pipeline.work["gpu_start"])[pipeline.work["direction"] == 1].min()
    user.wait(lambda: pane.model.table.value(0, "Duration") == shortest)
    user.click(pane.view.viewport(), cell_point(pane.view, 0))
    qtbot.keyClick(pane.view, Qt.Key.Key_Return)
    user.wait(lambda: workspace.selection.time.span < pipeline.duration / 50)
    assert workspace.details.topic.text() == "copy"
    qtbot.keyClick(pane.view, Qt.Key.Key_Escape)
    user.click(pane.group)
    user.wait(lambda: "Copies" in pane.model.table.titles and sum(map(int, cells(pane, "Copies"))) == summary.transfers)


def test_the_grid_shows_who_ended_a_context_and_who_touched_its_memory(user, qtmodeltester):
    workspace = user.open("thread_context_destroyed_on_exit")
    show_tab(user, "Contexts", "contexts")
    pane = workspace.contexts
    qtmodeltester.check(pane.model)
    assert [[pane.model.index(row, column).data() for column in range(2)] for row in range(2)] == [
        ["created it", "never current · touched 1"],
        ["never current", "created it · destroyed it · allocated 1"],
    ]
    assert "had it current for" in plain(pane.model.index(1, 1).data(Qt.ItemDataRole.ToolTipRole))
    user.click(pane.view.viewport(), cell_point(pane.view, 1, 1))
    user.wait(lambda: "destroys it" in workspace.details.sheet.toPlainText())
    assert "cuCtxCreate" in workspace.source.sheet.toPlainText().partition("▶\n")[2].splitlines()[1]


def test_what_nvidia_smi_shows_is_split_into_parts(user):
    pane = user.open("torch_training").breakdown
    show_tab(user, "nvidia-smi", "breakdowns")
    (gpu,), (card,) = breakdowns(pane.snapshot.recording), pane.cards
    assert format_bytes(gpu.used) in card.title.text()
    shown = [int(plain(part.toolTip()).partition(" ")[0].replace(",", "")) for part in card.parts.values()]
    assert sum(shown) == gpu.used and card.parts["cached_by_pools"].text().endswith("MiB cached by pools")


def test_a_failed_thread_shows_its_traceback(user):
    workspace = user.open("managed_threads")
    assert "Thread step-3 ended with an uncaught exception" in workspace.findings.headline.text()
    assert workspace.source.place.text() == "managed_threads.py:22"
    assert "finished" in owner_item(workspace, "step-0").toolTip(0)
    user.click_item(workspace.owners.tree, owner_item(workspace, "step-3"))
    user.wait(lambda: workspace.details.topic.text() == "thread")
    details = workspace.details.sheet.toPlainText()
    assert all(fact in details for fact in ("failed", "context 1", "peak 64 MiB", "IndexError"))


def test_a_run_that_died_shows_its_exception_and_line(user):
    workspace = user.open(Path(__file__).parents[1] / "recordings/workloads/trouble_out_of_memory.gputrace")
    assert workspace.findings.headline.text().startswith("The program ended with an uncaught exception at trouble")
    assert workspace.findings.snapshot.outcome.tone == "failed"
    assert workspace.source.place.text() == "trouble_out_of_memory.py:9"
    assert "Tried to allocate 786.00 MiB" in workspace.details.sheet.toPlainText()


def test_each_rank_has_a_row_and_shares_the_finding(user):
    workspace = user.open("mpi_halo")
    tree = workspace.owners.tree
    rows = [(tree.topLevelItem(row).text(0), tree.topLevelItem(row).text(2)) for row in range(tree.topLevelItemCount())]
    assert rows[1:] == [("rank 0 · GPU 0", "32 MiB"), ("rank 1 · GPU 0", "64 MiB")]
    assert "In ranks 0, 1" in workspace.details.sheet.toPlainText()
    show_tab(user, "Contexts", "contexts")
    model = workspace.contexts.model
    current = [[bool(model.cell(model.index(row, column)).current) for column in (0, 1)] for row in (0, 1)]
    assert sorted(current) == [[False, True], [True, False]]  # either rank may have started first
    user.click_item(tree, tree.topLevelItem(2))
    user.wait(lambda: workspace.details.topic.text() == "process")
    assert workspace.findings.list.count() == 1


def test_a_pane_that_a_format_cannot_fill_says_why(user):
    workspace = user.open(IMPORTS / "snapshot.pickle")
    for tab, part in LAZY_PANES.items():
        show_tab(user, tab, part)
    recording = workspace.timeline.snapshot.recording
    said = {
        "transfers": workspace.transfers.empty.text(),
        "kernels": workspace.timeline.view.why_empty() or workspace.timeline.notice.text(),
        "nvml": workspace.breakdown.empty.text(),
        "output": workspace.output.text.placeholderText(),
        "checks": workspace.findings.empty.text(),
    }
    for topic, text in said.items():
        assert why_lacking(recording, topic) and why_lacking(recording, topic) in text
    assert workspace.findings.headline.text().endswith("Races and invalid accesses were not checked.")
    assert workspace.allocations.model.rowCount()
