"""Calls that the core has no use for, but which explain a later failure. They stay in columns until one is wanted."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gpuinspect.trace.events import Event, Op
from gpuinspect.trace.schema import TABLES, to_rows

_SPARE_ROWS, _MOST_CHUNKS = 10_000, 100


class LatestCalls:
    """The latest successful call of one operation, for each value of a column."""

    def __init__(self, op: Op, key: str) -> None:
        self._op, self._key = op, key
        self._calls = TABLES["events"].schema.empty_table()
        self._most_rows = _SPARE_ROWS

    def add(self, events: pa.Table) -> None:
        """Before the batch is checked, when all earlier ones have been."""
        if not (selected := events["op"].to_numpy() == self._op).any():
            return
        if self._calls.num_rows > self._most_rows or self._calls["op"].num_chunks > _MOST_CHUNKS:
            _, from_end = np.unique(self._calls[self._key].to_numpy()[::-1], return_index=True)
            self._calls = self._calls.take(np.sort(self._calls.num_rows - 1 - from_end)).combine_chunks()
            self._most_rows = 2 * self._calls.num_rows + _SPARE_ROWS
        selected &= events["result"].to_numpy() == 0
        self._calls = pa.concat_tables([self._calls, events.filter(pa.array(selected))])

    def before(self, later: Event, key: int) -> Event | None:
        calls = self._calls
        rows = np.flatnonzero((calls[self._key].to_numpy() == key) & (calls["seq"].to_numpy() < later.seq))
        return next((Event(*row) for row in to_rows(calls.take(rows[-1:]))), None)
