"""Regenerates the pictures here from the samples: `python docs/screenshot.py`. Needs no GPU and no display."""

import sys
import tempfile
import time
from pathlib import Path

from PySide6.QtCore import QSettings
from PySide6.QtWidgets import QApplication

from gpuinspect.samples import find_sample
from gpuinspect_ui.shell.window import MainWindow
from gpuinspect_ui.style.theme import theme


def settle(seconds: float) -> None:
    """Sleeps in Python, since Qt's own waits keep the interpreter from the window's worker."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        QApplication.processEvents()
        time.sleep(0.005)


def take(picture: str, sample: str, look: str, size: tuple[int, int], zoomed: bool) -> None:
    theme.choose(look)
    with tempfile.TemporaryDirectory() as folder:
        window = MainWindow(QSettings(f"{folder}/settings.ini", QSettings.Format.IniFormat))
        try:
            window.setGeometry(100, 100, *size)  # away from the pointer
            window.show()
            window.open_trace(find_sample(sample).trace)
            while not (workspace := window.workspace):
                if window.banner.isVisible():
                    sys.exit(window.banner.message.text())
                settle(0.02)
            if zoomed:
                snapshot = workspace.timeline.snapshot
                workspace.selection.reveal(snapshot, snapshot.findings[0])
            settle(1.0)
            window.grab().save(str(Path(__file__).with_name(picture)))
        finally:
            window.shut_down()


def main() -> None:
    theme.follow_system(QApplication(["gpuinspect", "-platform", "offscreen"]), "dark")
    take("window.png", "pipeline", "dark", (1600, 950), zoomed=False)
    take("memory.png", "torch_out_of_memory", "dark", (1600, 950), zoomed=False)
    take("first-bug.png", "mapped_read_before_sync", "light", (1366, 768), zoomed=True)
    take("deep.png", "kernel_tail_overrun", "light", (1366, 768), zoomed=True)


if __name__ == "__main__":
    main()
