"""A window with settings of its own, and a user who works it with real clicks and keys."""

import os
import tempfile
import threading
from dataclasses import replace

import pytest
from PySide6.QtCore import QSettings, Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox, QTabBar

from gpuinspect.samples import find_sample
from gpuinspect.trace.reader import read_trace
from gpuinspect.trace.schema import TABLES
from gpuinspect.trace.writer import write_compact
from gpuinspect_ui.theme import LIGHT, theme
from gpuinspect_ui.window import MainWindow


@pytest.fixture(scope="session")
def qapp_args():
    return ["gpuinspect", "-platform", os.environ.get("QT_QPA_PLATFORM", "offscreen")]


@pytest.fixture
def settings(tmp_path):
    return QSettings(str(tmp_path / "settings.ini"), QSettings.Format.IniFormat)


@pytest.fixture
def suppressions():
    return ()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the window and its children keep temporary files."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def window(qapp, qtbot, settings, suppressions, scratch):
    theme.apply(qapp, LIGHT)
    window = MainWindow(settings, suppressions)
    window.resize(1366, 768)
    with qtbot.waitActive(window):
        window.show()
    qtbot.waitUntil(lambda: window.machine is not None, timeout=30_000)
    yield window
    window.shut_down()
    window.deleteLater()
    assert not [thread for thread in threading.enumerate() if thread.name == "gpuinspect document"]
    assert not list(scratch.iterdir())


class User:
    def __init__(self, window, qtbot, monkeypatch):
        self.window, self._qtbot, self._monkeypatch = window, qtbot, monkeypatch

    def wait(self, condition):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=30_000)

    def open(self, trace):
        """A sample's name, or a path. Returns the workspace."""
        before = self.window.workspace
        self.window.open_trace(find_sample(trace).trace if isinstance(trace, str) else trace)
        self.wait(lambda: self.window.workspace not in (None, before) or self.window.banner.isVisible())
        assert not self.window.banner.isVisible(), self.window.banner.message.text()
        self._qtbot.wait(1)  # for the layout
        return self.window.workspace

    def click(self, widget, *position):
        self._qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier, *position)

    def click_tool(self, action):
        self.click(self.window.toolbar.widgetForAction(action))

    def click_tab(self, title):
        """The tab of a pane, by the start of its label."""
        for bar in self.window.workspace.findChildren(QTabBar):
            for index in range(bar.count() * bar.isVisible()):
                if bar.tabText(index).startswith(title):
                    self.click(bar, bar.tabRect(index).center())
                    return self._qtbot.wait(1)
        raise LookupError(title)

    def click_item(self, view, item):
        self.click(view.viewport(), view.visualItemRect(item).center())

    def will_choose_file(self, path):
        for dialog in ("getOpenFileName", "getSaveFileName"):
            self._monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), ""))

    def will_answer(self, button):
        self._monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton[button])


@pytest.fixture
def user(window, qtbot, monkeypatch):
    return User(window, qtbot, monkeypatch)


@pytest.fixture(scope="session")
def pipeline():
    return read_trace(find_sample("pipeline").trace)


@pytest.fixture
def edited_pipeline(pipeline, tmp_path):
    """Writes the pipeline sample with some tables replaced, or some fields of its manifest."""

    def write(manifest=None, **tables):
        path = tmp_path / "edited.gputrace"
        chunks = [(name, tables[name] if name in tables else pipeline.table(name)) for name in TABLES]
        write_compact(path, replace(pipeline.manifest, **manifest or {}), chunks, pipeline.ending)
        return path

    return write
