"""What the program printed."""

from __future__ import annotations

from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QPlainTextEdit

from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.theme import code_font
from gpuinspect_ui.widgets import column


class OutputPane(Pane):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.text = QPlainTextEdit(readOnly=True, undoRedoEnabled=False)
        self.text.setPlaceholderText("The program has printed nothing.")
        self.text.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.text.setFont(code_font())
        self._shown = ""
        self.setLayout(column(self.text))

    def refresh(self) -> None:
        output, bar = self.snapshot.output, self.text.verticalScrollBar()
        if output == self._shown:
            return
        position, at_end = bar.value(), bar.value() == bar.maximum()
        if output.startswith(self._shown):
            cursor = QTextCursor(self.text.document())
            cursor.movePosition(QTextCursor.MoveOperation.End)
            cursor.insertText(output[len(self._shown) :])
        else:
            self.text.setPlainText(output)
        self._shown = output
        bar.setValue(bar.maximum() if at_end else position)
