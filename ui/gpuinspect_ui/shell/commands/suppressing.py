"""The window's own file of suppressions: the dialog that shows it, and applying it to every tab."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QPlainTextEdit, QWidget

from gpuinspect.errors import GpuInspectError
from gpuinspect.report.saving import save
from gpuinspect.suppressions import Suppression, parse_suppressions, read_text, suppression_for
from gpuinspect_ui.shell.commands.base import Commands
from gpuinspect_ui.shell.protocol import Shell
from gpuinspect_ui.style.theme import code_font
from gpuinspect_ui.style.widgets import column, label

if TYPE_CHECKING:
    from gpuinspect.trace.findings import Finding

_EXPLANATION = (
    "Findings that match an entry are counted but not listed, in every recording that the window shows. Delete an "
    "entry to see them again. On the command line, give this file with --suppress."
)


class SuppressionsDialog(QDialog):
    def __init__(self, parent: QWidget, file: Path, text: str) -> None:
        super().__init__(parent)
        self.setWindowTitle("Suppressions")
        self._file = file
        self.entries: list[Suppression] = []
        self.text, self.problem = QPlainTextEdit(text, tabChangesFocus=True), label(role="problem", wrap=True)
        self.text.setObjectName("field")
        self.text.setFont(code_font())
        self.text.setPlaceholderText("Nothing is suppressed. The Suppress button of a finding adds an entry here.")
        self.text.moveCursor(QTextCursor.MoveOperation.End)
        place = label(str(file), "heading", wrap=True)
        place.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.save = buttons.addButton("Save and apply", QDialogButtonBox.ButtonRole.AcceptRole)
        self.save.setDefault(True)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.problem.hide()
        parts = place, label(_EXPLANATION, "muted", wrap=True), self.text, self.problem, buttons
        self.setLayout(column(*parts, margins=(16, 14), spacing=8))
        self.resize(680, 420)

    def accept(self) -> None:
        try:
            self.entries = parse_suppressions(self.text.toPlainText(), Path(self._file.name))
            self._file.parent.mkdir(parents=True, exist_ok=True)
            save(self._file, self.text.toPlainText().encode(errors="replace"))
        except (GpuInspectError, OSError) as error:
            self.problem.setText(f"cannot write it: {error.strerror}" if isinstance(error, OSError) else str(error))
            self.problem.show()
        else:
            super().accept()


class Suppressing(Commands):
    def __init__(self, shell: Shell, given: Sequence[Suppression]) -> None:
        """`given` come from the command line and the project."""
        super().__init__(shell)
        self.file = shell.preferences.folder / "suppressions.toml"
        self._given = self.in_force = tuple(given)
        try:
            self._apply(parse_suppressions(self._read(), self.file))
        except GpuInspectError as error:
            shell.banner.show_error(f"{error}. None of its entries is applied; File → Suppressions edits it")

    def suppress(self, finding: Finding) -> None:
        if (document := self.shell.document) and document.snapshot:
            self.edit(suppression_for(document.snapshot.recording, finding).as_toml())

    def edit(self, addition: str = "") -> None:
        try:
            text = self._read()
        except GpuInspectError as error:
            self.shell.banner.show_error(str(error))
            return
        if addition:
            text = f"{text.rstrip()}\n\n{addition}".lstrip()
        dialog = SuppressionsDialog(self.window, self.file, text)
        if addition:  # between the quotes of its reason
            for _ in '"\n':
                dialog.text.moveCursor(QTextCursor.MoveOperation.Left)
        dialog.accepted.connect(lambda: self._apply(dialog.entries))
        self.show_dialog(dialog)

    def _read(self) -> str:
        return read_text(self.file) if os.path.exists(self.file) else ""

    def _apply(self, entries: list[Suppression]) -> None:
        self.in_force = (*self._given, *entries)
        for tab in self.shell.tabs:
            tab.document.suppress(self.in_force)
