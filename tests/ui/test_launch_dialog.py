"""The launch dialog, and the command that it shows."""

import argparse
import shlex
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QApplication

from gpuinspect.cli import run
from gpuinspect.errors import GpuInspectError
from gpuinspect.samples import find_sample
from gpuinspect_ui.dialogs.launch.dialog import LaunchDialog
from gpuinspect_ui.dialogs.launch.form import LaunchForm

WORDS = st.text("ab -'\"$*\\~=é;", max_size=6)


@pytest.fixture
def dialog(user):
    user.press("Ctrl+R")
    return user.dialog(LaunchDialog)


def test_the_equivalent_command_follows_the_fields(user, qtbot, dialog):
    assert not dialog.run.isEnabled()
    typed = {"program": "work.py:step", "arguments": '--name "a b"', "threads": "4", "host": "me@box", "timeout": "9"}
    for name, text in {**typed, "folder": "~/my work", "environment": "A=$B"}.items():
        qtbot.keyClicks(getattr(dialog, name), text)
    for box in (dialog.deep, dialog.host_guard, dialog.native):
        user.click(box, QPoint(8, box.height() // 2))
    qtbot.keyClicks(dialog.deep_kernels, "-add.*")
    user.click(dialog.copy)
    assert dialog.equivalent.toPlainText() == QApplication.clipboard().text()
    assert QApplication.clipboard().text() == (
        "gpuinspect run --ssh me@box --cwd '~/my work' --env 'A=$B' --threads 4 --no-host-guard --native "
        "'--deep-kernels=-add.*' --timeout 9 -- work.py:step --name 'a b'"
    )


@pytest.mark.parametrize(
    ("field", "text", "cause"),
    [
        ("arguments", "'half", "quotation"),
        ("folder", "/no/such/folder", "does not exist"),
        ("environment", "just words", "NAME=value"),
        ("timeout", "soon", "not a positive number"),
        ("host", "-oProxyCommand=true", "not an ssh host"),
    ],
)
def test_the_dialog_refuses_what_cannot_run(qtbot, dialog, field, text, cause):
    qtbot.keyClicks(dialog.program, "./program")
    qtbot.keyClicks(getattr(dialog, field), text)
    assert cause in dialog.problem.text() and not dialog.run.isEnabled()


def test_a_saved_traces_command_waits_for_confirmation(user):
    workspace = user.open("managed_threads")
    workspace.selection.deep_run_requested.emit()
    dialog = user.dialog(LaunchDialog)
    form = dialog.form()
    assert (form.program, form.threads, form.deep) == ("managed_threads.py:step", "4", True)
    assert dialog.warning.isVisible() and len(user.window.tabs) == 1


def test_a_path_with_spaces_needs_no_quotes_and_a_whole_command_may_be_pasted(tmp_path):
    (tmp_path / "my work.py").touch()
    form = LaunchForm("my work.py:step", "3", str(tmp_path))
    assert form.request().command == ("my work.py:step", "3")
    assert replace(form, program="python 'my work.py'").request().command == ("python", "my work.py", "3")


def test_options_that_do_not_apply_are_left_out():
    form = LaunchForm("./program", python="python3", threads="4", deep_kernels="add", remote_gpuinspect="x/gpuinspect")
    assert form.request().command_line == "gpuinspect run -- ./program"
    with pytest.raises(GpuInspectError, match="not a regular expression"):
        replace(form, deep=True, deep_kernels="(").request()


def test_deep_checks_all_launches_or_the_first():
    form = LaunchForm("./program", deep=True, deep_first="3")
    assert form.request().options == ("--deep-first", "3")
    assert LaunchForm.of_request(form.request()) == form
    assert replace(form, deep_first="").request().options == ("--deep",)
    assert replace(form, deep=False).request().options == ()
    with pytest.raises(GpuInspectError, match="number of launches"):
        replace(form, deep_first="0").request()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(WORDS, max_size=4), WORDS, WORDS)
def test_a_shell_reads_the_equivalent_command_as_the_same_run(arguments, folder, value):
    form = LaunchForm("a.py:f", shlex.join(arguments), folder, f"V={value}", threads="2", native=True, host="box")
    request = form.request()
    script = f"gpuinspect() {{ shift; printf '%s\\0' \"$@\"; }}; {request.command_line}"
    words = subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1]
    run.add_arguments(parser := argparse.ArgumentParser())
    assert run.request_from(parser.parse_args(words)) == request == LaunchForm.of_request(request).request()


def test_running_a_sample_again_says_where_its_source_is(user):
    sample = find_sample("mapped_read_before_sync")
    user.window.open_trace(sample.trace)
    user.wait(lambda: user.window.menus.run_and_stop.isEnabled())
    user.press("Ctrl+Shift+B")
    user.wait(lambda: user.window.findChild(LaunchDialog))
    dialog = user.dialog(LaunchDialog)
    assert str(sample.source) in dialog.warning.text()
    assert (dialog.stop_at.text()[:11], dialog.stop_at.cursorPosition()) == ("mapped_read", 0)
