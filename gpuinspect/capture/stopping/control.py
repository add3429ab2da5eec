"""How the window, or the prompt in a terminal, controls a run that can stop. For runs on this machine, on Linux.

    control = StopControl(private_folder)
    collector_command(trace, [*control.options, *request.launch_words])

The request's own options may hold `--break-on error|RULE`, any number of times, and `--stop-at POINT`, where POINT is
`str(stop_point_of(recording, finding))` from `points.py`. To end a stopped program, end the run as at any other time.
"""

from __future__ import annotations

import contextlib
import itertools
import socket
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from gpuinspect.capture.stopping.messages import (
    MOST_READ_BYTES,
    Answer,
    Attach,
    BreakOn,
    Debugger,
    Missed,
    Read,
    Resume,
    Resumed,
    Stop,
)
from gpuinspect.capture.stopping.sockets import listen_at
from gpuinspect.errors import GpuInspectError

_PATIENCE_SECONDS = 20.0


class StopControl:
    """Any thread may use it. A thread of its own keeps `stop` and `missed` up to date, so they can be polled."""

    def __init__(self, folder: Path) -> None:
        """Nobody else may have access to `folder`."""
        self.path = folder / "control"
        self.stop: Stop | None = None  # while the program is stopped; the trace has by then caught up with it
        self.missed = ""  # a sentence, once the run has ended without reaching its stop point
        self._listener = listen_at(self.path)
        self._connection: Connection | None = None
        self._changed = threading.Condition()
        self._conditions: BreakOn | None = None
        self._answers: dict[int, Answer] = {}
        self._requests = itertools.count()
        self._is_over = False
        self._socket: socket.socket | None = None
        threading.Thread(target=self._listen, name="stop control", daemon=True).start()

    @property
    def options(self) -> list[str]:
        """For `gpuinspect record`."""
        return ["--control", str(self.path)]

    def break_on(self, conditions: Sequence[str]) -> None:
        """Replaces `--break-on`, for findings from now on. Each is "error" or a rule's name; none switches it off."""
        with self._changed:
            self._conditions = BreakOn(tuple(conditions))
            self._send(self._conditions)

    def wait(self) -> Stop | None:
        """Blocks until the program is stopped. None once the run is over."""
        with self._changed:
            self._changed.wait_for(lambda: self.stop or self._is_over)
            return self.stop

    def resume(self) -> None:
        """Lets a stopped program continue, and ends pdb if that is attached."""
        with self._changed:
            if self.stop:
                self._send(Resume(self.stop.number))
                self.stop = None
                self._changed.notify_all()

    def read(self, address: int, size: int) -> bytes:
        """Device, pinned, mapped or managed memory of the stopped process. Blocks, and may raise GpuInspectError.

        It does not wait for queued GPU work, which runs on while the program is stopped.
        """
        if not 0 <= address <= address + size < 2**64:
            raise GpuInspectError("that is not a range of memory")
        parts = []
        for at in range(address, address + size, MOST_READ_BYTES):
            part = self._ask(Read(next(self._requests), at, min(MOST_READ_BYTES, address + size - at)))
            assert isinstance(part, bytes)
            parts.append(part)
        return b"".join(parts)

    def debugger_command(self, debugger: Debugger) -> list[str]:
        """Prepares the stopped process, and returns a command to run at once in a terminal, or with pipes.

        gdb takes the program over, so the stop ends when it has attached. pdb shows the stopped thread's frames, and
        the stop goes on when it is left; until then `read` is refused. May raise GpuInspectError.
        """
        command = self._ask(Attach(next(self._requests), debugger))
        assert isinstance(command, list)
        return command

    def close(self) -> None:
        """A stopped program continues, and stops no more."""
        with self._changed:
            self._is_over = True
            for opened in filter(None, (self._listener, self._socket)):
                with contextlib.suppress(OSError):
                    opened.shutdown(socket.SHUT_RDWR)

    def _send(self, message: object) -> None:
        if self._connection:
            with contextlib.suppress(OSError):  # `_listen` will find out
                self._connection.send(message)

    def _ask(self, request: Read | Attach) -> bytes | list[str] | None:
        with self._changed:
            if stop := self.stop:
                self._send(request)
                self._changed.wait_for(
                    lambda: request.request in self._answers or self.stop is not stop, _PATIENCE_SECONDS
                )
            if not (answer := self._answers.pop(request.request, None)):
                raise GpuInspectError("the program does not answer" if self.stop else "the program is not stopped")
        if answer.problem:
            raise GpuInspectError(answer.problem)
        return answer.value

    def _listen(self) -> None:
        with contextlib.suppress(OSError, EOFError), self._listener, self._listener.accept()[0] as accepted:
            with self._changed:
                self._socket, self._connection = accepted, Connection(accepted.dup().detach())
                if self._conditions is not None:
                    self._send(self._conditions)
            while not self._is_over:
                self._take(self._connection.recv())
        with self._changed:
            if self._connection:
                self._connection.close()
            self.stop, self._is_over = None, True
            self._changed.notify_all()

    def _take(self, message: Stop | Resumed | Missed | Answer) -> None:
        with self._changed:
            if isinstance(message, Answer):
                self._answers[message.request] = message
            elif isinstance(message, Missed):
                self.missed = message.text
            else:
                self.stop = message if isinstance(message, Stop) else None
            self._changed.notify_all()
