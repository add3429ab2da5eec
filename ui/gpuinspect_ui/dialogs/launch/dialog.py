"""Asks what to run, and shows the command that would do the same."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from dataclasses import asdict

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import (
    QApplication,
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QPushButton,
    QWidget,
)

from gpuinspect.capture.launch.bounds import FORMS
from gpuinspect.capture.launch.targets import is_function
from gpuinspect.cli.options import DEFAULT_MAX_EVENTS
from gpuinspect.errors import GpuInspectError
from gpuinspect.wording import printable, sentence
from gpuinspect_ui.dialogs.break_menu import list_conditions
from gpuinspect_ui.dialogs.launch.form import LaunchForm
from gpuinspect_ui.style.theme import code_font
from gpuinspect_ui.style.widgets import column, label, row


def _line(hint: str, name: str, width: int = 0) -> QLineEdit:
    field = QLineEdit(placeholderText=hint)
    field.setAccessibleName(name)
    if width:
        field.setFixedWidth(width * field.fontMetrics().averageCharWidth())
    return field


def _lines(hint: str, name: str, count: int) -> QPlainTextEdit:
    field = QPlainTextEdit(placeholderText=hint, tabChangesFocus=True)
    field.setAccessibleName(name)
    field.setObjectName("field")
    field.setFont(code_font())
    field.setFixedHeight(count * field.fontMetrics().lineSpacing() + 14)
    return field


def _button(text: str, act: Callable[[], object]) -> QPushButton:
    button = QPushButton(text, autoDefault=False)
    button.clicked.connect(act)
    return button


class LaunchDialog(QDialog):
    """Each field of `LaunchForm` has a widget of the same name."""

    def __init__(self, parent: QWidget, form: LaunchForm, obstacle: str | None = None, warning: str = "") -> None:
        """`obstacle` is why this machine cannot record."""
        super().__init__(parent)
        self.setWindowTitle("Run a program")
        self.setMinimumWidth(760)
        self._obstacle = obstacle
        self.program = _line("A program, a script, or one function as work.py:step", "Program")
        self.arguments = _line("Quoted as in a shell, but no shell runs them", "Arguments")
        self.folder = _line("", "Folder")
        self.environment = _lines("NAME=value, one a line, added to the usual variables", "Environment", 2)
        self.python = _line("For a script or a function; by default, python on the PATH", "Interpreter")
        self.threads = _line("1", "Threads", 8)
        self.host = _line("HOST or USER@HOST" if obstacle else "None: run on this machine", "ssh host")
        self.remote_gpuinspect = _line(
            "Found on its PATH, or a path such as .venv/bin/gpuinspect", "gpuinspect on that host"
        )
        self.host_guard = QCheckBox("Check host reads and writes of memory that the GPU is still using")
        self.native = QCheckBox("Add C and C++ frames to Python stacks")
        self.no_pools = QCheckBox("Turn off the caches of PyTorch, CuPy, JAX and TensorFlow")
        self.deep = QCheckBox("Check accesses inside kernels (slower)")
        self.deep_kernels = _line("All kernels, or those that match this regex", "Kernels to check")
        self.deep_first = _line("all", "Launches to check", 6)
        self.deep_first.setToolTip(
            "Check only each kernel's first launches, so that a loop then runs at nearly full speed"
        )
        self.breaks = QCheckBox("On a finding")
        self.breaks.setToolTip("Pause the program there, to view its buffers or attach a debugger")
        self.break_on = _line("Any error, or these rules", "Findings to stop at")
        self.rules, self.rule_menu = QPushButton("Rules", autoDefault=False), QMenu(self)
        self.rules.setMenu(self.rule_menu)
        self.rule_menu.aboutToShow.connect(self._list_rules)
        self.stop_at = _line("FILE:LINE", "Line to stop at")
        self.stop_at.setToolTip(
            "Pause the program before that line calls CUDA, or accesses memory that the GPU is using"
        )
        self.timeout = _line("never", "Timeout in seconds", 10)
        self.max_events = _line(str(DEFAULT_MAX_EVENTS), "Most events", 14)
        self.keep_from = _line("the start, or e.g. 90s or step:100", "Keep the timeline from")
        self.keep_until = _line("the end, or e.g. range:NAME", "Keep the timeline until")
        for bound in (self.keep_from, self.keep_until):
            bound.setToolTip(f"Give {FORMS}. The whole run is still checked")
        self.equivalent = _lines("", "Equivalent command", 3)
        self.equivalent.setReadOnly(True)
        self.browse_program = _button("Browse…", self._pick_program)
        self.browse_folder = _button("Browse…", self._pick_folder)
        self.copy = _button("Copy", lambda: QApplication.clipboard().setText(self.form().request().command_line))
        self.problem, self.warning = label(role="problem", wrap=True), label(warning, "notice", wrap=True)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.run = buttons.addButton("Run", QDialogButtonBox.ButtonRole.AcceptRole)
        self.run.setDefault(True)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        QShortcut(QKeySequence("Ctrl+Return"), self, self.run.click)
        self._lay_out(buttons)
        self.warning.setVisible(bool(warning))

        for name, value in asdict(form).items():
            field = getattr(self, name)
            if isinstance(field, QCheckBox):
                field.setChecked(value)
                field.toggled.connect(self._validate)
            else:
                field.setPlainText(value) if field is self.environment else field.setText(value)
                field.textChanged.connect(self._validate)
        self.stop_at.setCursorPosition(0)  # the file and line say more than the hash after them
        self._validate()
        self.program.setFocus()

    def form(self) -> LaunchForm:
        values: dict[str, object] = {"environment": self.environment.toPlainText()}
        for name in asdict(LaunchForm()).keys() - values.keys():
            field = getattr(self, name)
            values[name] = field.isChecked() if isinstance(field, QCheckBox) else field.text()
        return LaunchForm.restored(values)

    def accept(self) -> None:
        self._validate()  # the folder may have gone meanwhile
        if self.run.isEnabled():
            super().accept()

    def _lay_out(self, buttons: QDialogButtonBox) -> None:
        form = QFormLayout()
        form.setLabelAlignment(Qt.AlignmentFlag.AlignRight)
        form.setVerticalSpacing(6)
        limits = self.timeout, label("seconds      Keep the last"), self.max_events, label("events"), None
        first_row = row(label("Launches of each kernel and shape:  the first"), self.deep_first, None)
        first_row.setContentsMargins(self.fontMetrics().height() * 3 // 2, 0, 0, 0)
        sections = {
            "What": {
                "Program": row(self.program, self.browse_program),
                "Arguments": row(self.arguments),
                "Python": row(self.python, label("  Threads"), self.threads),
            },
            "Where": {
                "ssh host": row(self.host, label("  gpuinspect there"), self.remote_gpuinspect),
                "Folder": row(self.folder, self.browse_folder),
                "Environment": row(self.environment),
            },
            "How": {
                "Checks": column(
                    self.host_guard, row(self.deep, self.deep_kernels), first_row, self.native, self.no_pools, spacing=4
                ),
                "Break": row(self.breaks, self.break_on, self.rules),
                "Break at": row(self.stop_at),
                "Stop after": row(*limits),
                "Keep from": row(self.keep_from, label("  until"), self.keep_until),
            },
            "The same from a terminal": {"": row(self.equivalent, column(self.copy, None))},
        }
        for title, lines in sections.items():
            heading = label(title, "heading")
            heading.setContentsMargins(0, 6 * bool(form.rowCount()), 0, 0)
            form.addRow(heading)
            for name, line in lines.items():
                form.addRow(name, line)
        last = row(self.problem, buttons)
        last.setStretch(0, 1)
        self.problem.setMinimumHeight(2 * self.fontMetrics().lineSpacing())  # so that typing never moves the buttons
        self.setLayout(column(self.warning, form, None, last, margins=(16, 14), spacing=8))

    def _validate(self) -> None:
        form, command, problem = self.form(), "", ""
        is_remote = bool(form.host.strip())
        try:
            command = form.request().command_line
        except GpuInspectError as error:
            problem = printable(str(error))[:200] if form.program.strip() else ""
        if self._obstacle and not is_remote:
            problem = problem or f"name an ssh host, since this machine cannot record: {self._obstacle}"
        self.problem.setText(sentence(problem))
        self.equivalent.setPlainText(command)
        self.folder.setPlaceholderText("The home folder there" if is_remote else os.getcwd())
        for widget, usable in (
            (self.run, command and not problem),
            (self.copy, command),
            (self.python, form.takes_python),
            (self.threads, is_function(form.target)),
            (self.deep_kernels, form.deep),
            (self.deep_first, form.deep),
            (self.break_on, form.breaks),
            (self.remote_gpuinspect, is_remote),
            (self.browse_program, not is_remote),
            (self.browse_folder, not is_remote),
        ):
            widget.setEnabled(bool(usable))

    def _list_rules(self) -> None:
        def choose(conditions: list[str]) -> None:
            self.break_on.setText(", ".join(conditions))
            self.breaks.setChecked(bool(conditions))

        self.rule_menu.clear()
        list_conditions(self.rule_menu, self.form().conditions, choose)

    def _pick_program(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a program or script", self.folder.text())[0]:
            self.program.setText(shlex.quote(path))

    def _pick_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Choose the working folder", self.folder.text()):
            self.folder.setText(path)
