"""Saved traces, other tools' files, or a trace that `gpuinspect record` is still writing."""

from __future__ import annotations

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from gpuinspect.trace.file.reader import TraceReader
from gpuinspect.trace.recording import Recording
from gpuinspect_ui.sources.child import call_in_child
from gpuinspect_ui.sources.source import Source, private_folder

_QUIET_SECONDS = 3.0  # after which a file without an end counts as abandoned


class TraceFile(Source):
    def __init__(self, path: Path, *more: Path) -> None:
        """Several files are merged."""
        self.path, self.originals = path, (path, *more)
        self.title = f"{path.name} and {len(more)} more" if more else path.name
        self.phase = f"Opening {self.title}"
        self._resources = ExitStack()
        self._cancelled = False
        self._grew_at: float | None = None
        self._shown_as_live: bool | None = None

    def open(self) -> None:
        # Here, so that the GUI thread does not wait for them.
        from gpuinspect.analysis import ANALYSIS_VERSION
        from gpuinspect.importers import is_foreign

        if len(self.originals) > 1:
            self.path = self._refreshed_copy(f"Merging {len(self.originals)} files")
        elif is_foreign(self.path):
            self.path = self._refreshed_copy(f"Importing {self.title}")
        self._reader = self._resources.enter_context(TraceReader(self.path, merging=False))
        if self._reader.manifest.analysis_version < ANALYSIS_VERSION:
            copy = self._refreshed_copy(f"Bringing the findings of {self.title} up to date")
            self._reader = self._resources.enter_context(TraceReader(copy, merging=False))
        self.phase = f"Reading {self.title}"
        self._reader.poll()

    def poll(self) -> Recording | None:
        from gpuinspect.capture.printed_failures import with_printed_failure  # as in `open`

        grew = self._shown_as_live is not None and self._reader.poll()
        if grew:
            self._grew_at = time.monotonic()
        live = self._grew_at is not None and time.monotonic() - self._grew_at < _QUIET_SECONDS
        if not grew and live == self._shown_as_live:
            return None
        self._shown_as_live = live
        return with_printed_failure(self._reader.recording(live))

    def stop(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        self._resources.close()

    def _refreshed_copy(self, phase: str) -> Path:
        from gpuinspect.opening import refresh_trace

        self.phase = phase
        copy = private_folder(self._resources) / "refreshed.gputrace"
        call_in_child(partial(refresh_trace, self.originals[0], copy, *self.originals[1:]), lambda: self._cancelled)
        return copy
