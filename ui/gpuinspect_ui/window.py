"""The main window: its actions, and the life of the recording that it shows."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from PySide6.QtCore import QByteArray, QSettings, QSize, Qt
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QFileDialog, QMainWindow, QMessageBox, QSizePolicy, QStackedWidget, QToolBar, QWidget

from gpuinspect.suppressions import Suppression
from gpuinspect.wording import printable
from gpuinspect_ui.document import Document
from gpuinspect_ui.glyphs import glyph
from gpuinspect_ui.launch_dialog import LaunchDialog
from gpuinspect_ui.machine import Machine, MachineProbe
from gpuinspect_ui.sources.live_run import LiveRun
from gpuinspect_ui.sources.replay import Replay
from gpuinspect_ui.sources.source import Source
from gpuinspect_ui.sources.trace_file import TraceFile
from gpuinspect_ui.start_page import StartPage, application_icon
from gpuinspect_ui.status import Badge, Banner, StatusBar
from gpuinspect_ui.theme import theme
from gpuinspect_ui.widgets import ElidedLabel, column, tooltip
from gpuinspect_ui.workspace import Workspace

_SUFFIX = ".gputrace"
_FILE_TYPES = f"Traces (*{_SUFFIX});;All files (*)"
_Answer = QMessageBox.StandardButton


class MainWindow(QMainWindow):
    def __init__(self, settings: QSettings, suppressions: Sequence[Suppression] = ()) -> None:
        super().__init__()
        self._settings, self._suppressions = settings, suppressions
        self.document: Document | None = None
        self.workspace: Workspace | None = None
        self.machine: Machine | None = None
        self._loading: Document | None = None  # takes over once it has something to show
        self._closing: list[Document] = []
        self._after_save: Callable[[], object] | None = None

        self.start_page, self.banner, self.status = StartPage(), Banner(), StatusBar()
        self._pages = QStackedWidget()
        self._pages.addWidget(self.start_page)
        centre, layout = QWidget(), column(self.banner, self._pages)
        layout.setStretch(1, 1)
        centre.setLayout(layout)
        self.setCentralWidget(centre)
        self.setStatusBar(self.status)
        self._build_toolbar()
        self.setWindowIcon(application_icon())
        self.setAcceptDrops(True)
        self.resize(self.screen().availableSize().boundedTo(QSize(1600, 950)))
        if isinstance(geometry := settings.value("geometry"), QByteArray):
            self.restoreGeometry(geometry)

        self.start_page.run_requested.connect(self.run_action.trigger)
        self.start_page.open_requested.connect(self.open_action.trigger)
        self.start_page.sample_chosen.connect(self.replay)
        theme.changed.connect(self._restyle)
        self._probe = MachineProbe()
        self._probe.finished.connect(self._show_machine)
        self._probe.start()
        self._restyle()

    def open_trace(self, path: Path) -> None:
        self._when_safe(lambda: self._load(TraceFile(path)))

    def replay(self, path: Path) -> None:
        self._when_safe(lambda: self._load(Replay(path)))

    def run(self, run: LiveRun, save_to: Path | None = None) -> None:
        if save_to and (os.path.isdir(save_to) or not os.access(save_to.absolute().parent, os.W_OK)):
            self.banner.show_error(f"cannot write {save_to}: name a file in a folder that exists and can be written")
        else:
            self._when_safe(lambda: self._load(run, save_to))

    def shut_down(self) -> None:
        """Closes without asking, and returns once every program has ended and every temporary file is gone."""
        self._cancel_loading()
        self._close_document()
        self.close()
        for document in self._closing:
            document.wait()

    def closeEvent(self, event: QCloseEvent) -> None:
        if self.document and self.document.unsaved and not self._may_discard(self.close):
            event.ignore()
            return
        self._settings.setValue("geometry", self.saveGeometry())
        self._cancel_loading()
        self._close_document()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.open_trace(next(Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()))

    def _build_toolbar(self) -> None:
        self.toolbar = QToolBar(movable=False, toolButtonStyle=Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.toolbar.setIconSize(QSize(16, 16))
        self.toolbar.toggleViewAction().setVisible(False)
        self.addToolBar(self.toolbar)

        def add(text: str, symbol: str, keys: str, hint: str, act: Callable[[], object]) -> QAction:
            action = self.toolbar.addAction(text)
            action.setData(symbol)
            action.setShortcut(keys)
            action.setToolTip(f"{hint} ({keys})")
            action.triggered.connect(act)
            return action

        self.home_action = add("Start page", "home", "Ctrl+W", "Close this recording", self._go_home)
        self.toolbar.addSeparator()
        self.run_action = add("Run…", "run", "Ctrl+R", "Run a program and watch it", self._ask_what_to_run)
        self.stop_action = add("Stop", "stop", "Ctrl+.", "End the program and its children", self._stop)
        self.skip_action = add("Skip to end", "skip", "End", "Show the whole recording", self._stop)
        self.toolbar.addSeparator()
        self.open_action = add("Open…", "open", "Ctrl+O", "Open a trace", self._ask_what_to_open)
        self.save_action = add("Save…", "save", "Ctrl+S", "Save this recording as a trace", self._ask_where_to_save)
        QShortcut(QKeySequence("Ctrl+Q"), self, self.close)
        self.subject, self.badge = ElidedLabel("heading"), Badge()
        self.subject.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.subject.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.subject.setMinimumWidth(1)
        self.toolbar.addWidget(self.subject)
        self.toolbar.addWidget(self.badge)

    def _restyle(self) -> None:
        for action in self.toolbar.actions():
            if action.data():
                action.setIcon(glyph(action.data(), theme.colours.text))
        self._show_state()

    def _show_machine(self, machine: Machine) -> None:
        self.machine = machine
        self.start_page.show_machine(machine)
        if machine.obstacle:
            self.run_action.setEnabled(False)
            self.run_action.setToolTip(tooltip("Run cannot work here", machine.obstacle))

    def _show_state(self) -> None:
        document = self.document
        running = bool(document and document.running and not document.stopping)
        replaying = bool(running and document and isinstance(document.source, Replay) and not self._loading)
        self.skip_action.setVisible(replaying)
        self.stop_action.setVisible(not replaying)
        self.stop_action.setEnabled(running or bool(self._loading))
        self.save_action.setEnabled(bool(document))
        self.home_action.setEnabled(bool(document))
        title = printable(document.source.title) + " (not saved)" * document.unsaved if document else ""
        self.subject.show_text(title)
        self.setWindowTitle(f"{title[:100]} – gpuinspect" if title else "gpuinspect")
        self.badge.show_state(document)
        self.status.show_state(document, self._loading)

    def _load(self, source: Source, save_to: Path | None = None) -> None:
        self._cancel_loading()
        self.banner.hide()
        if self.document and self.document.running:
            self._close_document()  # so that two programs never compete for the GPU
        self._loading = document = Document(source, self._suppressions)
        if save_to:
            document.save(save_to)
        document.changed.connect(self._show_change)
        document.failed.connect(self._show_failure)
        document.saved.connect(self._show_saved)
        document.start()
        self._show_state()

    def _show_change(self) -> None:
        if self._loading and (snapshot := self._loading.snapshot):
            self._close_document()
            self.document, self._loading, self.workspace = self._loading, None, Workspace(snapshot)
            self.workspace.selection.query_changed.connect(self.document.ask)
            self._pages.addWidget(self.workspace)
            self._pages.setCurrentWidget(self.workspace)
            self.workspace.timeline.view.setFocus()
        elif self.workspace and self.document and self.document.snapshot:
            self.workspace.show_snapshot(self.document.snapshot)
        self._show_state()

    def _show_failure(self, message: str) -> None:
        self._after_save = None
        if self.sender() is self._loading:
            self._cancel_loading()
        if self.sender() is self.document or not self._loading:
            self.banner.show_error(message)
        self._show_state()

    def _show_saved(self, path: Path) -> None:
        self.status.showMessage(f"Saved {path}", 5000)
        self._show_state()
        proceed, self._after_save = self._after_save, None
        if proceed:
            proceed()

    def _retire(self, document: Document) -> None:
        document.close()
        self._closing = [*(other for other in self._closing if not other.wait(0)), document]

    def _cancel_loading(self) -> None:
        if self._loading:
            self._retire(self._loading)
            self._loading = None

    def _close_document(self) -> None:
        if self.document and self.workspace:
            self._retire(self.document)
            self._pages.removeWidget(self.workspace)
            self.workspace.deleteLater()
        self.document = self.workspace = self._after_save = None
        self._show_state()

    def _when_safe(self, proceed: Callable[[], object]) -> None:
        if not (self.document and self.document.unsaved) or self._may_discard(proceed):
            proceed()

    def _may_discard(self, after_save: Callable[[], object]) -> bool:
        """Asks about the unsaved recording. If the answer is to save it, `after_save` runs once that has worked."""
        running = self.document and self.document.running
        question = "The program is still running, and will be stopped. " * bool(running) + "Save this recording?"
        answer = QMessageBox.question(self, "gpuinspect", question, _Answer.Save | _Answer.Discard | _Answer.Cancel)
        if answer == _Answer.Save and self._ask_where_to_save():
            self._after_save = after_save
            self._stop()
        return answer == _Answer.Discard

    def _go_home(self) -> None:
        self._when_safe(self._close_document)

    def _stop(self) -> None:
        if self._loading:
            self._cancel_loading()
        elif self.document:
            self.document.stop()
        self._show_state()

    def _ask_what_to_run(self) -> None:
        dialog = LaunchDialog(self, self._settings)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.accepted.connect(lambda: self.run(dialog.chosen_run()))
        dialog.open()

    def _ask_what_to_open(self) -> None:
        folder = str(self._settings.value("trace_folder", ""))
        if name := QFileDialog.getOpenFileName(self, "Open a trace", folder, _FILE_TYPES)[0]:
            self._settings.setValue("trace_folder", str(Path(name).parent))
            self.open_trace(Path(name))

    def _ask_where_to_save(self) -> bool:
        if not (document := self.document) or not document.snapshot:
            return False
        command = document.snapshot.recording.manifest.command or ["run"]
        program = next((word for word in command if word.endswith(".py")), command[0])
        proposal = Path(str(self._settings.value("trace_folder", "")), Path(program).stem + _SUFFIX)
        name = QFileDialog.getSaveFileName(self, "Save the recording", str(proposal), _FILE_TYPES)[0]
        if not name:
            return False
        self._settings.setValue("trace_folder", str(Path(name).parent))
        # The dialog has only asked about replacing the name as typed.
        bare = not Path(name).suffix and not os.path.exists(name) and not os.path.exists(name + _SUFFIX)
        document.save(Path(name + _SUFFIX * bare))
        if document.running:
            self.status.showMessage("The recording will be saved when it ends.", 5000)
        return True
