"""Spreads the slices of a lane over tracks, since Perfetto drops a slice that partly overlaps another on its track."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import groups

Numbers = NDArray[Any]


def side_by_side(lanes: Numbers, starts: Numbers, ends: Numbers) -> NDArray[np.int64]:
    """Each slice's track, from 0, such that no two overlap: a kernel inside another's time is not a part of it."""
    tracks = np.zeros(len(lanes), np.int64)
    for _, rows in groups(lanes):
        rows = rows[ends[rows] > starts[rows]]
        rows = rows[np.argsort(starts[rows], kind="stable")]
        overlaps = starts[rows[1:]] < np.maximum.accumulate(ends[rows])[:-1]
        involved = rows[np.append(overlaps, False) | np.append(False, overlaps)] if overlaps.any() else rows[:0]
        busy_until: list[int] = []
        for row, start, end in zip(involved.tolist(), starts[involved].tolist(), ends[involved].tolist(), strict=True):
            tracks[row] = track = next((at for at, until in enumerate(busy_until) if until <= start), len(busy_until))
            busy_until[track : track + 1] = [end]
    return tracks


def nested(lanes: Numbers, starts: Numbers, ends: Numbers, lowest: Numbers) -> NDArray[np.int64]:
    """Each slice's track, at least its `lowest`, such that two are apart or one holds the other."""
    tracks = np.zeros(len(lanes), np.int64)
    for _, rows in groups(lanes):
        rows = rows[np.lexsort((-ends[rows], starts[rows]))]
        open_ends: dict[int, list[int]] = {}
        for row, start, end, track in zip(
            *(c.tolist() for c in (rows, starts[rows], ends[rows], lowest[rows])), strict=True
        ):
            while True:
                holders = open_ends.setdefault(track, [])
                while holders and holders[-1] <= start:
                    holders.pop()
                if not holders or end <= holders[-1]:
                    break
                track += 1
            holders.append(end)
            tracks[row] = track
    return tracks


def cuts_through(starts: Numbers, ends: Numbers, other_starts: Numbers, other_ends: Numbers) -> NDArray[np.bool_]:
    """Whether each slice begins or ends in the middle of one of the others."""
    order = np.argsort(other_starts)
    begun, reach = other_starts[order], np.maximum.accumulate(np.append(0, other_ends[order]))
    inside = [reach[np.searchsorted(begun, times)] > times for times in (starts, ends)]
    return np.asarray((inside[0] | inside[1]) & (ends > starts))
