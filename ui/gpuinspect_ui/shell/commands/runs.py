"""Starting, pausing, stopping and repeating programs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt

from gpuinspect.samples import SAMPLES
from gpuinspect_ui.dialogs.launch.dialog import LaunchDialog
from gpuinspect_ui.dialogs.launch.form import LaunchForm
from gpuinspect_ui.model.stop_options import BREAK_ON, NOT_OVER_SSH, STOP_AT, with_values
from gpuinspect_ui.shell.commands.base import Commands
from gpuinspect_ui.shell.commands.saving import Saving
from gpuinspect_ui.shell.protocol import Shell
from gpuinspect_ui.shell.tab import RecordingTab
from gpuinspect_ui.sources.tasks import Task

if TYPE_CHECKING:
    from gpuinspect.capture.launch.request import RunRequest
    from gpuinspect.trace.findings import Finding
    from gpuinspect_ui.model.live_buffers import KnownBuffer
    from gpuinspect_ui.sources.document import Document

_FROM_A_FILE = "This command was read from the trace file. Run it only if you recognise it."
_IMPORTED = (
    "this file comes from another tool, so its calls cannot be found again: record the program with gpuinspect first"
)


def _warning_about(document: Document) -> str:
    for sample in SAMPLES:
        if sample.trace in document.source.originals:
            build = ", build it with nvcc -g," * (sample.source.suffix == ".cu")
            return f"This sample was recorded on another machine. Copy {sample.source}{build} and choose its folder."
    return _FROM_A_FILE


class RunCommands(Commands):
    def __init__(self, shell: Shell, saving: Saving) -> None:
        super().__init__(shell)
        self._saving = saving
        self._due_runs: dict[Task, Callable[[], None]] = {}

    def ask(self) -> None:
        self._open_dialog(LaunchForm.restored(self.shell.preferences.get("launch", {})))

    def again(self, deep: bool = False) -> None:
        if not (document := self.shell.document):
            return
        if document.live_run:
            request = with_values(document.live_run.request, STOP_AT, [])
            self.shell.run(request.deepened() if deep else request)
        elif document.snapshot:  # nothing that a file says is run unseen
            form = LaunchForm.of_trace(document.snapshot.recording.manifest)
            self._open_dialog(replace(form, deep=True, deep_first="") if deep else form, _warning_about(document))

    def again_and_stop(self, finding: Finding | None = None) -> None:
        """In a new tab. By default, at the selected finding."""
        from gpuinspect.capture.stopping.points import stop_point_of
        from gpuinspect_ui.model.live_buffers import describe_buffer

        document, workspace = self.shell.document, self.shell.workspace
        if not (document and workspace and (snapshot := document.snapshot)):
            return
        recording, request = snapshot.recording, document.live_run.request if document.live_run else None
        if not (chosen := finding or snapshot.finding(workspace.selection.finding)):
            return
        if why_not := _IMPORTED if recording.manifest.source else NOT_OVER_SSH if request and request.host else "":
            self.shell.banner.show_error(why_not)
            return
        suspect, points = describe_buffer(snapshot, chosen.buffer), list[str]()

        def start() -> None:
            if not task.succeeded or task.cancelled:
                return
            if request:
                self._run(with_values(with_values(request, BREAK_ON, []), STOP_AT, points), suspect=suspect)
            else:
                form = replace(LaunchForm.of_trace(recording.manifest), stop_at=points[0])
                self._open_dialog(form, _warning_about(document), suspect=suspect)

        task = Task(
            "Finding the call to stop at",
            "",
            "cannot find the call to stop at",
            lambda _: points.append(str(stop_point_of(recording, chosen))),
        )
        task.finished.connect(self._start_due_runs, Qt.ConnectionType.QueuedConnection)
        self._due_runs[task] = start
        self.shell.start_task(task)

    def change(self) -> None:
        """The command of a run that did not start."""
        if (tab := self.shell.tab) and tab.document.live_run:
            self._open_dialog(LaunchForm.of_request(tab.document.live_run.request), instead_of=tab)

    def restart(self) -> None:
        if (tab := self.shell.tab) and (run := tab.document.live_run):
            self._saving.when_safe([tab], lambda: self._run(run.request, tab, tab.suspect))

    def pause(self, paused: bool) -> None:
        if self.shell.document:
            self.shell.document.pause(paused)
            self.shell.show_state()

    def stop(self) -> None:
        if not (tab := self.shell.tab):
            return
        tab.document.stop() if tab.workspace else self.shell.close_tab(tab)
        self.shell.show_state()

    def _start_due_runs(self) -> None:
        for task in [task for task in self._due_runs if task.done]:
            self._due_runs.pop(task)()

    def _run(
        self, request: RunRequest, instead_of: RecordingTab | None = None, suspect: KnownBuffer | None = None
    ) -> None:
        self.shell.run(request, instead_of=instead_of)
        if self.shell.tab:
            self.shell.tab.suspect = suspect

    def _open_dialog(
        self,
        form: LaunchForm,
        warning: str = "",
        instead_of: RecordingTab | None = None,
        suspect: KnownBuffer | None = None,
    ) -> None:
        shell = self.shell
        dialog = LaunchDialog(self.window, form, shell.machine.obstacle if shell.machine else None, warning)

        def start() -> None:
            shell.preferences.set_private("launch", asdict(replace(dialog.form(), stop_at="")))
            self._run(dialog.form().request(), instead_of, suspect)

        dialog.accepted.connect(start)
        self.show_dialog(dialog)
