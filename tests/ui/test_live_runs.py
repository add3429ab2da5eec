"""Programs launched from the window, under the real recorder and the stand-in driver."""

import shlex
import shutil

import psutil
import pytest
from PySide6.QtCore import Qt

from gpuinspect.trace.reader import read_trace
from gpuinspect_ui.launch_dialog import LaunchDialog
from gpuinspect_ui.model.lanes import Activity
from gpuinspect_ui.sources.live_run import LiveRun


@pytest.fixture(autouse=True)
def machine_that_records(on_stand_in, monkeypatch):
    """Only child processes find the stand-in driver, so the window's own check would fail."""
    monkeypatch.setattr("gpuinspect_ui.machine.check_machine", list)


@pytest.fixture
def command(on_stand_in, tmp_path):
    return [str(on_stand_in.program("races")), "live", str(tmp_path / "finish")]


def wait_until_running(user):
    window = user.window
    user.wait(
        lambda: (
            window.banner.isVisible() or (window.workspace and "waiting" in window.workspace.output.text.toPlainText())
        )
    )
    assert not window.banner.isVisible(), window.banner.message.text()
    return psutil.Process().children(recursive=True)


def test_a_run_is_shown_while_it_runs(user, qtbot, command, tmp_path, settings):
    window = user.window
    user.click(window.start_page.run)
    dialog = window.findChild(LaunchDialog)
    qtbot.keyClicks(dialog.command, shlex.join(command))
    qtbot.keyClick(dialog.command, Qt.Key.Key_Return)
    wait_until_running(user)
    user.wait(window.workspace.findings.list.count)
    assert window.badge.text() == "LIVE"
    assert window.workspace.findings.list.item(0).text() == "unsynchronized-host-read"
    assert [item.text(1) for item in window.workspace.owners.kind_items.values()] == ["1 MiB", "1 MiB", "4 B", "0 B"]
    (tmp_path / "finish").touch()
    user.wait(lambda: window.badge.text() == "ENDED")
    assert "exited with code 0" in window.status.state.text()
    assert LaunchDialog(window, settings).command.text() == shlex.join(command)


def test_the_dialog_refuses_what_cannot_run(window, qtbot, settings, tmp_path):
    dialog = LaunchDialog(window, settings)
    assert not dialog.run.isEnabled()
    qtbot.keyClicks(dialog.command, "./program 'half")
    assert "quotation" in dialog.problem.text() and not dialog.run.isEnabled()
    qtbot.keyClicks(dialog.command, "'")
    assert dialog.run.isEnabled()
    dialog.folder.setText(str(tmp_path / "missing"))
    assert "does not exist" in dialog.problem.text() and not dialog.run.isEnabled()


def test_stop_ends_the_program(user, command, tmp_path):
    user.window.run(LiveRun(command, tmp_path, ["--no-host-guard"]))
    processes = wait_until_running(user)
    user.click_tool(user.window.stop_action)
    user.wait(lambda: not user.window.document.running)
    assert not any(process.is_running() for process in processes)
    observations = user.window.workspace.observations.sheet.toPlainText()
    assert "was stopped" in observations and "--no-host-guard" in observations


def test_a_hang_shows_the_open_call_and_its_line(user, on_stand_in, tmp_path):
    window = user.window
    window.run(LiveRun([str(on_stand_in.program("endings")), "hangs"], tmp_path))
    user.wait(lambda: window.workspace and "1 open call" in window.workspace.findings.headline.text())
    user.click_tool(window.stop_action)
    user.wait(lambda: not window.document.running)
    assert "spin" in window.workspace.details.sheet.toPlainText()
    assert "@hangs" in window.workspace.source.sheet.toPlainText().partition("▶\n")[2].splitlines()[1]
    assert {Activity.OPEN_CALL, Activity.UNFINISHED} <= set(window.document.snapshot.timeline.activities)


def test_closing_asks_before_a_recording_is_lost(user, command, tmp_path, scratch):
    window = user.window
    window.run(LiveRun(command, tmp_path))
    processes = wait_until_running(user)
    user.will_answer("Cancel")
    assert not window.close() and window.document.running

    user.will_answer("Save")
    user.will_choose_file(tmp_path / "missing" / "kept.gputrace")
    window.close()
    user.wait(window.banner.isVisible)
    assert window.isVisible() and window.document.unsaved

    user.will_choose_file(tmp_path / "kept.gputrace")
    window.close()
    user.wait(window.isHidden)
    assert read_trace(tmp_path / "kept.gputrace").ending.stopped == "stopped"
    user.wait(lambda: not list(scratch.iterdir()))
    assert not any(process.is_running() for process in processes)


def test_shutting_down_stops_the_program_and_keeps_the_asked_for_trace(user, command, tmp_path):
    user.window.run(LiveRun(command, tmp_path), save_to=tmp_path / "kept.gputrace")
    processes = wait_until_running(user)
    user.window.shut_down()
    assert not any(process.is_running() for process in processes)
    assert read_trace(tmp_path / "kept.gputrace").findings


@pytest.mark.parametrize(
    ("program", "output", "message"),
    [("no-such-program", None, "no-such-program: no such program"), ("true", "missing/out.gputrace", "cannot write")],
)
def test_a_run_that_cannot_start_gives_one_message(user, tmp_path, program, output, message):
    user.window.run(LiveRun([program], tmp_path), output and tmp_path / output)
    user.wait(user.window.banner.isVisible)
    assert user.window.banner.message.text().startswith(message)
    assert user.window.start_page.isVisible()


def test_a_killed_collector_leaves_an_incomplete_trace_and_no_program(user, command, tmp_path):
    user.window.run(LiveRun(command, tmp_path))
    collector, *others = wait_until_running(user)
    spools = next(other for other in others if other.cmdline() == command).environ()["GPUINSPECT_SPOOL"]
    collector.kill()
    user.wait(lambda: user.window.badge.text() == "INCOMPLETE")
    assert "the trace is incomplete" in user.window.workspace.findings.headline.text()
    user.wait(lambda: not any(other.is_running() and other.status() != psutil.STATUS_ZOMBIE for other in others))
    shutil.rmtree(spools)  # only the collector knows this folder


def test_a_program_without_cuda_is_not_called_clean(user, tmp_path):
    user.window.run(LiveRun(["echo", "hello"], tmp_path))
    user.wait(lambda: user.window.badge.text() == "ENDED")
    assert "Nothing was checked" in user.window.workspace.findings.headline.text()
