"""What a user does to stop at an early read. The GPU's tests and the stand-in driver's take the same steps."""

import os
import re
import time
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from gpuinspect.capture.launch.request import RunRequest
from gpuinspect_ui.dialogs.contents.viewer import BufferViewer

RULE = "unsynchronized-host-read"


def screenshot(widget, name):
    if folder := os.environ.get("GPUINSPECT_SCREENSHOTS"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        widget.grab().save(str(Path(folder, f"{name}.png")))


def cell(viewer, row=0, column=0):
    model = viewer.values.model()
    return model.data(model.index(row, column)) if viewer.values.isVisible() and model.rowCount() else None


class StopSteps:
    def __init__(self, window, qtbot, name, patience):
        """`name` begins those of the screenshots, and `patience` is in seconds."""
        self.window, self._qtbot, self._name, self._patience = window, qtbot, name, patience

    def wait(self, condition, what):
        """Sleeps in Python, which leaves the interpreter to the window's threads. A failure says all that is shown."""
        end = time.monotonic() + self._patience
        while not condition():
            if time.monotonic() > end or self.window.banner.isVisible() or self.window.stop_bar.missed.isVisible():
                screenshot(self.window, f"{self._name}_failed")
                raise AssertionError(f"waited in vain for {what}\n{self._all_text()}")
            QApplication.processEvents()
            time.sleep(0.005)
        QApplication.processEvents()

    def click(self, widget, *position):
        self.wait(lambda: widget.isVisible() and widget.isEnabled(), "a button that can be clicked")
        self._qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier, *position)

    def record(self, *command):
        self.window.run(RunRequest(tuple(map(str, command))))
        self.wait_for_end()

    def wait_for_end(self):
        self.wait(lambda: self.window.workspace and not self.window.document.running, "the end of the run")

    def run_again_and_stop_here(self):
        findings, details = self.window.workspace.findings.list, self.window.workspace.details
        reads = findings.findItems(RULE, Qt.MatchFlag.MatchStartsWith)
        assert reads, self._all_text()
        self.click(findings.viewport(), findings.visualItemRect(reads[0]).center())
        self.click(details.stop_here)

    def wait_for_stop(self, mark=""):
        """On a line that has this text."""
        window = self.window
        self.wait(window.stop_bar.resume.isVisible, "the stop")
        self.wait(lambda: "Stopped here" in window.workspace.details.sheet.toPlainText(), "the threads")
        screenshot(window, f"{self._name}_stopped")
        line = re.search(r"^▶\n\d+\n(.*)", window.workspace.source.sheet.toPlainText(), re.MULTILINE)
        assert line and mark in line[1], self._all_text()
        assert window.workspace.source.place.text() in window.stop_bar.headline.text(), self._all_text()

    def look_inside(self, type_name):
        self.click(self.window.stop_bar.look)
        self.wait(lambda: self.window.findChild(BufferViewer), "the viewer")
        viewer = self.window.findChildren(BufferViewer)[-1]
        for key in (Qt.Key.Key_Home, *[Qt.Key.Key_Down] * viewer.type_choice.findText(type_name)):
            self._qtbot.keyClick(viewer.type_choice, key)
        assert viewer.type_choice.currentText() == type_name
        self.wait(lambda: cell(viewer) and "first" not in viewer.counts.text(), "the buffer's values")
        screenshot(viewer, f"{self._name}_buffer")
        return viewer

    def read_until(self, viewer, value):
        """Queued work runs on during a stop, so its result arrives."""

        def has_arrived():
            if cell(viewer) not in (None, value):
                self._qtbot.mouseClick(viewer.again, Qt.MouseButton.LeftButton)
            return cell(viewer) == value

        self.wait(has_arrived, f"the value {value}")

    def attach(self, debugger):
        bar, console = self.window.stop_bar, self.window.console
        action = self.window.menus.attach[debugger]
        assert bar.attach.isEnabled() and action.isEnabled(), self._all_text()
        bar.debuggers.popup(bar.attach.mapToGlobal(bar.attach.rect().bottomLeft()))  # a click would block here
        self.click(bar.debuggers, bar.debuggers.actionGeometry(action).center())
        self.wait(lambda: console.output.toPlainText().lower().endswith(f"({debugger}) "), f"the prompt of {debugger}")

    def ask_debugger(self, command, answer):
        console = self.window.console
        self._qtbot.keyClicks(console.line, command)
        self._qtbot.keyClick(console.line, Qt.Key.Key_Return)
        self.wait(lambda: answer in console.output.toPlainText().partition(f"{command}\n")[2], repr(answer))
        screenshot(self.window, f"{self._name}_debugger")

    def continue_to_the_end(self):
        """Returns what the program printed."""
        self.click(self.window.stop_bar.resume)
        self.wait_for_end()
        assert not self.window.stop_bar.isVisible(), self._all_text()
        return self.window.document.snapshot.recording.output

    def _all_text(self):
        window, bar, workspace = self.window, self.window.stop_bar, self.window.workspace
        labels = [window.banner.message, window.status.state, bar.headline, bar.reason, bar.missed]
        labels += [
            label for one in window.findChildren(BufferViewer) for label in (one.message, one.notice, one.counts)
        ]
        sheets = [window.console.output]
        sheets += [workspace.details.sheet, workspace.source.sheet, workspace.output.text] if workspace else []
        return "\n".join([label.text() for label in labels] + [sheet.toPlainText() for sheet in sheets])
