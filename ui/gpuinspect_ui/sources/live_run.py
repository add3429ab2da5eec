"""A program that runs under `gpuinspect record` in a child process, whose trace is read as it grows."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath

from gpuinspect.capture.launch.request import RunRequest, collector_command
from gpuinspect.capture.stopping.control import StopControl
from gpuinspect.capture.stopping.messages import Debugger, Stop
from gpuinspect.errors import GpuInspectError, TraceError
from gpuinspect.trace.file.reader import TraceReader
from gpuinspect.trace.recording import Recording
from gpuinspect_ui.model.stop_options import BREAK_ON, check_can_stop, with_values
from gpuinspect_ui.sources.child import last_words
from gpuinspect_ui.sources.debugger import DebuggerSession
from gpuinspect_ui.sources.source import Source, private_folder

_PATIENCE_SECONDS = 30.0  # for a collector that was asked to stop and writes nothing more
_SIGNAL_SECONDS = 1.0  # for SIGTERM to reach a program that gdb holds, which would run on if gdb left first
_TICK_NANOSECONDS = 250_000_000


def _without_folders(command: Sequence[str]) -> str:
    """A script's long path would push its name out of the tab."""
    program, *arguments = command
    names = [PurePath(word).name or word if os.path.isabs(word) else word for word in arguments]
    return shlex.join([os.path.basename(program), *names])


class LiveRun(Source):
    _child: subprocess.Popen[bytes]

    def __init__(self, request: RunRequest) -> None:
        self.request, self.running = request, True
        self.title = _without_folders(request.command) + " (deep)" * request.is_deep
        self.phase = f"Starting {self.title}"
        self.paused = False  # the GUI thread sets it, and `poll` passes it on
        self._resources = contextlib.ExitStack()
        self._reader: TraceReader | None = None
        self._stopping = self._told_paused = False
        self._asked_to_stop, self._heard_at = False, 0.0
        self._began_at = self._shown_at = 0
        self._debugger_ends_at = 0.0
        self._control: StopControl | None = None
        self.debugger: DebuggerSession | None = None  # the latest, until its console is closed

    @property
    def stopped_at(self) -> Stop | None:
        return self._control.stop if self._control and not self._stopping else None

    @property
    def missed(self) -> str:
        """Says so if the run has ended without reaching its stop point."""
        return self._control.missed if self._control and not self._stopping else ""

    def break_on(self, conditions: Sequence[str]) -> None:
        """This and the four methods after it are for the GUI thread."""
        self.request = with_values(self.request, BREAK_ON, conditions)
        if self._control:
            self._control.break_on(conditions)

    def proceed(self) -> None:
        self.forget_debugger()
        if self._control:
            self._control.resume()

    def attach(self, debugger: Debugger) -> None:
        if (control := self._control) and not (self.debugger and self.debugger.running):
            self.debugger = DebuggerSession(debugger, lambda: control.debugger_command(debugger), self.request.folder)

    def forget_debugger(self) -> None:
        debugger, self.debugger = self.debugger, None
        if debugger:
            debugger.leave()

    def reader_at(self, stop: Stop) -> Callable[[int, int], bytes]:
        """It takes an address and a size, and blocks. At a later stop the address may be another buffer's."""

        def read(address: int, size: int) -> bytes:
            if not self._control or self.stopped_at is not stop:
                raise GpuInspectError("the program is no longer stopped")
            return self._control.read(address, size)

        return read

    def open(self) -> None:
        self.request.check()
        check_can_stop(self.request)
        scratch = private_folder(self._resources)
        self.path, self._log = scratch / "run.gputrace", scratch / "log"
        self._start()

    def poll(self) -> Recording | None:
        if not self.running:
            return None
        self._pass_on_requests()
        exited = self._has_exited()
        self._open_reader()
        if not self._reader:
            if exited:
                raise GpuInspectError(self._why_no_trace(last_words(self._log.read_bytes())))
            return None
        grew = self._reader.poll()
        if grew:
            self._heard_at = time.monotonic()
        if exited:
            self._end_child()
            self.trouble = "" if self._reader.ending else self._why_cut_short(last_words(self._log.read_bytes()))
            self.running = False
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
        self._stopping, self.paused = True, False

    def close(self) -> None:
        self.forget_debugger()
        if self._reader:
            self._reader.close()
        self._resources.close()
        self.running = False

    def _start(self) -> None:
        variables = dict(entry.split("=", 1) for entry in self.request.environment)
        try:
            self._control = self._resources.enter_context(contextlib.closing(StopControl(self.path.parent)))
        except OSError as error:
            raise GpuInspectError(f"cannot make a socket in {self.path.parent}: {error.strerror}") from None
        command = collector_command(self.path, [*self._control.options, *self.request.launch_words])
        try:
            self._spawn(command, variables, subprocess.DEVNULL, self.request.folder or None)
        except OSError as error:
            raise GpuInspectError(f"cannot run in {self.request.folder or os.curdir}: {error.strerror}") from None

    def _spawn(self, command: list[str], variables: dict[str, str], output: int, folder: str | None = None) -> None:
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **variables},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=log,
                start_new_session=True,
            )
        self._resources.callback(self._end_child)

    def _open_reader(self) -> None:
        """A remote run moves on to another file now and then."""
        before = self._reader
        if not before or (before.path != self.path and not before.ending):
            with contextlib.suppress(TraceError):  # no manifest yet
                self._reader = TraceReader(self.path, merging=False)
                if before:
                    before.close()

    def _pass_on_requests(self) -> None:
        if self._stopping and not self._asked_to_stop:
            self._asked_to_stop, self._heard_at = True, time.monotonic()
            self._debugger_ends_at = self._heard_at + _SIGNAL_SECONDS
            self._ask_to_stop()
        elif self._stopping and self.debugger and time.monotonic() > self._debugger_ends_at:
            self.forget_debugger()
        elif self._stopping and time.monotonic() > self._heard_at + _PATIENCE_SECONDS:
            self._child.kill()
        elif self._reader and self.paused != self._told_paused:
            self._told_paused = self.paused
            self._send(b"pause\n" if self._told_paused else b"resume\n")

    def _send(self, data: bytes) -> None:
        assert self._child.stdin
        with contextlib.suppress(OSError, ValueError):  # it has ended, which `poll` will find
            self._child.stdin.write(data)
            self._child.stdin.flush()

    def _close_input(self) -> None:
        assert self._child.stdin
        with contextlib.suppress(OSError):
            self._child.stdin.close()

    def _ask_to_stop(self) -> None:
        self._close_input()

    def _has_exited(self) -> bool:
        return self._child.poll() is not None

    def _why_no_trace(self, words: str) -> str:
        return words or f"the collector ended with code {self._child.returncode}"

    def _why_cut_short(self, words: str) -> str:
        return f"the recording was cut short: {self._why_no_trace(words)}"

    def _end_child(self) -> None:
        if not self.running:  # done before, and by now its number may be another's
            return
        self._close_input()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_PATIENCE_SECONDS)
        self._kill_child()
        self._child.wait()

    def _kill_child(self) -> None:
        self._child.kill()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
