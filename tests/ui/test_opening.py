"""The start page, and opening, replaying and saving files."""

import gc
import itertools
import os
import threading
import weakref
from types import SimpleNamespace

import psutil
import pytest
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QLabel, QPushButton

from gpuinspect.capture.toolkit.nvml import Gpu, Usage
from gpuinspect.capture.toolkit.readiness import Check
from gpuinspect.samples import find_sample
from gpuinspect.trace import gpu_times
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.file.writer import TraceWriter
from gpuinspect.trace.schema import TABLES, from_rows
from gpuinspect_ui.dialogs.launch.dialog import LaunchDialog
from gpuinspect_ui.shell.machine import Machine

PIPELINE = find_sample("pipeline").trace


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(
        "gpuinspect_ui.shell.machine.check_machine", lambda: [Check("Driver", False, "no NVIDIA driver")]
    )


def test_without_a_gpu_the_start_page_leads_with_the_demo(no_driver, user, qtbot):
    page = user.window.start_page
    user.wait(lambda: page.demo.x() < page.run.x())
    assert page.obstacle.isVisible()
    assert "Driver: no NVIDIA driver" in [line.text() for line in page.machine.lines.findChildren(QLabel)]
    user.click(page.run)
    dialog = user.dialog(LaunchDialog)
    qtbot.keyClicks(dialog.program, "./program")
    assert "no NVIDIA driver" in dialog.problem.text() and not dialog.run.isEnabled()
    qtbot.keyClicks(dialog.host, "server")
    assert dialog.run.isEnabled()


def test_with_a_gpu_the_start_page_shows_its_use(user):
    page, gpu = user.window.start_page, (Gpu("GPU-1", "Model <b>", 8 << 30), Usage(2 << 30, 8 << 30, None, 41))
    page.show_machine(Machine([Check("Driver", True, "580")], [gpu]))
    user.wait(lambda: page.run.x() < page.demo.x())
    texts = [line.text() for line in page.machine.lines.findChildren(QLabel)]
    assert "Model <b>\n2 GiB of 8 GiB used, 41 % busy" in texts and "Ready to record" in texts
    assert not page.obstacle.isVisible()


def test_the_demo_is_a_marked_replay_that_can_be_skipped(user, pipeline, monkeypatch):
    # The replay's clock stands still after its first second, so only skipping can end it.
    readings = itertools.chain([0], itertools.repeat(10**9))
    monkeypatch.setattr("gpuinspect_ui.sources.playback.time", SimpleNamespace(monotonic_ns=lambda: next(readings)))
    window = user.window
    user.click(window.start_page.demo)
    user.wait(lambda: window.workspace and window.workspace.allocations.model.rowCount())
    assert window.badge.text() == "REPLAY"
    assert window.workspace.allocations.model.rowCount() < len(pipeline.allocations["id"])
    user.click_tool(window.menus.skip)
    user.wait(lambda: window.badge.text() == "REPLAY ENDED")
    assert window.workspace.findings.list.count() == len(pipeline.findings)
    assert set(window.workspace.owners.items) == {row.owner for row in window.document.snapshot.owners}
    assert "H200" in window.status.facts.text()
    user.press("Ctrl+W")
    assert window.start_page.isVisible() and not window.strip.isVisible()


def test_a_sample_plays_to_its_end(user):
    user.click(user.window.start_page.cards["mapped_read_before_sync"])
    user.wait(lambda: user.window.badge.text() == "REPLAY ENDED")
    assert user.window.workspace.findings.list.item(0).text() == "unsynchronized-host-read"


