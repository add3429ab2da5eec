"""The collector's line to whoever controls the run, and what it does for them while the program is stopped."""

from __future__ import annotations

import contextlib
import queue
import select
import socket
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from gpuinspect.capture.launch.helper import warn
from gpuinspect.capture.stopping.debuggers import gdb_command, pdb_command
from gpuinspect.capture.stopping.held_process import HeldProcess
from gpuinspect.capture.stopping.messages import Answer, Attach, BreakOn, Read, Resume, Resumed, Stop
from gpuinspect.capture.stopping.sockets import connect_to
from gpuinspect.errors import GpuInspectError

_POLL_SECONDS = 0.05


class Session:
    def __init__(
        self, path: Path, folder: Path, break_on: Callable[[Sequence[str]], None], on_end: Callable[[], None]
    ) -> None:
        """`folder` is the spools'. `on_end` is called when the other side has left."""
        try:
            self._socket = connect_to(path)
        except OSError as error:
            raise GpuInspectError(f"cannot reach {path}: {error.strerror}") from None
        self._connection = Connection(self._socket.dup().detach())
        self._folder, self._break_on, self._on_end = folder, break_on, on_end
        self._requests: queue.SimpleQueue[Resume | Read | Attach] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._is_in_pdb = False
        threading.Thread(target=self._listen, name="stop control", daemon=True).start()

    def send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._connection.send(message)

    def attend(self, held: HeldProcess, stop: Stop, is_over: threading.Event) -> None:
        """Returns when the program is to go on, or has: under gdb, or by dying."""
        self._is_in_pdb = False
        self.send(stop)
        with contextlib.suppress(OSError):
            while not is_over.is_set():
                self._check(held)
                try:
                    request = self._requests.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if not isinstance(request, Resume):
                    self._check(held, _POLL_SECONDS * 10 * self._is_in_pdb)  # it may have been left just now
                    self._answer(request, held, stop)
                elif request.stop == stop.number:
                    break
        self.send(Resumed())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _check(self, held: HeldProcess, seconds: float = 0) -> None:
        """A process speaks unasked only when pdb has ended."""
        if select.select([held.socket], [], [], seconds)[0]:
            try:
                held.reply()
            except GpuInspectError as error:
                warn(str(error))
            self._is_in_pdb = False
            held.hold_threads()

    def _answer(self, request: Read | Attach, held: HeldProcess, stop: Stop) -> None:
        value: bytes | list[str]
        try:
            if self._is_in_pdb:
                raise GpuInspectError("pdb is attached: leave it first")
            if isinstance(request, Read):
                value = held.read(request.address, request.size)
            elif request.debugger == "gdb":
                value = gdb_command(held, stop)
            else:
                value, self._is_in_pdb = pdb_command(held, stop, self._folder), True
        except GpuInspectError as error:
            self.send(Answer(request.request, None, str(error)))
        else:
            self.send(Answer(request.request, value))

    def _listen(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            while True:
                if isinstance(message := self._connection.recv(), BreakOn):
                    self._break_on(message.conditions)
                else:
                    self._requests.put(message)
        self._on_end()
