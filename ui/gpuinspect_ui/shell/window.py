"""The main window: its tabs, and the life of the recordings in them."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QMargins, QRect, QSettings, QSize, Qt
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow, QStackedWidget, QWidget

from gpuinspect.capture.launch.request import RunRequest
from gpuinspect.suppressions import Suppression
from gpuinspect.wording import printable
from gpuinspect_ui.preferences import Preferences
from gpuinspect_ui.shell.commands.files import FileCommands
from gpuinspect_ui.shell.commands.runs import RunCommands
from gpuinspect_ui.shell.commands.saving import Saving
from gpuinspect_ui.shell.commands.stopping import StopCommands
from gpuinspect_ui.shell.commands.suppressing import Suppressing
from gpuinspect_ui.shell.commands.view import ViewCommands
from gpuinspect_ui.shell.console import Console
from gpuinspect_ui.shell.gui_thread_gc import GarbageCollector
from gpuinspect_ui.shell.machine import Machine, MachineProbe
from gpuinspect_ui.shell.menus import MenuCommands, Menus
from gpuinspect_ui.shell.start_page import StartPage
from gpuinspect_ui.shell.status import Banner, StatusBar
from gpuinspect_ui.shell.stop_bar import StopBar
from gpuinspect_ui.shell.tab import RecordingTab
from gpuinspect_ui.shell.tab_strip import TabStrip
from gpuinspect_ui.sources.tasks import Task
from gpuinspect_ui.style.icons import application_icon
from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.style.widgets import column, split

# What reads a trace is imported on first use, so that the window appears without it.
if TYPE_CHECKING:
    from gpuinspect_ui.shell.workspace import Workspace
    from gpuinspect_ui.sources.document import Document
    from gpuinspect_ui.sources.source import Source

_ROOMY = QSize(1600, 950)
_FRAME = QMargins(4, 40, 4, 4)  # allowed for, since the real one is unknown until the window shows


def first_geometry(screen: QRect) -> QRect:
    """In the middle of the screen, with room for a title bar."""
    room = screen.marginsRemoved(_FRAME)
    geometry = QRect(room.topLeft(), room.size().boundedTo(_ROOMY))
    geometry.moveCenter(room.center())
    return geometry


class MainWindow(QMainWindow):
    def __init__(self, settings: QSettings, suppressions: Sequence[Suppression] = ()) -> None:
        super().__init__()
        self.preferences = Preferences(settings)
        self.tabs: list[RecordingTab] = []
        self.machine: Machine | None = None
        self._closed_documents: list[Document] = []
        self._tasks: list[Task] = []
        self._may_close = False
        self._garbage = GarbageCollector(self)

        self.start_page, self.strip, self.banner, self.status = StartPage(), TabStrip(), Banner(), StatusBar()
        self._pages = QStackedWidget()
        self._pages.addWidget(self.start_page)
        self.setStatusBar(self.status)
        self.files = FileCommands(self)
        self.saving = Saving(self, self.files)
        self.runs = RunCommands(self, self.saving)
        self.view, self.suppressing = ViewCommands(self), Suppressing(self, suppressions)
        self.stops = StopCommands(self)
        commands = MenuCommands(self.files, self.saving, self.runs, self.view, self.suppressing, self.stops)
        self.menus = Menus(self, self, commands)
        self.stop_bar, self.console = StopBar(self.menus), Console()
        body = split(Qt.Orientation.Vertical, (self._pages, 72), (self.console, 28))
        centre, layout = QWidget(), column(self.strip, self.banner, self.stop_bar, body)
        layout.setStretchFactor(body, 1)
        centre.setLayout(layout)
        self.setCentralWidget(centre)
        self.badge, self.toolbar = self.menus.badge, self.menus.toolbar
        self.setWindowIcon(application_icon())
        self.setAcceptDrops(True)
        self.setGeometry(first_geometry(self.screen().availableGeometry()))
        if geometry := self.preferences.get_state("geometry"):
            self.restoreGeometry(geometry)

        self.start_page.run_requested.connect(self.menus.run.trigger)
        self.start_page.open_requested.connect(self.menus.open.trigger)
        self.start_page.sample_chosen.connect(self.replay)
        self.start_page.file_chosen.connect(self.open_trace)
        self.start_page.show_recent(self.preferences.recent_files)
        self.strip.currentChanged.connect(self._show_tab)
        self.strip.tabCloseRequested.connect(lambda index: self.close_tab(self.tabs[index - 1]))
        self.banner.dismiss.clicked.connect(self._dismiss_problem)
        self.stop_bar.dismiss.clicked.connect(self.stops.dismiss_missed)
        self.console.dismissed.connect(self.stops.close_debugger)
        self.console.ended.connect(self.show_state)
        theme.changed.connect(self.show_state)
        self._probe = MachineProbe(self)
        self._probe.finished.connect(self._show_machine)
        self._probe.start()
        self.show_state()

    @property
    def tab(self) -> RecordingTab | None:
        """The one in front. None on the start page."""
        page = self._pages.currentWidget()
        return page if isinstance(page, RecordingTab) else None

    @property
    def document(self) -> Document | None:
        return self.tab.document if self.tab else None

    @property
    def workspace(self) -> Workspace | None:
        return self.tab.workspace if self.tab else None

    def open_trace(self, path: Path, *more: Path) -> None:
        """Several files are merged."""
        from gpuinspect_ui.sources.trace_file import TraceFile

        tab = self._add_tab(TraceFile(path, *more))
        if not more:
            tab.opened.connect(lambda: self.files.remember(path))

    def replay(self, path: Path) -> None:
        from gpuinspect_ui.sources.playback import Playback

        self._add_tab(Playback(path))

    def run(self, request: RunRequest, save_to: Path | None = None, instead_of: RecordingTab | None = None) -> None:
        from gpuinspect_ui.sources.live_run import LiveRun
        from gpuinspect_ui.sources.remote_run import RemoteRun

        if save_to and (os.path.isdir(save_to) or not os.access(save_to.absolute().parent, os.W_OK)):
            self.banner.show_error(f"cannot write {save_to}: name a file in a folder that exists and can be written")
        else:
            self._add_tab(RemoteRun(request) if request.host else LiveRun(request), save_to, instead_of)

    def select_tab(self, tab: RecordingTab) -> None:
        self.strip.setCurrentIndex(self.tabs.index(tab) + 1)

    def close_tab(self, tab: RecordingTab) -> None:
        self.saving.when_safe([tab], lambda: self._remove_tab(tab))

    def start_task(self, task: Task, document: Document | None = None) -> None:
        """With a document, the task waits for its recording to end."""
        self._tasks.append(task)
        task.finished.connect(self._show_finished_tasks)
        document.add_task(task) if document else task.start()
        self.status.follow(task)
        self.show_state()

    def show_state(self) -> None:
        document = self.document
        title = printable(document.source.title)[:100] + " (not saved)" * document.unsaved if document else ""
        self.setWindowTitle(f"{title} – gpuinspect" if title else "gpuinspect")
        self.strip.describe(self.tabs)
        self.menus.show_state()
        self.status.show_state(document)
        self.stop_bar.show_state(self.tab)
        self.console.show_session(document.live_run.debugger if document and document.live_run else None)

    def shut_down(self) -> None:
        """Closes without asking, and returns once every program has ended and every temporary file is gone."""
        self._close_for_good()
        for document in self._closed_documents:
            document.wait()
        for task in self._tasks:
            task.wait()
            if task.error:
                print(f"gpuinspect: {printable(task.error)}", file=sys.stderr)
        self._tasks.clear()
        self._garbage.stop()

    def closeEvent(self, event: QCloseEvent) -> None:
        if not (self._may_close or self.saving.is_safe(self.tabs, later=self._close_for_good)):
            event.ignore()
            return
        self.preferences.set_state("geometry", self.saveGeometry())
        while self.tabs:
            self._remove_tab(self.tabs[0])

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        for url in event.mimeData().urls():
            if url.isLocalFile():
                self.open_trace(Path(url.toLocalFile()))
        event.acceptProposedAction()

    def _close_for_good(self) -> None:
        self._may_close = True
        self.close()

    def _add_tab(
        self, source: Source, save_to: Path | None = None, instead_of: RecordingTab | None = None
    ) -> RecordingTab:
        from gpuinspect_ui.sources.document import Document

        index = self.tabs.index(instead_of) if instead_of and instead_of in self.tabs else len(self.tabs)
        if instead_of:
            save_to = save_to if instead_of.workspace else instead_of.save_to
            self._remove_tab(instead_of)
        document = Document(source, self.suppressing.in_force, instead_of.document if instead_of else None)
        tab = RecordingTab(document, self.preferences)
        tab.save_to = save_to
        tab.changed.connect(self.show_state)
        tab.failed.connect(lambda: self._show_failure(tab))
        tab.deep_run_requested.connect(self.menus.run_deep.trigger)
        tab.suppress_requested.connect(self.suppressing.suppress)
        tab.rerun_requested.connect(self.runs.again_and_stop)
        tab.contents_requested.connect(self.stops.look_inside)
        tab.waiting.cancel.clicked.connect(lambda: self._remove_tab(tab))
        tab.waiting.again.clicked.connect(self.menus.restart.trigger)
        tab.waiting.change.clicked.connect(self.runs.change)
        self.tabs.insert(index, tab)
        self._pages.addWidget(tab)
        self.strip.add_recording(index + 1)
        self.select_tab(tab)
        if save_to:
            self.saving.save_as(document, save_to, may_replace_anything=False)
        document.start()
        return tab

    def _remove_tab(self, tab: RecordingTab) -> None:
        if tab not in self.tabs:
            return
        tab.document.close()
        self._closed_documents = [*(other for other in self._closed_documents if not other.wait(0)), tab.document]
        index = self.tabs.index(tab)
        del self.tabs[index]
        self.strip.removeTab(index + 1)
        self._pages.removeWidget(tab)
        tab.deleteLater()
        self._garbage.collect_all_soon()
        self.show_state()

    def _show_tab(self, index: int) -> None:
        page = self.tabs[index - 1] if index else self.start_page
        if page is self._pages.currentWidget():
            return
        self._pages.setCurrentWidget(page)
        self.banner.hide()
        if self.tab and self.tab.problem:
            self.banner.show_error(self.tab.problem)
        if not self.tab and not self._may_close:
            self._probe.start()
        self.show_state()

    def _show_failure(self, tab: RecordingTab) -> None:
        is_lost = tab in self.tabs and not (tab.workspace or tab.document.live_run)
        if is_lost:
            self._remove_tab(tab)
        if is_lost or tab is self.tab:
            self.banner.show_error(tab.problem)
        self.show_state()

    def _dismiss_problem(self) -> None:
        if self.tab:
            self.tab.problem = ""
            self.show_state()

    def _show_finished_tasks(self) -> None:
        for task in [task for task in self._tasks if task.done]:
            task.wait()  # or its own thread might be the last to hold it, and destroy it
            self._tasks.remove(task)
            if task.error:
                self.banner.show_error(task.error)
            elif task.succeeded:
                self.status.say(task.success)
            self.saving.continue_after(task)
        self.show_state()

    def _show_machine(self, machine: Machine) -> None:
        self.machine = machine
        self.start_page.show_machine(machine)
