"""The bounded copy of the program's output that a trace keeps: its beginning and its end."""

from __future__ import annotations

import codecs
import threading
from collections import deque
from collections.abc import Callable

KEPT_AT_START, KEPT_AT_END = 4 << 20, 256 << 10
_PIECE_COST = 16  # so that single bytes do not add up to millions of rows

Piece = tuple[int, int, str]  # time, stream, text


class KeptOutput:
    """Any thread may use it."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._pieces: list[Piece] = []
        self._latest: deque[tuple[int, int, bytes]] = deque()  # not decoded, since most of it will be left out
        self._kept = self._latest_size = self._omitted = 0
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in (1, 2)}

    def add(self, stream: int, data: bytes) -> None:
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

    def skip(self, available: int) -> int:
        """Counts as left out the first bytes of so many that could not be kept anyway, and returns their number."""
        with self._lock:
            skipped = max(0, available - KEPT_AT_END) if self._kept >= KEPT_AT_START else 0
            self._omitted += skipped
            return skipped

    def take(self, last: bool = False) -> list[Piece]:
        with self._lock:
            pieces, self._pieces = self._pieces, []
            if last and self._omitted and self._latest:
                pieces.append((self._latest[0][0], 2, f"\n[{self._omitted:,} bytes are left out of the trace]\n"))
            if last:
                pieces += [(time, stream, self._decoders[stream].decode(data)) for time, stream, data in self._latest]
            return pieces
