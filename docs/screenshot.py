"""Regenerates window.png from the pipeline sample: `python docs/screenshot.py`. Needs no GPU and no display."""

import sys
import tempfile
import time
from pathlib import Path

from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QApplication

from gpuinspect.samples import find_sample
from gpuinspect_ui.theme import theme
from gpuinspect_ui.window import MainWindow


def settle(seconds: float) -> None:
    """Sleeps in Python, since Qt's own waits keep the interpreter from the window's worker."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        QApplication.processEvents()
        time.sleep(0.005)


def main() -> None:
    application = QApplication(["gpuinspect", "-platform", "offscreen"])
    theme.follow_system(application, "dark")
    with tempfile.TemporaryDirectory() as folder:
        window = MainWindow(QSettings(f"{folder}/settings.ini", QSettings.Format.IniFormat))
        try:
            window.setGeometry(100, 100, 1600, 950)  # away from the pointer
            window.show()
            window.open_trace(find_sample("pipeline").trace)
            while not window.workspace:
                if window.banner.isVisible():
                    sys.exit(window.banner.message.text())
                settle(0.02)
            settle(1.0)
            window.grab().save(str(Path(__file__).with_name("window.png")))
        finally:
            window.shut_down()


if __name__ == "__main__":
    main()
