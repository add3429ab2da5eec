"""Ranges of addresses, as an array of begins and an array of ends."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuinspect.analysis.model import Buffer

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]
Ranges = tuple[Numbers, Numbers]

HIGHEST_ADDRESS = 1 << 61  # sums of two still fit
NOWHERE = -1


def ranges_of(buffers: Sequence[Buffer]) -> Ranges:
    begins, ends = np.array([[b.address for b in buffers], [b.end for b in buffers]], np.int64).clip(0, HIGHEST_ADDRESS)
    return begins, ends


def joined(*many: Ranges) -> Ranges:
    """The same addresses, as ranges that are apart and in order."""
    begins, ends = (np.sort(np.concatenate(sides)) for sides in zip(*many, strict=True))
    if not len(begins):
        return begins, ends
    apart = begins[1:] > ends[:-1]
    return begins[np.append(True, apart)], ends[np.append(apart, True)]


def place_in(ranges: Ranges, addresses: Numbers) -> Numbers:
    """The index of the range that holds each address, or NOWHERE. The ranges are in order and do not overlap."""
    place = np.searchsorted(ranges[0], addresses, "right") - 1
    return np.where(addresses < np.append(ranges[1], 0)[place], place, NOWHERE)
