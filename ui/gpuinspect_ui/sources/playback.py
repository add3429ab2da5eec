"""Plays a finished trace back at the speed at which it was recorded."""

from __future__ import annotations

import time
from pathlib import Path

from gpuinspect.trace.recording import Recording
from gpuinspect_ui.sources.trace_file import TraceFile

_LEAD_NANOSECONDS = 100_000_000


class Playback(TraceFile):
    is_replay = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.title, self.running = path.stem, True

    def open(self) -> None:
        from gpuinspect.trace.query.active_part import active_start

        super().open()
        self._whole = self._reader.recording()
        first = active_start(self._whole)
        self._origin = time.monotonic_ns() - max(0, first - _LEAD_NANOSECONDS)

    def poll(self) -> Recording | None:
        if not self.running:
            return None
        recording = self._whole if self._cancelled else self._whole.until(time.monotonic_ns() - self._origin)
        self.running = recording is not self._whole
        return recording
