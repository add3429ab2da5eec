"""The program that ssh runs to ask for a password, a passphrase or trust in a new host. It prints the answer."""

from __future__ import annotations

import os
import sys

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QDialog, QDialogButtonBox, QLineEdit

from gpuinspect_ui.preferences import Preferences, user_settings
from gpuinspect_ui.style.icons import application_icon
from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.style.widgets import column, label


class PromptDialog(QDialog):
    def __init__(self, question: str, kind: str = "") -> None:
        """`kind` is ssh's hint: "confirm" and "none" take no text."""
        super().__init__()
        self.setWindowTitle("ssh – gpuinspect")
        self.setWindowIcon(application_icon())
        self.setMinimumWidth(560)
        is_about_trust = "(yes/no" in question
        self.answer = QLineEdit("yes" * is_about_trust, echoMode=QLineEdit.EchoMode.Password)
        text, kinds = label(question.strip(), wrap=True), QDialogButtonBox.StandardButton
        text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.buttons = QDialogButtonBox(kinds.Yes | kinds.No if is_about_trust else kinds.Ok | kinds.Cancel)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        self.setLayout(column(text, self.answer, self.buttons, margins=(16, 14), spacing=10))
        self.answer.setHidden(is_about_trust or kind in ("confirm", "none"))
        if is_about_trust:  # a stray Return must not trust a host
            self.buttons.button(kinds.No).setDefault(True)
            self.buttons.button(kinds.No).setFocus()


def main() -> int:
    application = QApplication(["gpuinspect"])
    theme.follow_system(application, Preferences(user_settings()).get("theme", ""))
    dialog = PromptDialog(" ".join(sys.argv[1:]), os.environ.get("SSH_ASKPASS_PROMPT", ""))
    if not dialog.exec():
        return 1
    print(dialog.answer.text())
    return 0


if __name__ == "__main__":
    sys.exit(main())
