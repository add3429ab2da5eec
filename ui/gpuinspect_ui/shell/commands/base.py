from __future__ import annotations

import os
from pathlib import Path

from PySide6.QtCore import QObject, Qt
from PySide6.QtWidgets import QDialog, QFileDialog

from gpuinspect.wording import printable
from gpuinspect_ui.shell.protocol import Shell


def menu_text(text: str) -> str:
    """Text from outside, in which neither & nor a tab may mean anything."""
    shown = printable(text).replace("\t", " ")
    return (shown if len(shown) <= 80 else f"{shown[:30]}…{shown[-49:]}").replace("&", "&&")


class Commands(QObject):
    def __init__(self, shell: Shell) -> None:
        super().__init__(shell.window())
        self.shell, self.window = shell, shell.window()

    def show_dialog(self, dialog: QDialog) -> None:
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.open()

    def ask_for_files(self, title: str, kinds: str) -> list[Path]:
        names = QFileDialog.getOpenFileNames(self.window, title, self.shell.preferences.get("folder", ""), kinds)[0]
        if names:
            self.shell.preferences.set("folder", os.path.dirname(names[0]))
        return [Path(name) for name in names]

    def ask_for_target(self, title: str, kinds: dict[str, str], stem: str = "") -> Path | None:
        """`kinds` gives the suffix for each of the dialog's filters. The default name is that of the recording."""
        usual = next(iter(kinds.values()))
        proposal = Path(self.shell.preferences.get("folder", ""), (stem or self.recording_stem()) + usual)
        name, kind = QFileDialog.getSaveFileName(self.window, title, str(proposal), ";;".join(kinds))
        if not name:
            return None
        self.shell.preferences.set("folder", os.path.dirname(name))
        path, suffix = Path(name), kinds.get(kind, usual)
        is_proposed = path.name == proposal.name  # then only the chosen filter says which kind is meant
        fitting = path.with_suffix(suffix) if path.name and (is_proposed or not path.suffix) else path
        # The dialog has only asked about replacing the name as typed.
        return path if os.path.exists(fitting) or (os.path.exists(path) and not is_proposed) else fitting

    def recording_stem(self) -> str:
        document = self.shell.document
        if not document:
            return "gpuinspect"
        words = document.live_run.request.command if document.live_run else [document.source.title]
        return Path(next((word for word in words if word.endswith(".py")), words[0])).stem or "run"
