"""Regenerates window.png from the pipeline sample: `python docs/screenshot.py`. Needs no GPU and no display."""

import sys
import tempfile
from pathlib import Path

from PySide6.QtCore import QSettings
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from gpuinspect.samples import find_sample
from gpuinspect_ui.theme import DARK, theme
from gpuinspect_ui.window import MainWindow


def main() -> None:
    application = QApplication(["gpuinspect", "-platform", "offscreen"])
    theme.follow_system(application)
    theme.apply(application, DARK)
    with tempfile.TemporaryDirectory() as folder:
        window = MainWindow(QSettings(f"{folder}/settings.ini", QSettings.Format.IniFormat))
        try:
            window.setGeometry(100, 100, 1600, 950)  # away from the pointer
            window.show()
            window.open_trace(find_sample("pipeline").trace)
            while not window.workspace:
                if window.banner.isVisible():
                    sys.exit(window.banner.message.text())
                QTest.qWait(20)
            QTest.qWait(200)
            window.grab().save(str(Path(__file__).with_name("window.png")))
        finally:
            window.shut_down()


if __name__ == "__main__":
    main()
