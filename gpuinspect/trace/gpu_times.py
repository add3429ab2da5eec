"""Pairs queued work with the times that the GPU reported for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _keys(rows: Mapping[str, NDArray[Any]]) -> NDArray[np.int64]:
    return np.asarray(rows["process"].astype(np.int64) << 40 | rows["op"].astype(np.int64) << 32 | rows["correlation"])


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
    time_order = np.lexsort((times["start"], _keys(times)))
    starts, ends = times["start"][time_order], times["end"][time_order]
    calls, first_time, time_counts = np.unique(_keys(times)[time_order], return_index=True, return_counts=True)

    work_order = np.argsort(_keys(work), kind="stable")
    keys = _keys(work)[work_order]
    first_work = np.searchsorted(keys, keys)
    work_counts = np.searchsorted(keys, keys, side="right") - first_work
    call = np.searchsorted(calls, keys).clip(max=len(calls) - 1)
    found = calls[call] == keys
    paired = work_counts == time_counts[call]
    row = first_time[call] + np.where(paired, np.arange(len(keys)) - first_work, 0)
    start[work_order] = np.where(found, starts[row], -1)
    end[work_order] = np.where(found, np.where(paired, ends[row], np.maximum.reduceat(ends, first_time)[call]), -1)
    return start, end
