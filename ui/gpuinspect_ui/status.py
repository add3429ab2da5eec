"""The strips around the panes: the state of the recording, the status bar, and the banner for errors."""

from __future__ import annotations

from collections import Counter

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QLabel, QProgressBar, QStatusBar, QToolButton

from gpuinspect.trace.recording import Recording
from gpuinspect.wording import counted, format_bytes, format_duration
from gpuinspect_ui.document import Document
from gpuinspect_ui.glyphs import glyph
from gpuinspect_ui.sources.replay import Replay
from gpuinspect_ui.theme import theme
from gpuinspect_ui.widgets import ElidedLabel, label, row


def describe_state(document: Document) -> tuple[str, str]:
    """A word for the badge, and a sentence for the status bar."""
    if not document.snapshot:
        return "", ""
    recording = document.snapshot.recording
    elapsed, is_replay = f"{recording.duration / 1e9:.1f} s", isinstance(document.source, Replay)
    if recording.live and is_replay:
        return "REPLAY", f"Replay of a recording, at {elapsed}"
    if recording.live:
        return ("STOPPING", "Stopping the program…") if document.stopping else ("LIVE", f"Live, {elapsed}")
    if not recording.ending:
        return "INCOMPLETE", f"The trace ends early, after {format_duration(recording.duration)}"
    ending = f"after {format_duration(recording.duration)}: {recording.ending.describe()}"
    if is_replay:
        return "REPLAY ENDED", f"Replay ended {ending}"
    return "ENDED" if recording.complete else "INCOMPLETE", f"Ended {ending}"


def _describe_gpus(recording: Recording) -> list[str]:
    names = Counter({device.uuid: device.name for device in recording.catalog.devices.values()}.values())
    facts = [", ".join(name if count == 1 else f"{count} × {name}" for name, count in names.items())]
    samples = recording.table("samples")
    latest = {row["uuid"]: row for row in samples.slice(max(0, samples.num_rows - 32)).to_pylist()}.values()
    # A brief run can end before its first sample, which then says nothing about it.
    if latest and (recording.live or samples["used"].to_numpy().any()):
        used, total = (format_bytes(sum(sample[key] for sample in latest)) for key in ("used", "total"))
        if not recording.live:  # by the last sample, the program has given everything back
            peaks = samples.group_by("uuid").aggregate([("used", "max")])
            used = f"up to {format_bytes(peaks['used_max'].to_numpy().sum())}"
        facts.append(f"NVML: {used} of {total} used")
    return facts


class StatusBar(QStatusBar):
    def __init__(self) -> None:
        super().__init__(sizeGripEnabled=False)
        self.state, self.facts = ElidedLabel(), ElidedLabel("muted")
        self._busy = QProgressBar(minimum=0, maximum=0, textVisible=False)
        self._busy.setFixedSize(90, 10)
        self._busy.hide()
        self.setContentsMargins(6, 0, 8, 0)
        self.addWidget(self.state, 1)
        self.addPermanentWidget(self._busy)
        self.addPermanentWidget(self.facts)

    def show_state(self, document: Document | None, loading: Document | None) -> None:
        state = describe_state(document)[1] if document else ""
        if loading:
            state = f"{'Starting' if loading.running else 'Opening'} {loading.source.title}…"
        self.state.show_text(state)
        self._busy.setVisible(bool(loading or (document and document.running and document.stopping)))
        facts = []
        if document and document.snapshot:
            recording = document.snapshot.recording
            facts = [*_describe_gpus(recording), counted(recording.table("events").num_rows, "event")]
        self.facts.show_text("   ·   ".join(filter(None, facts)))


class Badge(QLabel):
    def show_state(self, document: Document | None) -> None:
        word, colours = describe_state(document)[0] if document else "", theme.colours
        tones = {"LIVE": colours.ok, "ENDED": colours.muted, "REPLAY": colours.accent, "REPLAY ENDED": colours.accent}
        colour = tones.get(word, colours.warning)
        style = f"color: {colour}; background: {colours.tint(colour)}; border: 1px solid {colour};"
        style = f"{style} border-radius: 4px; padding: 1px 6px; margin: 2px 4px; font-weight: bold;" if word else ""
        self.setText(word)
        if style != self.styleSheet():
            self.setStyleSheet(style)


class Banner(QFrame):
    """One error message, which stays until it is dismissed or something else is opened."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("banner")
        self._symbol, self.message, self.dismiss = QLabel(), label(wrap=True), QToolButton()
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.dismiss.setText("Dismiss")
        self.dismiss.clicked.connect(self.hide)
        layout = row(self._symbol, self.message, self.dismiss, margins=(10, 5), spacing=8)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self.hide()

    def show_error(self, message: str) -> None:
        self._symbol.setPixmap(glyph("error"))
        self.message.setText(message[:1000])
        self.show()
