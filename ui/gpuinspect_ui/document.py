"""One open recording, and the worker thread that does everything slow for it."""

from __future__ import annotations

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QObject, Qt, Signal

from gpuinspect.errors import GpuInspectError
from gpuinspect.suppressions import Suppression
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.writer import replacing
from gpuinspect_ui.model.snapshot import Query, Snapshot, take_snapshot
from gpuinspect_ui.sources.live_run import LiveRun
from gpuinspect_ui.sources.source import Source

_POLL_SECONDS = 0.05


class Document(QObject):
    changed = Signal()  # `snapshot` or `running`
    failed = Signal(str)
    saved = Signal(Path)
    _prepared = Signal()

    def __init__(self, source: Source, suppressions: Sequence[Suppression] = ()) -> None:
        super().__init__()
        self.source = source
        self.snapshot: Snapshot | None = None
        self.running = source.running
        self.stopping = False
        self._pending_saves: list[Path] = []
        self._was_saved = False
        self._suppressions = suppressions
        self._query = Query()
        self._latest: tuple[Snapshot | None, bool] = (None, self.running)
        self._closing = False
        self._wake = threading.Event()
        self._worker = threading.Thread(target=self._work, name="gpuinspect document")
        self._prepared.connect(self._adopt, Qt.ConnectionType.QueuedConnection)

    @property
    def unsaved(self) -> bool:
        """Whether closing would lose a recording."""
        return isinstance(self.source, LiveRun) and not (self._was_saved or self._pending_saves)

    def start(self) -> None:
        self._worker.start()

    def ask(self, query: Query) -> None:
        self._query = query
        self._wake.set()

    def stop(self) -> None:
        self.stopping = True
        self.source.stop()
        self._wake.set()

    def save(self, path: Path) -> None:
        """As soon as the recording has ended."""
        self._pending_saves.append(path)
        self._wake.set()

    def close(self) -> None:
        """Returns at once. The worker stops the program, does a save that was asked for, and cleans up."""
        self._closing = True
        self.stop()

    def wait(self, seconds: float | None = None) -> bool:
        """True once the worker has ended."""
        self._worker.join(seconds)
        return not self._worker.is_alive()

    def _adopt(self) -> None:
        """Takes only the newest result, so a slow window skips snapshots instead of queueing them."""
        latest = self._latest
        if not self._closing and latest != (self.snapshot, self.running):
            self.snapshot, self.running = latest
            self.changed.emit()

    def _work(self) -> None:
        try:
            with contextlib.closing(self.source):
                self.source.open()
                self._follow()
        except GpuInspectError as error:
            self.failed.emit(str(error))
        except Exception as error:  # a trace may hold anything, and the window must outlive it
            self._report(error)
        self._publish(self._latest[0], running=False)

    def _follow(self) -> None:
        snapshot: Snapshot | None = None
        recording: Recording | None = None
        tried: object = None
        while True:
            began, closing, query = time.monotonic(), self._closing, self._query
            recording = self.source.poll() or recording
            if recording and not closing:
                if (recording, query) != tried:
                    tried, snapshot = (recording, query), self._next_snapshot(recording, query, snapshot)
                self._publish(snapshot, self.source.running)
            if not self.source.running:
                while self._pending_saves:
                    self._save(self._pending_saves[0])
                if closing:
                    return
            # Resting as long as we worked leaves the interpreter to the window half of the time.
            self._wake.wait(max(_POLL_SECONDS, time.monotonic() - began))
            self._wake.clear()

    def _next_snapshot(self, recording: Recording, query: Query, previous: Snapshot | None) -> Snapshot | None:
        try:
            return take_snapshot(recording, query, self._suppressions, previous)
        except Exception as error:  # the program runs on, and its recording can still be saved
            self._report(error)
            return previous

    def _report(self, error: Exception) -> None:
        self.failed.emit(f"cannot show {self.source.title}: {type(error).__name__}: {error}")

    def _publish(self, snapshot: Snapshot | None, running: bool) -> None:
        if (snapshot, running) != self._latest:
            self._latest = (snapshot, running)
            self._prepared.emit()

    def _save(self, path: Path) -> None:
        try:
            if path.exists() and not path.is_file():
                raise OSError(0, "it is not a regular file")
            with self.source.path.open("rb") as trace, replacing(path) as copy:
                shutil.copyfileobj(trace, copy)
        except OSError as error:
            self._pending_saves.pop(0)
            message = f"cannot save {path}: {error.strerror}"
            if self._closing:
                print(f"gpuinspect: {message}", file=sys.stderr)
            self.failed.emit(message)
        else:
            self._was_saved = True
            self._pending_saves.pop(0)
            self.saved.emit(path)
