"""Pairs queued work with the times that the GPU reported for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _keys(rows: Mapping[str, NDArray[Any]]) -> NDArray[np.int64]:
    """Nearly in order as they come, which makes sorting them quick."""
    keys: NDArray[np.int64] = rows["process"].astype(np.int64)
    for column, bits in (("correlation", 32), ("op", 8)):
        keys <<= bits
        keys |= rows[column]
    return keys


def _sorted(rows: Mapping[str, NDArray[Any]]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """The rows in order of their keys, and the keys in that order."""
    keys = _keys(rows)
    order = np.argsort(keys, kind="stable")
    return order, keys[order]


def _calls(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The distinct keys, and where each begins and the last ends."""
    bounds = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    return keys[bounds[:-1]], bounds


def match_gpu_times(
    work: Mapping[str, NDArray[Any]], times: Mapping[str, NDArray[Any]]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Start and end for each row of `work`, or -1.

    A graph launch or a batch is one call with many pieces of work. They are paired in order; if the driver split or
    merged them, each piece gets the span of the whole.
    """
    start, end = np.full((2, len(work["op"])), -1, np.int64)
    if not len(times["op"]) or not len(start):
        return start, end
    (time_order, timed_calls), (work_order, calls) = _sorted(times), _sorted(work)
    if all((keys[1:] != keys[:-1]).all() for keys in (timed_calls, calls)):  # no call has several pieces
        call = np.searchsorted(timed_calls[:-1], calls)
        found = timed_calls[call] == calls
        del calls, timed_calls
        places, rows = work_order[found], time_order[call[found]]
        start[places], end[places] = times["start"][rows], times["end"][rows]
        return start, end

    timed_calls, time_bounds = _calls(timed_calls)
    time_counts = np.diff(time_bounds)
    pieces = np.flatnonzero(np.repeat(time_counts > 1, time_counts))
    rows = time_order[pieces]
    time_order[pieces] = rows[np.lexsort((times["start"][rows], np.searchsorted(time_bounds, pieces, "right")))]

    calls, work_bounds = _calls(calls)
    work_counts = np.diff(work_bounds)
    call = np.searchsorted(timed_calls, calls).clip(max=len(timed_calls) - 1)
    found = timed_calls[call] == calls
    paired = found & (work_counts == time_counts[call])
    del calls, timed_calls  # with millions of rows, every array counts

    places = np.flatnonzero(np.repeat(paired, work_counts))
    rows = time_order[places + np.repeat((time_bounds[call] - work_bounds[:-1])[paired], work_counts[paired])]
    start[work_order[places]], end[work_order[places]] = times["start"][rows], times["end"][rows]
    if (whole := found & ~paired).any():
        rows, counts = work_order[np.repeat(whole, work_counts)], work_counts[whole]
        start[rows] = np.repeat(times["start"][time_order[time_bounds[call[whole]]]], counts)
        end[rows] = np.repeat(np.maximum.reduceat(times["end"][time_order], time_bounds[:-1])[call[whole]], counts)
    return start, end
