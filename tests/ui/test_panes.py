"""The panes, on the bundled recordings."""

import pyarrow as pa
import pytest
from pane_helpers import IMPORTS, LAZY_PANES, cells, click_link, finding_item, owner_item, plain, show_tab
from PySide6.QtCore import QPoint, Qt

from gpuinspect.samples import SAMPLES
from gpuinspect.suppressions import Suppression
from gpuinspect.trace.schema import TABLES, from_rows
from gpuinspect_ui.model.owners import EVERYONE
from gpuinspect_ui.style.theme import DARK, theme


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_every_finding_of_every_sample_is_explained(user, sample):
    workspace = user.open(sample.trace)
    recording = user.window.document.snapshot.recording
    assert workspace.findings.list.count() >= len(recording.findings)
    assert len(cells(workspace.allocations, "Size")) == len(recording.holdings["id"])
    assert user.window.size().toTuple() == (1366, 768)
    for row, finding in enumerate(recording.findings):
        workspace.findings.list.scrollToItem(workspace.findings.list.item(row))
        user.click_item(workspace.findings.list, workspace.findings.list.item(row))
        details = workspace.details.sheet.toPlainText()
        for text in (finding.message, finding.cause, finding.fix, *(place.label for place in finding.places)):
            assert text in details
        sheet = workspace.details.sheet
        assert sheet.viewport().rect().contains(sheet.cursorRect(sheet.document().find(finding.fix)))
        assert workspace.source.place.text() == recording.catalog.place(finding.places[0].stack)
        assert not user.window.grab().isNull()
    for tab, part in LAZY_PANES.items():
        show_tab(user, tab, part)
        assert not user.window.grab().isNull()
    assert user.window.size().toTuple() == (1366, 768)


def test_clicking_a_finding_zooms_selects_its_buffer_and_marks_its_line(user, pipeline):
    workspace = user.open("pipeline")
    finding = next(finding for finding in pipeline.findings if finding.rule == "unsynchronized-host-read")
    user.click_item(workspace.findings.list, finding_item(workspace, finding.rule))
    time = workspace.selection.time
    assert time.start < finding.time < time.end and time.span < pipeline.duration / 10
    assert workspace.allocations.view.selectedIndexes()[0].data() == f"#{finding.buffer}"
    _, marked = workspace.source.sheet.toPlainText().split("▶\n")
    assert "float pixel = result[0];" in marked.splitlines()[1]
    sheet = workspace.source.sheet
    assert sheet.viewport().rect().contains(sheet.cursorRect(sheet.document().find("▶")))
    assert "thread worker-1 · context " in workspace.details.sheet.toPlainText()


def test_clicking_a_step_shows_its_source(user, pipeline):
    workspace = user.open("pipeline")
    sheet, place = workspace.details.sheet, pipeline.catalog.place(pipeline.findings[0].places[1].stack)
    click_link(user, sheet, place)
    assert workspace.source.place.text() == place
    assert "Stack of entry 2" in sheet.toPlainText()


def test_a_stack_folds_the_frames_that_start_a_cpp_thread(user):
    _, stack = user.open("pipeline").details.sheet.toPlainText().split("Stack of entry 1")
    assert stack.split("\n")[1:4] == [
        "pipeline.cu:111 work(Lane*, float const*)",
        "6 frames in the C++ library",
        "2 frames in libc.so.6",
    ]


def test_selecting_an_owner_filters_the_other_panes(user, qtbot):
    workspace = user.open("pipeline")
    everything = len(cells(workspace.allocations, "Thread"))
    user.click_item(workspace.owners.tree, owner_item(workspace, "preview"))
    user.wait(lambda: set(cells(workspace.allocations, "Thread")) == {"preview"})
    peaks = {item.text(0): item.text(2) for item in workspace.owners.kind_items.values()}
    assert peaks == {"device": "56 MiB", "pinned": "0 B", "mapped": "48 MiB", "managed": "0 B"}
    assert "104 MiB" in workspace.memory.chart.peak_text()
    assert [lane.label for lane in workspace.timeline.view.lanes if lane.thread] == ["preview"]
    assert [workspace.findings.list.item(0).text(), workspace.findings.list.count()] == ["out-of-bounds", 1]
    assert "not shown" in workspace.findings.hidden.text()
    qtbot.keyClick(workspace.owners.tree, Qt.Key.Key_Escape)
    user.wait(lambda: len(cells(workspace.allocations, "Thread")) == everything)
    assert workspace.owners.tree.currentItem() is workspace.owners.items[EVERYONE]


def test_allocations_sort_and_filter(user, qtbot, qtmodeltester):
    workspace = user.open("pipeline")
    qtmodeltester.check(workspace.allocations.model)
    header = workspace.allocations.view.horizontalHeader()
    size_title = QPoint(header.sectionViewportPosition(1) + 15, 8)
    user.click(header.viewport(), size_title)
    user.wait(lambda: cells(workspace.allocations, "Size")[0] == "8 MiB")
    user.click(header.viewport(), size_title)
    user.wait(lambda: cells(workspace.allocations, "Size")[0] == "384 MiB")
    inside_largest = hex(int(cells(workspace.allocations, "Address")[0], 16) + 300 * 2**20)
    for typed, sizes in (("PREVIEW device", ["48 MiB", "8 MiB"]), ("#1", ["16 MiB"]), ("#-1 0xg", [])):
        qtbot.keyClick(user.window, Qt.Key.Key_F, Qt.KeyboardModifier.ControlModifier)
        qtbot.keyClicks(user.window.focusWidget(), typed)
        user.wait(lambda sizes=sizes: cells(workspace.allocations, "Size") == sizes)
    assert workspace.allocations.empty.isVisible()
    workspace.allocations.filter.setText(inside_largest)
    user.wait(lambda: "384 MiB" in cells(workspace.allocations, "Size"))


