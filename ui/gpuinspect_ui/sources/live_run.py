"""A program that runs under `gpuinspect record` in a child process, whose trace is read as it grows."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuinspect.errors import GpuInspectError, TraceError
from gpuinspect.trace.reader import TraceReader
from gpuinspect.trace.recording import Recording
from gpuinspect_ui.sources.source import Source
from gpuinspect_ui.sources.trace_file import last_words

_PATIENCE_SECONDS = 30.0  # for a collector that was asked to stop and writes nothing more
_TICK_NANOSECONDS = 250_000_000


class LiveRun(Source):
    def __init__(self, command: Sequence[str], folder: Path, options: Sequence[str] = ()) -> None:
        self.command, self._folder, self._options = list(command), folder, list(options)
        self.title, self.running = shlex.join(command), True
        self._resources = contextlib.ExitStack()
        self._collector: subprocess.Popen[bytes] | None = None
        self._reader: TraceReader | None = None
        self._stopping = False
        self._kill_at = float("inf")
        self._began_at = self._shown_at = 0

    def open(self) -> None:
        try:
            scratch = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="gpuinspect-")))
        except OSError as error:
            raise GpuInspectError(f"cannot make a temporary folder ({error.strerror}): set TMPDIR") from None
        self.path, self._log = scratch / "run.gputrace", scratch / "log"
        record = [sys.executable, "-P", "-m", "gpuinspect", "record", "--supervised", "-o", str(self.path)]
        try:
            with self._log.open("wb") as log:
                self._collector = subprocess.Popen(
                    [*record, *self._options, "--", *self.command],
                    cwd=self._folder,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise GpuInspectError(f"cannot run in {self._folder}: {error.strerror}") from None

    def poll(self) -> Recording | None:
        if not self.running or not self._collector:
            return None
        if self._stopping and self._collector.stdin and not self._collector.stdin.closed:
            self._collector.stdin.close()  # tells the collector to stop the program
            self._kill_at = time.monotonic() + _PATIENCE_SECONDS
        if time.monotonic() > self._kill_at:
            self._collector.kill()
        exited = self._collector.poll() is not None
        if not self._reader:
            with contextlib.suppress(TraceError):  # no manifest yet
                self._reader = self._resources.enter_context(TraceReader(self.path))
        if exited:
            self._kill_leftovers(self._collector.pid)
            self.running = False
        if not self._reader:
            if exited:
                reason = last_words(self._log).removeprefix("gpuinspect: ")
                raise GpuInspectError(reason or f"the collector ended with code {self._collector.returncode}")
            return None
        grew = self._reader.poll()
        if grew and self._stopping:
            self._kill_at = time.monotonic() + _PATIENCE_SECONDS
        now = time.monotonic_ns()
        if not (grew or exited or now - self._shown_at > _TICK_NANOSECONDS):
            return None
        recording, self._shown_at = self._reader.recording(live=self.running), now
        if recording.live:
            # A program that sleeps or hangs may add nothing to its trace, and yet its time passes.
            self._began_at = min(self._began_at or now, now - recording.duration)
            return replace(recording, now=now - self._began_at)
        return recording

    def stop(self) -> None:
        self._stopping = True

    def close(self) -> None:
        if self._collector:
            if self._collector.stdin:
                self._collector.stdin.close()
            if self.running:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._collector.wait(_PATIENCE_SECONDS)
                self._kill_leftovers(self._collector.pid)
                self._collector.wait()
        self.running = False
        self._resources.close()

    @staticmethod
    def _kill_leftovers(group: int) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
