"""A saved trace, or one that `gpuinspect record` is still writing."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from gpuinspect.analysis.analyzer import ANALYSIS_VERSION
from gpuinspect.errors import GpuInspectError
from gpuinspect.importers import is_foreign
from gpuinspect.trace.reader import TraceReader
from gpuinspect.trace.recording import Recording
from gpuinspect_ui.sources.source import Source

_QUIET_SECONDS = 3.0  # after which a file without an end counts as abandoned
_REFRESH = (
    "import sys, pathlib, gpuinspect.opening; gpuinspect.opening.refresh_trace(*map(pathlib.Path, sys.argv[1:]))"
)


class TraceFile(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.title = path, path.name
        self._resources = ExitStack()
        self._cancelled = False
        self._grew_at: float | None = None
        self._shown_as_live: bool | None = None

    def open(self) -> None:
        readable = self._refreshed_copy() if is_foreign(self.path) else self.path
        self._reader = self._resources.enter_context(TraceReader(readable))
        if self._reader.manifest.analysis_version < ANALYSIS_VERSION:
            self._reader = self._resources.enter_context(TraceReader(self._refreshed_copy()))
        self._reader.poll()

    def poll(self) -> Recording | None:
        grew = self._shown_as_live is not None and self._reader.poll()
        if grew:
            self._grew_at = time.monotonic()
        live = self._grew_at is not None and time.monotonic() - self._grew_at < _QUIET_SECONDS
        if not grew and live == self._shown_as_live:
            return None
        self._shown_as_live = live
        return self._reader.recording(live)

    def stop(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        self._resources.close()

    def _refreshed_copy(self) -> Path:
        """The analysis runs in a child, since in a thread it would starve the window of the interpreter."""
        folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="gpuinspect-")))
        copy, log = folder / "refreshed.gputrace", folder / "log"
        with log.open("wb") as errors:
            child = subprocess.Popen([sys.executable, "-P", "-c", _REFRESH, self.path, copy], stderr=errors)
        while child.poll() is None:
            if self._cancelled:
                child.kill()
            time.sleep(0.05)
        if child.returncode:
            reason = last_words(log).partition("Error: ")[2] or "the analysis was ended"
            if is_foreign(self.path):
                raise GpuInspectError(reason)
            raise GpuInspectError(f"cannot bring the findings of {self.path} up to date: {reason}")
        return copy


def last_words(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]
