"""What the program printed."""

from __future__ import annotations

from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QPlainTextEdit

from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.model.table import why_lacking
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.style.theme import code_font
from gpuinspect_ui.style.widgets import column


class OutputPane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.text = QPlainTextEdit(readOnly=True, undoRedoEnabled=False)
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.WidgetWidth)
        self.text.setFont(code_font())
        self._shown = ""
        self.setLayout(column(self.text))

    def refresh(self) -> None:
        output, bar = self.snapshot.output, self.text.verticalScrollBar()
        silence = "No output was recorded. What a program prints straight to a terminal is not kept."
        if self.snapshot.query.moment is not None:
            silence = "No output was recorded before the time cursor."
        elif self.snapshot.recording.live:
            silence = "No output so far."
        self.text.setPlaceholderText(why_lacking(self.snapshot.recording, "output") or silence)
        if output == self._shown:
            return
        lines = output.rstrip("\n").count("\n") + 1
        self.setWindowTitle(f"Output ({lines:,})" if output else "Output")
        position, at_end = bar.value(), bar.value() == bar.maximum()
        if output.startswith(self._shown):
            cursor = QTextCursor(self.text.document())
            cursor.movePosition(QTextCursor.MoveOperation.End)
            cursor.insertText(output[len(self._shown) :])
        else:
            self.text.setPlainText(output)
        self._shown = output
        bar.setValue(bar.maximum() if at_end else position)