@pytest.mark.filterwarnings("ignore:.*QDragEnterEvent")  # older Qt has no other constructor
def test_dropping_a_file_opens_it(user):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(PIPELINE)])
    drag = (Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    QApplication.sendEvent(user.window, QDragEnterEvent(QPoint(300, 300), *drag))
    QApplication.sendEvent(user.window, QDropEvent(QPointF(300, 300), *drag))
    user.wait(lambda: user.window.workspace)
    assert user.window.windowTitle().startswith("pipeline.gputrace")


def test_a_bad_file_gives_one_message_and_keeps_what_is_open(user, tmp_path):
    workspace = user.open("pipeline")
    (tmp_path / "notes.txt").write_text("not a trace at all, whatever its name may say")
    user.will_choose_file(tmp_path / "notes.txt")
    user.click_tool(user.window.menus.open)
    user.wait(user.window.banner.isVisible)
    assert "notes.txt" in user.window.banner.message.text()
    assert user.window.workspace is workspace and len(user.window.tabs) == 1


def test_saving_copies_the_trace_or_says_why_not(user, tmp_path, up_to_date):
    user.open("pipeline")
    user.will_choose_file(tmp_path / "copy")
    user.click_tool(user.window.menus.save)
    user.wait((tmp_path / "copy.gputrace").exists)
    assert (tmp_path / "copy.gputrace").read_bytes() == up_to_date("pipeline").read_bytes()
    user.wait(lambda: "Saved" in user.window.status.currentMessage())
    user.will_choose_file(tmp_path / "missing" / "copy.gputrace")
    user.click_tool(user.window.menus.save)
    user.wait(user.window.banner.isVisible)
    assert user.window.banner.message.text().startswith("cannot save")


def test_findings_of_an_older_analysis_are_recomputed(user, pipeline, edited_pipeline):
    workspace = user.open(edited_pipeline({"analysis_version": 0}, findings=from_rows("findings", [])))
    assert workspace.findings.list.count() == len(pipeline.findings)


def test_a_cancelled_save_leaves_the_old_file_and_nothing_else(user, tmp_path, monkeypatch):
    user.open("pipeline")
    (folder := tmp_path / "out").mkdir()
    (folder / "copy.gputrace").write_text("old")
    proceed = threading.Event()

    def slow_copy(file, advance):
        advance(0.5)
        proceed.wait(30)
        advance(1.0)

    monkeypatch.setattr(user.window.document.source, "copy_to", slow_copy)
    user.will_choose_file(folder / "copy.gputrace")
    user.press("Ctrl+S")
    user.wait(lambda: user.window.status.progress.value() == 50)
    user.click(user.window.status.cancel)
    proceed.set()
    user.wait(lambda: user.window.document.saves[0].done)
    assert os.listdir(folder) == ["copy.gputrace"] and (folder / "copy.gputrace").read_text() == "old"


def test_several_files_are_merged_and_saved_as_one(user, tmp_path):
    user.will_choose_file(*(find_sample(name).trace for name in ("null_out_parameter", "mapped_read_before_sync")))
    user.click_menu("File", "Open several")
    user.wait(lambda: user.window.workspace)
    user.will_choose_file(tmp_path / "both.gputrace")
    user.press("Ctrl+S")
    user.wait((tmp_path / "both.gputrace").exists)
    rules = {finding.rule for finding in read_trace(tmp_path / "both.gputrace").findings}
    assert rules >= {"null-out-parameter", "unsynchronized-host-read"}


def test_cancelling_a_slow_opening_ends_its_child(user):
    user.window.open_trace(PIPELINE, find_sample("torch_training").trace)
    user.wait(lambda: len(psutil.Process().children()) == 2)  # with the watcher of its folder
    page, document = user.window.tab.waiting, user.window.document
    user.wait(lambda: page.phase.text() == "Merging 2 files…")
    user.click(page.cancel)
    assert user.window.start_page.isVisible()
    user.wait(lambda: document.wait(0))
    assert not psutil.Process().children() and not user.window.banner.isVisible()


def test_what_a_closed_tab_leaves_is_freed_on_the_gui_thread(user):
    model, freed_on = weakref.ref(user.open("null_out_parameter").allocations.model), []
    model().itself = model()  # as most of a pane's objects are, it is now part of a cycle
    weakref.finalize(model(), lambda: freed_on.append(threading.current_thread()))
    user.press("Ctrl+W")
    assert not gc.isenabled()
    user.wait(lambda: freed_on)
    assert freed_on == [threading.main_thread()]
    user.window.shut_down()
    assert gc.isenabled()


def test_opened_files_are_listed_as_recent(user):
    window = user.window
    user.open("null_out_parameter")
    user.open("pipeline")
    user.click_recording(0)
    entries = window.start_page.recent.lines.findChildren(QPushButton)
    assert [entry.accessibleName() for entry in entries] == ["pipeline.gputrace", "null_out_parameter.gputrace"]
    user.click(entries[1])
    user.wait(lambda: window.workspace)
    assert window.windowTitle().startswith("null_out_parameter")
    user.click_menu("File", "Open recent", "Clear")
    assert not window.start_page.recent.lines.findChildren(QPushButton)


def test_a_growing_file_is_followed(user, pipeline, tmp_path):
    with (path := tmp_path / "growing.gputrace").open("wb") as file:
        writer = TraceWriter(file, pipeline.manifest)
        workspace = user.open(path)
        for name in TABLES:
            writer.append(name, pipeline.table(name))
        user.wait(lambda: user.window.badge.text() == "LIVE")
        writer.close(pipeline.ending)
    user.wait(lambda: user.window.badge.text() == "ENDED")
    assert workspace.findings.list.count() == len(pipeline.findings)


def test_a_large_trace_shows_its_findings_while_the_timeline_loads(user, monkeypatch):
    may_load, pair = threading.Event(), gpu_times.match_gpu_times
    monkeypatch.setattr("gpuinspect_ui.sources.document._SLOW_TO_LOAD", 1)
    monkeypatch.setattr(gpu_times, "match_gpu_times", lambda *tables: may_load.wait(60) and pair(*tables))
    try:
        workspace = user.open("mapped_read_before_sync")
        timeline, findings = workspace.timeline, workspace.findings.list
        assert timeline.loading.isVisible() and timeline.view.why_empty().startswith("Loading")
        user.click_item(findings, findings.item(0))
        assert workspace.memory.chart.shows_memory and workspace.selection.time.fitted
    finally:
        may_load.set()
    user.wait(lambda: timeline.view.lanes)
    assert not timeline.loading.isVisible() and not workspace.selection.time.fitted  # the click's zoom has come
