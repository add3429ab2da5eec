"""pdb on the frames of a thread that the recorder has stopped. The recorder calls `serve` on that thread."""

from __future__ import annotations

import contextlib
import os
import pdb
import select
import socket
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_PATIENCE_SECONDS = 60.0


class _Console:
    """Its input ends when the user leaves, and when the collector has something to say or is gone."""

    def __init__(self, connection: socket.socket, collector: int) -> None:
        self._connection, self._collector, self._typed = connection, collector, b""

    def readline(self) -> str:
        while b"\n" not in self._typed:
            if not (_await(self._connection, self._collector) and (more := self._connection.recv(4096))):
                return ""
            self._typed += more
        line, _, self._typed = self._typed.partition(b"\n")
        return line.decode(errors="replace") + "\n"

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            self._connection.sendall(text.encode(errors="replace"), socket.MSG_NOSIGNAL)
        return len(text)

    def flush(self) -> None:
        pass


class _HeldPdb(pdb.Pdb):
    """It sets no trace function, since the thread is in the middle of a call or an access."""

    def _leave(self, _: str) -> bool:
        """Leave pdb. The program stays stopped."""
        return True

    def _refuse(self, _: str) -> None:
        """Not while gpuinspect holds the program."""
        self.error("not here: a held program cannot be stepped or given a shell; `continue` leaves pdb")


for _name in ("c", "cont", "continue", "q", "quit", "exit", "EOF"):
    setattr(_HeldPdb, f"do_{_name}", _HeldPdb._leave)
for _name in "s step n next r return unt until j jump b break tbreak run restart debug interact".split():  # noqa: SIM905
    setattr(_HeldPdb, f"do_{_name}", _HeldPdb._refuse)


def _await(wanted: socket.socket, collector: int, seconds: float | None = None) -> bool:
    watched = select.poll()
    for descriptor in (wanted.fileno(), collector):
        watched.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in watched.poll(seconds and seconds * 1000)] == [wanted.fileno()]


def _accept(folder: bytes, collector: int) -> socket.socket | None:
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, opened := os.open(folder, os.O_PATH))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path := f"/proc/self/fd/{opened}/pdb")
        stack.callback(os.unlink, path)
        listener.listen()
        return listener.accept()[0] if _await(listener, collector, _PATIENCE_SECONDS) else None


def _find_frame(innermost: FrameType, wanted: str) -> FrameType:
    frame: FrameType | None = innermost
    while frame and f"{frame.f_lineno} {frame.f_code.co_name}" != wanted:
        frame = frame.f_back
    return frame or innermost


def serve(folder: bytes, collector: int) -> None:
    if connection := _accept(folder, collector):
        with connection, contextlib.suppress(OSError):
            console: Any = _Console(connection, collector)
            frame = _find_frame(sys._getframe(1), console.readline().strip())
            debugger = _HeldPdb(stdin=console, stdout=console, nosigint=True, readrc=False)
            debugger.reset()
            debugger.interaction(frame, None)
