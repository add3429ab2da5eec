"""Starts the window."""

from __future__ import annotations

import importlib
import signal
import sys
from collections.abc import Callable, Sequence

from PySide6.QtCore import QEvent, QTimer
from PySide6.QtWidgets import QApplication

from gpuinspect.suppressions import Suppression
from gpuinspect_ui.preferences import Preferences, user_settings
from gpuinspect_ui.shell.window import MainWindow
from gpuinspect_ui.style.theme import theme

_PRELOAD_MILLISECONDS = 300
_NEEDED_SOON = ("sources.document", "sources.playback", "model.snapshot", "timeline.chart", "shell.workspace")


def _preload(names: Sequence[str]) -> None:
    """A module at a time, between events. PySide makes its classes on first use, which is unsafe on two threads."""
    if names:
        importlib.import_module(f"gpuinspect_ui.{names[0]}")
        QTimer.singleShot(0, lambda: _preload(names[1:]))


def main(begin: Callable[[MainWindow], object], suppressions: Sequence[Suppression] = ()) -> int:
    """`begin` opens or runs something. Returns when the window has closed, and nothing that it started is left."""
    application = QApplication(["gpuinspect"])
    application.setDesktopFileName("gpuinspect")
    settings = user_settings()
    theme.follow_system(application, Preferences(settings).get("theme", ""))
    window = MainWindow(settings, suppressions)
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
    # While the user reads the start page, or a worker reads a trace.
    QTimer.singleShot(_PRELOAD_MILLISECONDS, lambda: _preload(_NEEDED_SOON))

    try:
        begin(window)
        window.show()
        return application.exec()
    finally:
        window.shut_down()
        settings.sync()
        # Now, while the application and the interpreter are both whole.
        window.deleteLater()
        application.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        sys.excepthook = sys.__excepthook__
