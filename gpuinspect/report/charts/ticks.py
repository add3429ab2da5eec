"""Round distances between the ticks of an axis, for the reports and the window."""

from __future__ import annotations

import math


def time_step(least: float) -> int:
    """The next of 1, 2, 5, 10, 20… nanoseconds."""
    power: int = 10 ** math.floor(math.log10(max(least, 1)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def byte_step(least: float) -> int:
    """The next power of two."""
    return 1 << math.ceil(math.log2(max(least, 1)))
