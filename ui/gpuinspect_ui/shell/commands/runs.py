"""Starting, pausing, stopping and repeating programs."""

from __future__ import annotations

from dataclasses import asdict, replace

from gpuinspect_ui.dialogs.launch.dialog import LaunchDialog
from gpuinspect_ui.dialogs.launch.form import LaunchForm
from gpuinspect_ui.shell.commands.base import Commands
from gpuinspect_ui.shell.commands.saving import Saving
from gpuinspect_ui.shell.protocol import Shell
from gpuinspect_ui.shell.tab import RecordingTab

_FROM_A_FILE = "This command was read from the trace file. Run it only if you recognise it."


class RunCommands(Commands):
    def __init__(self, shell: Shell, saving: Saving) -> None:
        super().__init__(shell)
        self._saving = saving

    def ask(self) -> None:
        self._open_dialog(LaunchForm.restored(self.shell.preferences.get("launch", {})))

    def again(self, deep: bool = False) -> None:
        if not (document := self.shell.document):
            return
        if document.live_run:
            request = document.live_run.request
            self.shell.run(request.deepened() if deep else request)
        elif document.snapshot:  # nothing that a file says is run unseen
            form = LaunchForm.of_trace(document.snapshot.recording.manifest)
            self._open_dialog(replace(form, deep=True, deep_first="") if deep else form, _FROM_A_FILE)

    def change(self) -> None:
        """The command of a run that did not start."""
        if (tab := self.shell.tab) and tab.document.live_run:
            self._open_dialog(LaunchForm.of_request(tab.document.live_run.request), instead_of=tab)

    def restart(self) -> None:
        if (tab := self.shell.tab) and (run := tab.document.live_run):
            self._saving.when_safe([tab], lambda: self.shell.run(run.request, instead_of=tab))

    def pause(self, paused: bool) -> None:
        if self.shell.document:
            self.shell.document.pause(paused)
            self.shell.show_state()

    def stop(self) -> None:
        if not (tab := self.shell.tab):
            return
        tab.document.stop() if tab.workspace else self.shell.close_tab(tab)
        self.shell.show_state()

    def _open_dialog(self, form: LaunchForm, warning: str = "", instead_of: RecordingTab | None = None) -> None:
        shell = self.shell
        dialog = LaunchDialog(self.window, form, shell.machine.obstacle if shell.machine else None, warning)

        def start() -> None:
            shell.preferences.set_private("launch", asdict(dialog.form()))
            shell.run(dialog.form().request(), instead_of=instead_of)

        dialog.accepted.connect(start)
        self.show_dialog(dialog)
