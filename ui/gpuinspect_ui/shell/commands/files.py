"""Opening files, and making reports, exports and comparisons of the recording in front."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QMenu

from gpuinspect_ui.shell.commands.base import Commands, menu_text
from gpuinspect_ui.shell.tab import RecordingTab
from gpuinspect_ui.sources.child import call_in_child, export_trace
from gpuinspect_ui.sources.tasks import Task

_READABLE = "Traces (*.gputrace *.pickle *.pkl *.json *.gz *.sqlite);;All files (*)"
_EXPORTS = {"Perfetto or Chrome trace (*.json)": ".json", "Tables for a spreadsheet (*.csv)": ".csv"}


class FileCommands(Commands):
    def open(self) -> None:
        for path in self.ask_for_files("Open", _READABLE):
            self.shell.open_trace(path)

    def merge(self) -> None:
        if paths := self.ask_for_files("Open the traces of one job's ranks", _READABLE):
            self.shell.open_trace(*paths)

    def remember(self, path: Path) -> None:
        self.shell.preferences.add_recent_file(path)
        self.shell.start_page.show_recent(self.shell.preferences.recent_files)

    def list_recent(self, menu: QMenu) -> None:
        paths = self.shell.preferences.recent_files
        for path in paths:
            menu.addAction(menu_text(str(path)), partial(self.shell.open_trace, path))
        menu.addSeparator()
        menu.addAction("Clear this list", self._forget_files).setEnabled(bool(paths))

    def report(self) -> None:
        from gpuinspect_ui.dialogs.reports.dialog import ReportDialog
        from gpuinspect_ui.model.steps import chosen_stretch

        document, workspace = self.shell.document, self.shell.workspace
        if document and workspace and (snapshot := document.snapshot):
            selected = chosen_stretch(workspace.selection.query, snapshot.step_table), workspace.selection.finding
            self.show_dialog(ReportDialog(snapshot.recording, document.suppressions, self.window, *selected))

    def export(self) -> None:
        document, stem = self.shell.document, f"{self.recording_stem()}-export"  # never the name of an imported file
        if not document or not (path := self.ask_for_target("Export", _EXPORTS, stem)):
            return

        def work(task: Task) -> None:
            export = partial(export_trace, document.source.path, path, list(document.suppressions))
            call_in_child(export, lambda: task.cancelled)

        task = Task(f"Exporting {path.name}", f"Exported {path}", f"cannot export to {path}", work)
        self.shell.start_task(task, document)

    def list_comparisons(self, menu: QMenu) -> None:
        """The recording in front is the "after"."""
        if not (after := self.shell.tab):
            return
        for number, tab in enumerate(self.shell.tabs, 1):
            if tab is not after and tab.workspace:
                text = f"Tab {number}: {menu_text(tab.document.source.title)}"
                menu.addAction(text, partial(self._compare, tab, after))
        menu.addSeparator()
        menu.addAction("An earlier trace file…", partial(self._compare_with_file, after))

    def _compare_with_file(self, after: RecordingTab) -> None:
        if paths := self.ask_for_files("Choose the earlier trace", _READABLE):
            self.shell.open_trace(*paths)
            if before := self.shell.tab:
                before.opened.connect(partial(self._compare, before, after))

    def _compare(self, before: RecordingTab, after: RecordingTab) -> None:
        from gpuinspect_ui.dialogs.compare import DiffDialog

        if before.document.snapshot and after.document.snapshot:
            if (
                after in self.shell.tabs
            ):  # or the earlier run's findings would stand behind the news that they are fixed
                self.shell.select_tab(after)
            names = before.document.source.title, after.document.source.title
            recordings = before.document.snapshot.recording, after.document.snapshot.recording
            self.show_dialog(DiffDialog(*recordings, names, self.window, after.document.suppressions))

    def _forget_files(self) -> None:
        self.shell.preferences.set("recent", [])
        self.shell.start_page.show_recent([])
