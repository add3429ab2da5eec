"""Whether a window can open, and the installed command on a real X server."""

import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from gpuinspect.samples import find_sample
from gpuinspect.trace.file.reader import read_trace
from gpuinspect_ui.display import advice_for_missing, display_problem

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="displays are found this way on Linux only")


@pytest.fixture(autouse=True)
def no_display(monkeypatch, tmp_path):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM", "XDG_SESSION_TYPE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


@pytest.fixture
def x_server(monkeypatch):
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1366x768x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield server
        server.terminate()


def open_and_end(words, title, ending=signal.SIGTERM, ready=lambda: True):
    command = shutil.which("gpuinspect", path=Path(sys.executable).parent) or "gpuinspect"
    # In a background job SIGINT is ignored, and the window would keep to that.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([command, *words], stderr=subprocess.PIPE, text=True, preexec_fn=heed_interrupts) as program:
        try:
            search = ["xdotool", "search", "--sync", "--onlyvisible", "--name", title]
            assert subprocess.check_output(search, timeout=60).strip()
            while not ready() and program.poll() is None:
                time.sleep(0.05)
            program.send_signal(ending)
            _, errors = program.communicate(timeout=30)
        finally:
            program.kill()
    assert program.returncode == -signal.SIGKILL * (ending == signal.SIGKILL) and "Traceback" not in errors


def test_no_display_is_explained():
    assert "DISPLAY" in display_problem() and "gpuinspect report" in display_problem()


def test_offscreen_is_fine_and_an_unknown_platform_is_not(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    assert display_problem() is None
    monkeypatch.setenv("QT_QPA_PLATFORM", "nonsense")
    assert "unset QT_QPA_PLATFORM" in display_problem()


def test_a_display_that_has_gone_is_explained(x_server):
    assert display_problem() is None
    x_server.terminate()
    x_server.wait()
    assert display_problem().startswith(f"cannot connect to the display {os.environ['DISPLAY']}")


def test_missing_libraries_come_with_package_names():
    advice = advice_for_missing(["libxcb-cursor", "libxkbcommon-x11"])
    assert "apt install libxcb-cursor0 libxkbcommon-x11-0" in advice
    assert "dnf install xcb-util-cursor libxkbcommon-x11" in advice


def test_the_installed_command_opens_the_demo(x_server):
    open_and_end(["demo"], "^pipeline.*gpuinspect", signal.SIGINT)


def test_the_installed_command_merges_traces(x_server):
    traces = [find_sample(name).trace for name in ("null_out_parameter", "late_device_flags")]
    open_and_end(traces, "^null_out_parameter.gputrace and 1 more")


def test_the_run_command_passes_its_options_on(x_server, on_stand_in, tmp_path):
    options = ["-o", tmp_path / "out.gputrace", "--cwd", tmp_path, "--env", "NAME=seen", "--no-host-guard"]
    words = ["run", *options, "--", "sh", "-c", "echo $NAME > $NAME; sleep 60"]
    open_and_end(words, "^sh -c", ready=(tmp_path / "seen").exists)
    recording = read_trace(tmp_path / "out.gputrace")
    assert (recording.ending.stopped, recording.manifest.host_guard) == ("stopped", False)


def test_a_killed_window_leaves_no_program_and_no_file(x_server, on_stand_in, scratch, tmp_path, qtbot):
    words = ["run", "--cwd", tmp_path, "--", "sh", "-c", "echo $$ > new; mv new pid; exec sleep 60"]
    open_and_end(words, "^sh -c", signal.SIGKILL, ready=(tmp_path / "pid").exists)
    qtbot.waitUntil(lambda: not list(scratch.iterdir()), timeout=30_000)
    qtbot.waitUntil(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())), timeout=30_000)


def test_the_window_appears_before_the_panes_and_the_recorder_are_loaded():
    script = "import sys, gpuinspect_ui.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = (
        "pyqtgraph",
        "pyarrow.parquet",
        "gpuinspect.analysis",
        "gpuinspect_ui.panes",
        "gpuinspect.capture.launch.program",
    )
    assert [name for name in loaded if name.startswith(slow)] == []
