"""Starts the window."""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QSettings, QTimer
from PySide6.QtWidgets import QApplication

from gpuinspect.suppressions import Suppression
from gpuinspect_ui.sources.live_run import LiveRun
from gpuinspect_ui.theme import theme
from gpuinspect_ui.window import MainWindow


def main(
    *,
    trace: Path | None = None,
    command: list[str] | None = None,
    record_options: Sequence[str] = (),
    save_to: Path | None = None,
    replay: Path | None = None,
    suppressions: Sequence[Suppression] = (),
) -> int:
    """Returns when the window has closed, and nothing that it started is left."""
    application = QApplication(["gpuinspect"])
    application.setDesktopFileName("gpuinspect")
    theme.follow_system(application)
    window = MainWindow(QSettings("gpuinspect", "gpuinspect"), suppressions)
    sys.excepthook = lambda kind, error, _: window.banner.show_error(f"internal error: {kind.__name__}: {error}")
    # Every call into Qt gives up the interpreter, and by default waits 5 ms to get it back from a busy worker.
    sys.setswitchinterval(0.0005)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *_: QTimer.singleShot(0, application.exit))
    # Python runs signal handlers only while it runs Python.
    heartbeat = QTimer(interval=200)
    heartbeat.timeout.connect(lambda: None)
    heartbeat.start()

    if command:
        window.run(LiveRun(command, Path.cwd(), record_options), save_to)
    elif replay:
        window.replay(replay)
    elif trace:
        window.open_trace(trace)
    window.show()
    try:
        return application.exec()
    finally:
        window.shut_down()
        sys.excepthook = sys.__excepthook__
