"""The console of the debugger that is attached to the program in front."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QTextCursor
from PySide6.QtWidgets import QLineEdit, QPlainTextEdit, QWidget

from gpuinspect_ui.style.theme import code_font
from gpuinspect_ui.style.widgets import ElidedLabel, button, column, label, row

if TYPE_CHECKING:
    from gpuinspect_ui.sources.debugger import DebuggerSession

_POLL_MILLISECONDS = 40
_HINTS = {
    "gdb": "A gdb command, such as bt, info locals, p NAME or continue",
    "pdb": "A pdb command or Python, such as p NAME, where, up or list",
}


class CommandLine(QLineEdit):
    """Up and Down go through the earlier commands, and Ctrl+C interrupts unless there is text to copy."""

    entered = Signal(str)
    interrupted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._history: list[str] = []
        self._position = 0
        self.returnPressed.connect(self._enter)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress:
            if step := {Qt.Key.Key_Up.value: -1, Qt.Key.Key_Down.value: 1}.get(event.key()):
                self._position = min(max(self._position + step, 0), len(self._history))
                self.setText([*self._history, ""][self._position])
                return True
            if event.matches(QKeySequence.StandardKey.Copy) and not self.hasSelectedText():
                self.interrupted.emit()
                return True
        return super().event(event)

    def _enter(self) -> None:
        line = self.text()
        self._history += [line] * bool(line.strip() and self._history[-1:] != [line])
        self._position = len(self._history)
        self.clear()
        self.entered.emit(line)


class Console(QWidget):
    ended = Signal()  # the debugger
    dismissed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._session: DebuggerSession | None = None
        self._shown = ""
        self.title, self.state, self.line = label(role="heading"), ElidedLabel("muted"), CommandLine()
        self.output = QPlainTextEdit(readOnly=True, undoRedoEnabled=False)
        for field, name in ((self.output, "Debugger's output"), (self.line, "Debugger's command")):
            field.setFont(code_font())
            field.setAccessibleName(name)
        self.output.setMinimumHeight(2 * self.fontMetrics().height())
        self.interrupt = button("Interrupt", "Break into the running program (Ctrl+C)", self._interrupt)
        self.leave = button("Close", "Leave the debugger, and close this console", lambda: self.dismissed.emit())
        header = row(self.title, self.state, None, self.interrupt, self.leave, margins=(8, 1))
        self.setLayout(column(header, self.output, row(self.line, margins=(4, 3))))
        self.line.entered.connect(self._send)
        self.line.interrupted.connect(self._interrupt)
        self._timer = QTimer(self, interval=_POLL_MILLISECONDS)
        self._timer.timeout.connect(self._refresh)
        self.hide()

    def show_session(self, session: DebuggerSession | None) -> None:
        if session is self._session:
            return
        self._session = session
        self.setVisible(bool(session))
        if session:
            self.title.setText(session.name)
            self.line.setEnabled(True)
            self.line.setFocus()
            self._timer.start()
            self._refresh()
        else:
            self._timer.stop()

    def _send(self, line: str) -> None:
        if self._session:
            self._session.send(line)
            self.output.verticalScrollBar().setValue(self.output.verticalScrollBar().maximum())

    def _interrupt(self) -> None:
        if self._session and self._session.name == "gdb":
            self._session.interrupt()

    def _refresh(self) -> None:
        if not (session := self._session):
            return
        running = session.running  # before the text, so that its last words are not missed
        self._show_text(session.text)
        self.output.setPlaceholderText(f"Attaching {session.name}…" if running else session.problem)
        self.line.setPlaceholderText(_HINTS[session.name] * running)
        self.line.setEnabled(running)
        self.state.show_text("" if running else session.problem or "has ended")
        self.interrupt.setVisible(running and session.name == "gdb")
        if not running:
            self._timer.stop()
            self.ended.emit()

    def _show_text(self, text: str) -> None:
        from gpuinspect_ui.model.output import readable_output

        if text == self._shown:
            return
        bar, self._shown = self.output.verticalScrollBar(), text
        position, at_end = bar.value(), bar.value() == bar.maximum()
        self.output.setPlainText(readable_output(text))
        if at_end:
            self.output.moveCursor(QTextCursor.MoveOperation.End)
        bar.setValue(bar.maximum() if at_end else position)
