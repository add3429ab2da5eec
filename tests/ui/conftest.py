"""A window with settings of its own, and a user who works it with real clicks and keys."""

import os
import tempfile
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil
import pytest
from PySide6.QtCore import QSettings, Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QApplication, QFileDialog, QMenu, QMessageBox, QTabBar

from gpuinspect.analysis import ANALYSIS_VERSION
from gpuinspect.opening import open_trace, refresh_trace
from gpuinspect.samples import find_sample
from gpuinspect.trace.file.reader import TraceReader
from gpuinspect.trace.file.writer import write_compact
from gpuinspect.trace.schema import TABLES
from gpuinspect_ui.shell.views import VIEWS
from gpuinspect_ui.shell.window import MainWindow
from gpuinspect_ui.style.theme import LIGHT, theme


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
    if theme.colours is not LIGHT or not qapp.styleSheet():
        theme.choose("light")
    window = MainWindow(settings, suppressions)
    window.resize(1366, 768)
    with qtbot.waitActive(window):
        window.show()
    qtbot.waitUntil(lambda: window.machine is not None, timeout=30_000)
    yield window
    window.shut_down()
    window.deleteLater()
    assert not [thread for thread in threading.enumerate() if thread.name in ("gpuinspect document", "gpuinspect task")]
    assert not list(scratch.iterdir())


@pytest.fixture(scope="session")
def up_to_date(tmp_path_factory):
    """A committed trace as the present analysis would make it, so that no test waits for a child process to do that."""

    @cache
    def refreshed(trace):
        if trace.suffix != ".gputrace" or not trace.is_relative_to(Path(__file__).parents[2]):
            return trace
        with TraceReader(trace) as reader:
            if reader.manifest.analysis_version >= ANALYSIS_VERSION:
                return trace
        refresh_trace(trace, copy := tmp_path_factory.mktemp("refreshed") / trace.name)
        return copy

    return lambda trace: refreshed(find_sample(trace).trace if isinstance(trace, str) else trace)


class User:
    def __init__(self, window, qtbot, monkeypatch, up_to_date):
        self.window, self._qtbot, self._monkeypatch, self._up_to_date = window, qtbot, monkeypatch, up_to_date

    def wait(self, condition):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=30_000)

    def open(self, trace, view="Problems"):
        """A sample's name, or a path. Returns the workspace. Without a view, it stays on the one that it opens on."""
        before = self.window.workspace
        self.window.open_trace(self._up_to_date(trace))
        self.wait(lambda: self.window.workspace not in (None, before) or self.window.banner.isVisible())
        assert not self.window.banner.isVisible(), self.window.banner.message.text()
        self._qtbot.wait(1)  # for the layout
        if view:
            self.click_view(view)
        return self.window.workspace

    def click_view(self, view):
        self.click_tool(self.window.menus.views[view])
        self._qtbot.wait(1)

    def wait_for_output(self, text):
        """From the program in the front tab. Returns every process that the window has started for it."""
        window = self.window

        def has_printed():
            return window.workspace and text in window.document.snapshot.recording.output

        self.wait(lambda: window.banner.isVisible() or has_printed())
        assert not window.banner.isVisible(), window.banner.message.text()
        children = psutil.Process().children()
        watchers = [child for child in children if child.name() == "sh"]  # of the tabs' folders, which outlive a run
        return [child for child in psutil.Process().children(recursive=True) if child not in watchers]

    def click(self, widget, *position):
        self._qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier, *position)

    def click_tool(self, action):
        self.click(self.window.toolbar.widgetForAction(action))

    def click_tab(self, title):
        """The tab of a pane, by the start of its label, in this view or else in the first that has it."""
        name = next(name for name, dock in self.window.workspace.docks.items() if dock.title == title)
        if self.window.workspace.docks[name].isHidden():
            self.click_view(next(view for view, layout in VIEWS.items() if name in layout.tabs))
        for bar in self.window.workspace.findChildren(QTabBar):
            for index in range(bar.count() * bar.isVisible()):
                if bar.tabText(index).startswith(title):
                    self.click(bar, bar.tabRect(index).center())
                    return self._qtbot.wait(1)
        raise LookupError(title)

    def click_item(self, view, item):
        self.click(view.viewport(), view.visualItemRect(item).center())

    def click_menu(self, menu, *entries):
        """Goes down from the menu bar, by the start of each entry's text."""
        bar, menu = self.window.menuBar(), self.window.menus.menus[menu]
        self.click(bar, bar.actionGeometry(menu.menuAction()).center())
        for text in entries:
            self.wait(menu.isVisible)
            action = next(
                action for action in menu.actions() if action.iconText().startswith(text) and action.isVisible()
            )
            assert action.isEnabled(), text
            below = next((child for child in menu.findChildren(QMenu) if child.menuAction() is action), None)
            self.click(menu, menu.actionGeometry(action).center())
            menu = below

    def click_recording(self, index):
        """Its tab. The start page is 0."""
        self.click(self.window.strip, self.window.strip.tabRect(index).center())

    def press(self, keys):
        self.window.activateWindow()  # with no window manager, the focus stays with a menu that has closed
        self.wait(lambda: QApplication.activeWindow() is self.window)
        self._qtbot.keySequence(self.window, QKeySequence(keys))

    def dialog(self, kind):
        return next(dialog for dialog in self.window.findChildren(kind) if dialog.isVisible())

    def will_choose_file(self, path, *more, kind=""):
        for dialog in ("getOpenFileName", "getSaveFileName"):
            self._monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), kind))
        self._monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([*map(str, (path, *more))], kind))

    def will_answer(self, *buttons):
        answers = iter(buttons)
        self._monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton[next(answers)])


@pytest.fixture
def user(window, qtbot, monkeypatch, up_to_date):
    return User(window, qtbot, monkeypatch, up_to_date)


@pytest.fixture(scope="session")
def pipeline():
    return open_trace(find_sample("pipeline").trace)


@pytest.fixture
def edited_pipeline(pipeline, tmp_path):
    """Writes the pipeline sample with some tables replaced, or some fields of its manifest."""

    def write(manifest=None, **tables):
        path = tmp_path / "edited.gputrace"
        chunks = [(name, tables[name] if name in tables else pipeline.table(name)) for name in TABLES]
        write_compact(path, replace(pipeline.manifest, **manifest or {}), chunks, pipeline.ending)
        return path

    return write
