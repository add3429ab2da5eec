"""Runs a command in a terminal of its own, and talks to it as a person would."""

from __future__ import annotations

import fcntl
import os
import pty
import select
import signal
import subprocess
import termios
import time
from collections.abc import Mapping, Sequence


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it


class Terminal:
    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self._ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env={**os.environ, "TERM": "dumb", **environment},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        os.close(theirs)
        self._unread = ""

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._ours)
        self.process.kill()
        self.process.wait()

    def until(self, text: str, seconds: float = 40) -> str:
        """What it printed before that text."""
        deadline = time.monotonic() + seconds
        while text not in self._unread:
            assert select.select([self._ours], [], [], max(0, deadline - time.monotonic()))[0], self._unread
            try:
                self._unread += os.read(self._ours, 1 << 16).decode(errors="replace").replace("\r", "")
            except OSError:
                raise AssertionError(f"it ended before {text!r}:\n{self._unread}") from None
        before, _, self._unread = self._unread.partition(text)
        print(before + text, end="")
        return before

    def type(self, keys: str) -> None:
        os.write(self._ours, keys.encode())

    def ask(self, line: str, prompt: str = "(gpuinspect) ") -> str:
        self.type(f"{line}\n")
        return self.until(prompt).removeprefix(f"{line}\n")
