"""Passes the program's output on, unchanged and at once, and keeps a bounded copy for the trace."""

from __future__ import annotations

import codecs
import contextlib
import errno
import fcntl
import os
import pty
import select
import termios
import threading
from collections import deque
from collections.abc import Callable

KEPT_AT_START, KEPT_AT_END = 4 << 20, 256 << 10
_LAST_WORDS_SECONDS = 0.2
_PIPE_BYTES = 1 << 20  # a roomy pipe lets the program print on while the analysis holds the interpreter
_PIECE_COST = 16  # so that single bytes do not add up to millions of rows

Piece = tuple[int, int, str]  # time, stream, text


def _open_channel(terminal: bool, like: int) -> tuple[int, int]:
    """A terminal where the program would have had one: that decides how it buffers and whether it uses colour."""
    with contextlib.suppress(OSError):
        if terminal:
            ours, theirs = pty.openpty()
            modes = termios.tcgetattr(theirs)
            modes[1] &= ~termios.OPOST  # the real terminal does that
            termios.tcsetattr(theirs, termios.TCSANOW, modes)
            termios.tcsetwinsize(theirs, termios.tcgetwinsize(like) if os.isatty(like) else (40, 120))
            return ours, theirs
    ours, theirs = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return ours, theirs


def _same_file(first: int, second: int) -> bool:
    try:
        return os.path.sameopenfile(first, second)
    except OSError:
        return False


class ProgramOutput:
    """`forward`: the output also goes to our own. Without it, the program gets a terminal, so that lines come live."""

    def __init__(self, forward: bool, clock: Callable[[], int]) -> None:
        self._forward = forward
        self._clock = clock
        self._lock = threading.Lock()
        self._pieces: list[Piece] = []
        self._latest: deque[tuple[int, int, bytes]] = deque()  # not decoded, since most of it will be left out
        self._kept = self._latest_size = self._omitted = 0
        self._finishing = threading.Event()
        # One channel where both go to one place, which keeps their order.
        streams = (1,) if not forward or _same_file(1, 2) else (1, 2)
        self._channels = {stream: _open_channel(not forward or os.isatty(stream), stream) for stream in streams}
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in streams}
        self._pumps = [threading.Thread(target=self._pump, args=(stream,), daemon=True) for stream in streams]
        self.stdout, self.stderr = self._channels[1][1], self._channels[streams[-1]][1]

    def start(self) -> None:
        """Once the program has its ends of the channels, or has failed to start."""
        for _, theirs in self._channels.values():
            os.close(theirs)
        for pump in self._pumps:
            pump.start()

    def take(self) -> list[Piece]:
        with self._lock:
            pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self) -> list[Piece]:
        self._finishing.set()
        for pump in self._pumps:
            pump.join()
        if self._omitted:
            self._pieces.append((self._latest[0][0], 2, f"\n[{self._omitted:,} bytes are left out of the trace]\n"))
        return self.take() + [
            (time, stream, self._decoders[stream].decode(data)) for time, stream, data in self._latest
        ]

    def _pump(self, stream: int) -> None:
        channel = self._channels[stream][0]
        # A background process that the program left behind may hold the channel open, and even keep writing.
        reads_left = 64
        try:
            while reads_left:
                finishing = self._finishing.is_set()
                if not select.select([channel], [], [], _LAST_WORDS_SECONDS)[0]:
                    if finishing:
                        break
                    continue
                if not (data := os.read(channel, _PIPE_BYTES)):
                    break
                reads_left -= finishing
                self._keep(stream, data)
                if self._forward:
                    _write_all(stream, data)
        except OSError:
            pass  # a terminal's end of file; or our reader has gone, and closing passes that on to the program
        finally:
            os.close(channel)

    def _keep(self, stream: int, data: bytes) -> None:
        with self._lock:
            if self._kept < KEPT_AT_START:
                self._kept += len(data) + _PIECE_COST
                self._pieces.append((self._clock(), stream, self._decoders[stream].decode(data)))
                return
            self._latest.append((self._clock(), stream, data))
            self._latest_size += len(data)
            while (excess := self._latest_size - KEPT_AT_END) > 0:
                time, its_stream, oldest = self._latest.popleft()
                if excess < len(oldest):
                    self._latest.appendleft((time, its_stream, oldest[excess:]))
                self._latest_size -= min(excess, len(oldest))
                self._omitted += min(excess, len(oldest))


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except OSError as error:
            if error.errno != errno.EAGAIN:
                raise
            select.select([], [descriptor], [])
