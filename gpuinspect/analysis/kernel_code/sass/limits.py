"""How the analysis of a kernel gives up."""

from __future__ import annotations

import time


class Unanalysable(Exception):
    """The code is damaged, too large, or does something that cannot be followed."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def check(self) -> None:
        if self.seconds_left() <= 0:
            raise Unanalysable("out of time")
