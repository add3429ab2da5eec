"""The latest work of a process, as far as finding its steps needs it."""

from __future__ import annotations

from collections import deque
from itertools import takewhile

import numpy as np
import pyarrow as pa

from gpuinspect.trace.arrays import Columns, joined
from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.loops import WHAT_WORK_DOES, Loop, find_loop

_MOST_ROWS = 300_000


class RecentWork:
    def __init__(self) -> None:
        self._batches: deque[Columns] = deque()
        self.rows = 0

    def add(self, work: pa.Table) -> None:
        columns = ("stack", "thread", "start", *WHAT_WORK_DOES)
        self._batches.append({name: np.array(work[name].to_numpy()) for name in columns})
        self.rows += work.num_rows
        while self.rows - len(self._batches[0]["start"]) >= _MOST_ROWS:
            self.rows -= len(self._batches.popleft()["start"])

    def count_since(self, time: int) -> int:
        later = takewhile(lambda batch: batch["start"].max() > time, reversed(self._batches))
        return sum(int(np.count_nonzero(batch["start"] > time)) for batch in later)

    def loop(self, catalog: Catalog) -> Loop | None:
        return find_loop(joined(*self._batches), catalog) if self._batches else None
