"""A value over time, and its reduction to pixel columns."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Rows = NDArray[np.intp]
_FAN = 64  # values of one level of the pyramid for each of the next


def groups(keys: NDArray[Any], rows: Rows | None = None) -> Iterator[tuple[int, Rows]]:
    """Each key with its rows, which keep their order."""
    own = keys if rows is None else keys[rows]
    if not len(own):
        return
    lowest, highest = int(own.min()), int(own.max())
    if lowest == highest:
        yield lowest, np.arange(len(own)) if rows is None else rows
        return
    # numpy sorts 16 bits by radix, several times faster.
    order = np.argsort((own - lowest).astype(np.uint16) if highest - lowest < 1 << 16 else own, kind="stable")
    own, order = own[order], order if rows is None else rows[order]
    bounds = np.flatnonzero(own[1:] != own[:-1]) + 1
    yield from zip([lowest, *own[bounds].tolist()], np.split(order, bounds), strict=True)


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """In order. On millions of values, np.unique takes many times as long."""
    for prepare in (np.asarray, np.sort):
        values = prepare(values)
        values = np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
    return values


def _highest(values: Integers, begins: Rows, ends: Rows) -> Integers:
    """Of each of some ascending slices, or 0 for an empty one."""
    # Backwards, so that reduceat spends nothing on what lies between two slices.
    last = len(values) - 1
    bounds = np.column_stack([begins, ends - 1])[::-1].ravel().clip(0, last)
    inner = np.maximum.reduceat(values, np.append(bounds, last))[:-1:2][::-1]
    return np.where(begins < ends, np.maximum(inner, values[(ends - 1).clip(0, last)]), 0)


class Steps:
    """A value that starts at 0, is never negative, and holds from each time until the next."""

    def __init__(self, times: Integers, values: Integers) -> None:
        self.times, self.values = times, values
        self._pyramid = [values]
        while len(self._pyramid[-1]) > _FAN**2:
            level = self._pyramid[-1]
            self._pyramid.append(np.maximum.reduceat(level, np.arange(0, len(level), _FAN)))
        self.peak = int(self._pyramid[-1].max(initial=0))

    def at(self, times: Integers) -> Integers:
        return self._before(np.searchsorted(self.times, times, "right"))

    def value_at(self, time: int) -> int:
        return int(self.at(np.array([time]))[0])

    def highest_between(self, edges: Integers) -> Integers:
        """One value for each pair of neighbouring edges, so that no peak is lost, however brief."""
        bounds = np.searchsorted(self.times, edges, "right")
        highest, begins, ends = self._before(bounds[:-1]), bounds[:-1], bounds[1:]
        for level in self._pyramid if len(self.times) else ():
            if level is self._pyramid[-1] or (ends - begins).clip(min=0).sum() < 4 * _FAN * len(edges):
                return np.maximum(highest, _highest(level, begins, ends))
            first, last = -(-begins // _FAN), ends // _FAN  # the whole groups are left to the next level
            head = _highest(level, begins, np.minimum(first * _FAN, ends))
            tail = _highest(level, np.maximum(last * _FAN, begins), ends)
            highest, begins, ends = np.maximum(highest, np.maximum(head, tail)), first, last
        return highest

    def _before(self, passed: Rows) -> Integers:
        if not len(self.times):
            return np.zeros(len(passed), np.int64)
        return np.where(passed > 0, self.values[passed - 1], 0)
