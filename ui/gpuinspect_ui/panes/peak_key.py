"""The key that sets the time cursor to the peak of memory."""

from __future__ import annotations

from PySide6.QtGui import QKeySequence, QShortcut

from gpuinspect_ui.panes.pane import Pane


def add_peak_key(pane: Pane) -> None:
    """A shortcut works while its pane is on screen, so each pane with a time axis has one."""

    def go_to_peak() -> None:
        if (memory := pane.snapshot.memory).peak:
            pane.selection.ask(moment=memory.peak_time)
            pane.selection.time.bring_into_view(memory.peak_time)

    shortcut = QShortcut(QKeySequence("P"), pane)
    shortcut.activated.connect(go_to_peak)
    shortcut.activatedAmbiguously.connect(go_to_peak)
