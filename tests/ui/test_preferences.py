"""What the window remembers, from one start to the next and from one version to the next."""

import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import QPoint, QSettings, Qt

from gpuinspect_ui.dialogs.launch.dialog import LaunchDialog
from gpuinspect_ui.preferences import Preferences
from gpuinspect_ui.style.theme import DARK, LIGHT, theme

VERSION_1 = Path(__file__).with_name("settings_v1.ini")
DAMAGED = [
    b"\xff\x00[[[=\n%%",
    b'[General]\nversion=x\nrecent="[1, null]"\nlaunch="{\\"program\\": 3, \\"deep\\": \\"no\\"}"\ndocks=\\"1 ?\\"\n',
    b'[General]\nrecent=a, b\nlaunch=@Variant(\\0\\0\\0\\x7f)\ndocks="\\"1 AAAA\\""\ngeometry=@ByteArray(x)\n',
]


@pytest.fixture
def saved():
    return b""


@pytest.fixture
def settings(tmp_path, saved):
    (tmp_path / "settings.ini").write_bytes(saved)
    return QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat)


def launch_form(user):
    user.press("Ctrl+R")
    return user.dialog(LaunchDialog).form()


@pytest.mark.parametrize("saved", [VERSION_1.read_bytes()], ids=["version 1"])
def test_the_settings_of_version_1_are_read(user):
    preferences = user.window.preferences
    assert preferences.recent_files == [Path("/data/run one.gputrace")] and preferences.get("theme", "") == "dark"
    assert preferences.get_state("docks") and preferences.get_state("geometry")
    form = launch_form(user)
    assert (form.program, form.environment, form.deep, form.host) == ("work.py:step", "A=1\nB=2", True, "me@box")


@pytest.mark.parametrize("saved", DAMAGED, ids=["noise", "wrong types", "not ours"])
def test_damaged_settings_are_ignored(user):
    assert user.open("null_out_parameter").arrangement() is None
    assert len(user.window.preferences.recent_files) == 1
    assert launch_form(user).program == ""


@pytest.mark.parametrize("saved", [VERSION_1.read_bytes().replace(b"version=1", b"version=2")], ids=["version 2"])
def test_a_newer_versions_settings_are_neither_read_nor_overwritten(settings, saved):
    preferences = Preferences(settings)
    assert preferences.recent_files == []
    preferences.set("theme", "light")
    settings.sync()
    assert preferences.get("theme", "") == "light" and Path(settings.fileName()).read_bytes() == saved


def test_only_the_owner_can_read_a_remembered_environment(settings):
    Preferences(settings).set_private("launch", {"environment": "TOKEN=1"})
    settings.sync()
    assert Path(settings.fileName()).stat().st_mode & 0o077 == 0


def test_the_theme_is_remembered(user, settings, tmp_path):
    user.open("null_out_parameter")
    user.click_menu("View", "Theme", "Dark")
    assert theme.colours is DARK and user.window.palette().window().color().name() == DARK.window
    settings.sync()
    copy = QSettings(str(shutil.copy(settings.fileName(), tmp_path / "copy.ini")), QSettings.Format.IniFormat)
    assert Preferences(copy).get("theme", "") == "dark"
    user.click_menu("View", "Theme", "System")
    assert theme.colours is LIGHT


def test_the_layout_is_shared_by_all_tabs_and_can_be_reset(user, qtbot):
    earlier, workspace = user.open("null_out_parameter"), user.open("pipeline")
    owners = workspace.docks["owners"]
    width, edge = owners.width(), owners.geometry().topRight() + QPoint(1, 60)
    qtbot.mousePress(workspace, Qt.MouseButton.LeftButton, pos=edge)
    qtbot.mouseMove(workspace, edge + QPoint(60, 0))
    user.wait(lambda: owners.width() == width + 60)
    qtbot.mouseRelease(workspace, Qt.MouseButton.LeftButton, pos=edge + QPoint(60, 0))
    user.wait(lambda: user.window.preferences.get_state("docks"))
    user.click_menu("View", "Panes", "Source")
    user.wait(lambda: user.window.preferences.get_state("docks") == workspace.arrangement())

    user.click_recording(1)
    for other in (earlier, user.open("late_device_flags")):
        assert other.docks["source"].isHidden() and other.docks["owners"].width() == pytest.approx(width + 60, abs=4)
    user.click_menu("View", "Reset")
    user.wait(lambda: not user.window.preferences.get_state("docks"))
    user.click_recording(2)
    user.wait(lambda: workspace.source.isVisible() and owners.width() == width)


def test_a_pane_dragged_onto_another_shares_its_tabs(user, qtbot):
    workspace = user.open("null_out_parameter")
    owners, details = workspace.docks["owners"], workspace.docks["details"]
    target = details.mapToGlobal(details.rect().center())
    qtbot.mousePress(owners, Qt.MouseButton.LeftButton, pos=owners.grip.geometry().center())
    for position in (target - QPoint(2, 2), target - QPoint(1, 1), target):
        qtbot.mouseMove(owners, owners.mapFromGlobal(position))
    qtbot.mouseRelease(owners, Qt.MouseButton.LeftButton, pos=owners.mapFromGlobal(target))
    user.wait(lambda: user.window.preferences.get_state("docks"))
    assert workspace.tabifiedDockWidgets(details) == [owners]
