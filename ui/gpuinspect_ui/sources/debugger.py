"""gdb or pdb, attached to a stopped program and talked to through pipes."""

from __future__ import annotations

import codecs
import contextlib
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable

from gpuinspect.errors import GpuInspectError

_KEPT_LETTERS = 200_000
_PATIENCE_SECONDS = 3.0  # for one that was asked to leave


class DebuggerSession:
    """No method blocks. The attributes can be polled."""

    def __init__(self, name: str, prepare: Callable[[], list[str]], folder: str = "") -> None:
        """`prepare` returns the debugger's command."""
        self.name, self._prepare, self._folder = name, prepare, folder
        self.text = ""  # the end of what it has printed, and of what was typed
        self.problem = ""  # why it did not start, or ended badly
        self.running = True
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._lock, self._is_leaving = threading.Lock(), False
        self._child: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._run, name="gpuinspect debugger", daemon=True)
        self._thread.start()

    def send(self, line: str) -> None:
        self._add(f"{line}\n")
        self._lines.put(line)

    def interrupt(self) -> None:
        """As Ctrl+C does in a terminal."""
        if self._child:
            self._child.send_signal(signal.SIGINT)

    def leave(self) -> None:
        """gdb detaches, which lets the program run on. After pdb it is still stopped."""
        if self.running and not self._is_leaving:
            self._is_leaving = True
            self._lines.put(None)
            killer = threading.Timer(_PATIENCE_SECONDS, self._kill)
            killer.daemon = True
            killer.start()

    def _kill(self) -> None:
        if self._child:
            self._child.kill()

    def _add(self, text: str) -> None:
        with self._lock:
            self.text = (self.text + text)[-_KEPT_LETTERS:]

    def _run(self) -> None:
        try:
            self._talk(self._prepare())
        except GpuInspectError as error:
            self.problem = str(error)
        except OSError as error:
            self.problem = f"cannot run {self.name}: {error.strerror or error}"
        finally:
            self.running = False
            self._lines.put(None)

    def _talk(self, command: list[str]) -> None:
        with subprocess.Popen(
            command,
            bufsize=0,
            cwd=self._folder or None,
            env={**os.environ, "TERM": "dumb", "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as child:
            assert child.stdout
            self._child, decoder = child, codecs.getincrementaldecoder("utf-8")("replace")
            threading.Thread(target=self._feed, args=(child,), name="gpuinspect debugger input", daemon=True).start()
            while data := child.stdout.read(1 << 16):
                self._add(decoder.decode(data))
        if child.returncode and not self._is_leaving:
            self.problem = f"{self.name} ended with code {child.returncode}"

    def _feed(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdin
        with contextlib.suppress(OSError, ValueError):  # it has ended, which `_talk` will find
            for line in iter(self._lines.get, None):
                child.stdin.write(f"{line}\n".encode(errors="replace"))
            child.stdin.close()
            if self.name == "gdb":  # it reads no input while the program runs, and on this signal it detaches
                child.terminate()
