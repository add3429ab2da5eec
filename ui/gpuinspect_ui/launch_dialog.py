"""Asks what to run, and remembers the answer."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from PySide6.QtCore import QSettings
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QPushButton,
    QWidget,
)

from gpuinspect_ui.sources.live_run import LiveRun
from gpuinspect_ui.widgets import column, label, row


class LaunchDialog(QDialog):
    def __init__(self, parent: QWidget, settings: QSettings) -> None:
        super().__init__(parent)
        self._settings = settings
        self.setWindowTitle("Run a program")
        self.setMinimumWidth(640)
        self.command = QLineEdit(str(settings.value("launch/command", "")))
        self.command.setPlaceholderText("./program --size 1024    or    python train.py")
        self.folder = QLineEdit(str(settings.value("launch/folder", os.getcwd())))
        self.host_guard = QCheckBox("Watch host reads and writes of memory that the GPU is still using")
        self.host_guard.setChecked(bool(settings.value("launch/host_guard", True, bool)))
        self.problem = label(role="problem", wrap=True)
        pick_program, pick_folder = (QPushButton("Browse…", autoDefault=False) for _ in range(2))
        pick_program.clicked.connect(self._pick_program)
        pick_folder.clicked.connect(self._pick_folder)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.run = buttons.addButton("Run", QDialogButtonBox.ButtonRole.AcceptRole)
        self.run.setDefault(True)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        form = QFormLayout()
        form.addRow("Command", row(self.command, pick_program))
        form.addRow("Folder", row(self.folder, pick_folder))
        form.addRow("", self.host_guard)
        self.setLayout(column(form, self.problem, buttons, margins=(16, 14), spacing=8))
        for field in (self.command, self.folder):
            field.textChanged.connect(self._validate)
        self._validate()

    def chosen_run(self) -> LiveRun:
        words = [os.path.expanduser(word) for word in shlex.split(self.command.text())]
        return LiveRun(words, self._folder(), [] if self.host_guard.isChecked() else ["--no-host-guard"])

    def accept(self) -> None:
        self._settings.setValue("launch/command", self.command.text())
        self._settings.setValue("launch/folder", self.folder.text())
        self._settings.setValue("launch/host_guard", self.host_guard.isChecked())
        super().accept()

    def _folder(self) -> Path:
        return Path(os.path.expanduser(self.folder.text().strip()))

    def _validate(self) -> None:
        words, problem = [], "" if os.path.isdir(self._folder()) else "That folder does not exist."
        try:
            words = shlex.split(self.command.text())
        except ValueError as error:
            problem = f"The command is not complete: {str(error).lower()}."
        self.problem.setText(problem)
        self.run.setEnabled(bool(words) and not problem)

    def _pick_program(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a program or script", str(self._folder()))[0]:
            self.command.setText(shlex.join(["python3", path] if path.endswith(".py") else [path]))

    def _pick_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Choose the working folder", str(self._folder())):
            self.folder.setText(path)
