"""Saving recordings, and asking before an unsaved one is lost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QMessageBox

from gpuinspect_ui.shell.commands.base import Commands
from gpuinspect_ui.shell.commands.files import FileCommands
from gpuinspect_ui.shell.protocol import Shell
from gpuinspect_ui.shell.tab import RecordingTab
from gpuinspect_ui.sources.tasks import Task
from gpuinspect_ui.style.widgets import escape

if TYPE_CHECKING:
    from gpuinspect_ui.sources.document import Document

_Answer = QMessageBox.StandardButton


class Saving(Commands):
    def __init__(self, shell: Shell, files: FileCommands) -> None:
        super().__init__(shell)
        self._files = files
        self._waiting: list[tuple[list[Document], Callable[[], object]]] = []
        self._targets: dict[Task, Path] = {}

    def save(self) -> bool:
        """The recording in front. False if the user named no file."""
        document = self.shell.document
        if not document or not (
            path := self.ask_for_target("Save the recording", {"Traces (*.gputrace)": ".gputrace"})
        ):
            return False
        self.save_as(document, path)
        return True

    def save_as(self, document: Document, path: Path, may_replace_anything: bool = True) -> None:
        task = document.save_task(path, may_replace_anything)
        self._targets[task] = path
        self.shell.start_task(task, document)

    def when_safe(self, tabs: Sequence[RecordingTab], proceed: Callable[[], object]) -> None:
        if self.is_safe(tabs, later=proceed):
            proceed()

    def is_safe(self, tabs: Sequence[RecordingTab], later: Callable[[], object]) -> bool:
        """Whether the tabs can close now. If some are to be saved first, `later` runs once all of that has worked."""
        for tab in list(tabs):
            if tab.document.unsaved and not self._ask(tab):
                return False
        saving = [tab.document for tab in tabs if tab.document.is_saving and tab.workspace]
        for document in saving:
            document.stop()
        if saving:
            self._waiting = [entry for entry in self._waiting if entry[0] != saving] + [(saving, later)]
            self.shell.show_state()
        return not saving

    def continue_after(self, task: Task) -> None:
        if (path := self._targets.pop(task, None)) and task.succeeded:
            self._files.remember(path)
        for entry in [entry for entry in self._waiting if not any(document.is_saving for document in entry[0])]:
            self._waiting.remove(entry)
            documents, proceed = entry
            if all(document.saves[-1].succeeded for document in documents):
                proceed()

    def _ask(self, tab: RecordingTab) -> bool:
        self.shell.select_tab(tab)
        question = f"<p>Save the recording of <b>{escape(tab.document.source.title[:120])}</b>?</p>"
        question += "<p>The program is still running, and will be stopped.</p>" * tab.document.running
        buttons = _Answer.Save | _Answer.Discard | _Answer.Cancel
        answer = QMessageBox.question(self.window, "Unsaved recording", question, buttons, _Answer.Save)
        return answer == _Answer.Discard or (answer == _Answer.Save and self.save())
