"""Collects reference cycles on the GUI thread alone.

Python collects on whichever thread happens to allocate. A worker would then destroy the models, fonts and plot items
of a closed tab while the window is painting, which Qt does not survive.
"""

from __future__ import annotations

import gc

from PySide6.QtCore import QObject, QTimer

_TICK_MILLISECONDS = 500
_TICKS_PER_FULL_COLLECTION = 120  # one takes long enough to drop a frame


class GarbageCollector(QObject):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._was_enabled, self._ticks_left = gc.isenabled(), _TICKS_PER_FULL_COLLECTION
        self._timer = QTimer(self, interval=_TICK_MILLISECONDS)
        self._timer.timeout.connect(self._collect)
        self._timer.start()
        gc.disable()

    def collect_all_soon(self) -> None:
        self._ticks_left = min(self._ticks_left, 2)

    def stop(self) -> None:
        """Once no worker is left."""
        self._timer.stop()
        if self._was_enabled:
            gc.enable()

    def _collect(self) -> None:
        self._ticks_left -= 1
        gc.collect(1 if self._ticks_left else 2)
        self._ticks_left = self._ticks_left or _TICKS_PER_FULL_COLLECTION
