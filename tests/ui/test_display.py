"""Whether a window can open, and the installed command on a real X server."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_installed_command_opens_the_demo(x_server, ending):
    command = shutil.which("gpuinspect", path=Path(sys.executable).parent) or "gpuinspect"
    with subprocess.Popen([command, "demo"], stderr=subprocess.PIPE, text=True) as program:
        try:
            search = ["xdotool", "search", "--sync", "--onlyvisible", "--name", "^pipeline.*gpuinspect"]
            assert subprocess.check_output(search, timeout=60).strip()
            program.send_signal(ending)
            _, errors = program.communicate(timeout=30)
        finally:
            program.kill()
    assert program.returncode == 0 and "Traceback" not in errors
