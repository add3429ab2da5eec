"""The start page, and opening, replaying and saving files."""

import pytest
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication

from gpuinspect.capture.readiness import Check
from gpuinspect.samples import find_sample
from gpuinspect.trace.schema import TABLES, from_rows
from gpuinspect.trace.writer import TraceWriter

PIPELINE = find_sample("pipeline").trace


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr("gpuinspect_ui.machine.check_machine", lambda: [Check("Driver", False, "no NVIDIA driver")])


def test_without_a_gpu_the_start_page_leads_with_the_demo(no_driver, user):
    page = user.window.start_page
    user.wait(lambda: page.demo.x() < page.run.x())
    assert page.obstacle.isVisible() and "no NVIDIA driver" in page.obstacle.text()
    assert not page.run.isEnabled() and not user.window.run_action.isEnabled()


def test_the_demo_is_a_marked_replay_that_can_be_skipped(user, pipeline):
    window = user.window
    user.click(window.start_page.demo)
    user.wait(lambda: window.workspace and window.workspace.allocations.model.rowCount())
    assert window.badge.text() == "REPLAY"
    assert window.workspace.allocations.model.rowCount() < len(pipeline.allocations["id"])
    user.click_tool(window.skip_action)
    user.wait(lambda: window.badge.text() == "REPLAY ENDED")
    assert window.workspace.findings.list.count() == len(pipeline.findings)
    assert set(window.workspace.owners.items) == {row.owner for row in window.document.snapshot.owners}
    assert "H100" in window.status.facts.text()
    user.click_tool(window.home_action)
    assert window.start_page.isVisible()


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
    user.click_tool(user.window.open_action)
    user.wait(user.window.banner.isVisible)
    assert "notes.txt is not a gpuinspect trace" in user.window.banner.message.text()
    assert user.window.workspace is workspace


def test_saving_copies_the_trace_or_says_why_not(user, tmp_path):
    user.open("pipeline")
    user.will_choose_file(tmp_path / "copy")
    user.click_tool(user.window.save_action)
    user.wait((tmp_path / "copy.gputrace").exists)
    assert (tmp_path / "copy.gputrace").read_bytes() == PIPELINE.read_bytes()
    user.wait(lambda: "Saved" in user.window.status.currentMessage())
    user.will_choose_file(tmp_path / "missing" / "copy.gputrace")
    user.click_tool(user.window.save_action)
    user.wait(user.window.banner.isVisible)
    assert user.window.banner.message.text().startswith("cannot save")


def test_findings_of_an_older_analysis_are_recomputed(user, pipeline, edited_pipeline):
    workspace = user.open(edited_pipeline({"analysis_version": 0}, findings=from_rows("findings", [])))
    assert workspace.findings.list.count() == len(pipeline.findings)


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