def test_a_clean_program_says_what_happened(user):
    workspace = user.open("clean_pointer_passed_between_threads")
    assert workspace.findings.headline.text() == "The program ran to its end. No findings."
    assert "why it is fine" in workspace.observations.sheet.toPlainText()
    assert workspace.observations.sheet.toPlainText().endswith("inside kernels are checked only with --deep.")
    assert any("thread" in remark for remark in cells(workspace.allocations, "Remark"))
    user.click(workspace.allocations.view.viewport(), QPoint(20, 8))
    user.wait(lambda: "▶" in workspace.source.sheet.toPlainText())
    assert "cudaMalloc" in workspace.source.sheet.toPlainText().partition("▶\n")[2].splitlines()[1]


@pytest.mark.parametrize(("deep", "words"), [(False, "not checked: for that, choose Run"), (True, "were checked too")])
def test_a_clean_run_says_whether_its_kernels_were_checked(user, edited_pipeline, deep, words):
    assert words in user.open(edited_pipeline({"deep": deep}, findings=from_rows("findings", []))).findings.empty.text()


def test_a_long_message_gets_a_second_line_in_the_list(user):
    view = user.open("pipeline").findings.list
    long, short = (view.itemDelegate().message_lines(view.model().index(row, 0)) for row in range(2))
    assert (len(long), len(short)) == (2, 1)
    assert " ".join(long) == user.window.document.snapshot.findings[0].message
    assert view.visualItemRect(view.item(0)).height() > view.visualItemRect(view.item(1)).height()


def test_memory_that_a_pytorch_file_cannot_hold_is_unknown(user):
    owners = user.open(IMPORTS / "snapshot.pickle").owners
    device, *others = (item.text(2) for item in owners.kind_items.values())
    assert device.endswith("MiB") and others == ["?"] * 3


def test_nothing_observed_is_not_a_clean_bill(user, edited_pipeline):
    workspace = user.open(edited_pipeline(**{name: from_rows(name, []) for name in TABLES}))
    assert "Nothing was checked" in workspace.findings.headline.text()
    assert "nothing was checked" in workspace.observations.sheet.toPlainText()
    assert not user.window.grab().isNull()


def test_a_cut_trace_is_not_a_clean_bill(user, up_to_date, tmp_path):
    whole = up_to_date("clean_pointer_passed_between_threads").read_bytes()
    (cut := tmp_path / "cut.gputrace").write_bytes(whole[: whole.index(b"end.json")])
    workspace = user.open(cut)
    assert workspace.findings.headline.text().endswith("in what was observed. The trace is incomplete.")
    assert "ends early" in workspace.observations.sheet.toPlainText()
    assert user.window.badge.text() == "INCOMPLETE"


@pytest.mark.parametrize("suppressions", [[Suppression(rule="*")]])
def test_suppressed_findings_are_counted(user, pipeline):
    workspace = user.open("pipeline")
    assert workspace.findings.headline.text().endswith(f"No findings ({len(pipeline.findings)} suppressed).")
    assert workspace.findings.list.count() == 0


def test_a_build_without_lines_gets_one_hint(user, pipeline, edited_pipeline):
    frames = pipeline.table("frames")
    frames = frames.set_column(3, "line", pa.nulls(frames.num_rows, pa.uint32()))
    workspace = user.open(edited_pipeline(frames=frames))
    assert workspace.observations.sheet.toPlainText().count("Build with -g") == 1
    assert "+0x" in workspace.source.place.text()


def test_text_from_a_trace_stays_text(user, pipeline, edited_pipeline):
    name, threads = '<b>&"x', pipeline.table("threads")
    threads = threads.set_column(3, "name", pa.array([name] * threads.num_rows))
    workspace = user.open(
        edited_pipeline({"command": [name]}, threads=threads, remarks=from_rows("remarks", [(1, 0, False, name)]))
    )
    tooltips = [owner_item(workspace, name).toolTip(0)]
    view = workspace.timeline.view
    tooltips.append(view.describe(view.lane_area(1).adjusted(20, 5, 0, 0).topLeft()))
    assert all(name in plain(tooltip) for tooltip in tooltips)
    assert name in workspace.details.sheet.toPlainText()
    assert name in workspace.observations.sheet.toPlainText()
    assert set(cells(workspace.allocations, "Thread")) == {name}


def test_the_output_is_shown(user):
    workspace = user.open("pipeline")
    user.click_tab("Output")
    assert workspace.output.isVisible()
    assert "main: done" in workspace.output.text.toPlainText()


def test_every_pane_follows_the_theme(user, qapp):
    workspace = user.open("pipeline")
    theme.apply(qapp, DARK)
    for pane in (workspace.owners, workspace.memory, workspace.timeline, workspace.details, workspace.source):
        image = pane.grab().toImage()
        assert image.pixelColor(2, image.height() - 3).lightness() < 100
