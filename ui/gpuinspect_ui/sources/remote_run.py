"""A program that runs on another host. Its trace arrives through ssh, and is then read like a local one."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
import threading
import time
from typing import IO

from gpuinspect.capture.launch.request import RunRequest
from gpuinspect.capture.remote import client
from gpuinspect.capture.remote.client import Frame
from gpuinspect.errors import GpuInspectError
from gpuinspect_ui.sources.live_run import LiveRun

_LAST_BYTES_SECONDS = 2.0


class RemoteRun(LiveRun):
    def __init__(self, request: RunRequest) -> None:
        super().__init__(request)
        self.title, self.phase = f"{request.host}: {self.title}", f"Connecting to {request.host}"
        self._kept_at: str | None = None  # on the other host
        self._local_failure = ""
        self._has_all = False

    def _start(self) -> None:
        try:
            self._spawn(client.ssh_command(self.request.host), self._prompt_variables(), subprocess.PIPE)
        except OSError as error:
            raise GpuInspectError(f"cannot run ssh ({error.strerror}): install an OpenSSH client") from None
        self._receiver = threading.Thread(target=self._receive, name="gpuinspect receiver", daemon=True)
        self._receiver.start()

    def _prompt_variables(self) -> dict[str, str]:
        """ssh gets no terminal, so its questions go to the user's own prompt program, or else to ours."""
        if os.environ.get("SSH_ASKPASS") or sys.platform == "win32":
            return {}
        script = self.path.with_name("askpass")
        script.write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m gpuinspect_ui.dialogs.ssh_prompt "$@"\n'
        )
        script.chmod(0o700)
        return {"SSH_ASKPASS": str(script), "SSH_ASKPASS_REQUIRE": os.environ.get("SSH_ASKPASS_REQUIRE", "force")}

    def _receive(self) -> None:
        assert self._child.stdout
        try:
            with self._child.stdout as stream:
                self._send(client.start_script(self.request))  # here, since a long one waits for the connection
                self._kept_at = client.read_greeting(stream)
                if self._kept_at:
                    self.phase = f"Starting {self.title}"
                    self._mirror(stream)
        except OSError as error:
            self._local_failure = f"the trace cannot be stored on this machine ({error.strerror})"
            self._child.terminate()

    def _mirror(self, stream: IO[bytes]) -> None:
        newest = self.path
        for number, (frame, data) in enumerate(client.read_frames(stream)):
            self._heard_at = time.monotonic()
            if frame == Frame.DATA:
                with newest.open("ab") as trace:
                    trace.write(data)
            elif frame == Frame.NEW_FILE:
                newest = newest.with_name(f"{number}.gputrace")
            elif frame == Frame.CAUGHT_UP:
                outdated, self.path = self.path, newest
                with contextlib.suppress(OSError):  # Windows keeps a file that is open
                    outdated.unlink()
            else:
                self._has_all = True
                self._send(client.RECEIVED)

    def _ask_to_stop(self) -> None:
        if self._kept_at:
            self._send(client.STOP)
        else:  # still connecting
            self._kill_child()

    def _has_exited(self) -> bool:
        if exited := super()._has_exited():
            self._receiver.join(_LAST_BYTES_SECONDS)
        return exited

    def _why_no_trace(self, words: str) -> str:
        return self._local_failure or client.explain_failure(self.request, self._child.returncode, words)

    def _why_cut_short(self, words: str) -> str:
        if self._has_all:
            return f"the recording was cut short {self._why_no_trace(words)}"
        host = self.request.host
        fetch = shlex.join(["scp", f"{host}:{self._kept_at}", "."])
        return (
            f"{self._local_failure or f'the connection to {host} dropped'}. What arrived is shown here. The program is "
            f"stopped once that host notices, and the whole trace stays there: `{fetch}` fetches it"
        )
