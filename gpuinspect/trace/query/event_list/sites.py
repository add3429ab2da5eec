"""Millions of events come from a few thousand sites, each a name, a stack and an owner."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, Rows
from gpuinspect.trace.growing import GrowingArray
from gpuinspect.trace.query.event_list.lookups import Numbers, encode_rows


class EventKind(IntEnum):
    CALL = 0
    HOST_ACCESS = 1
    RANGE = 2
    BUFFER = 3
    KERNEL = 4
    COPY = 5
    MEMSET = 6
    GRAPH_REPLAY = 7
    HOST_FUNCTION = 8

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")

    @property
    def key(self) -> str:
        """As CSV and the API spell it."""
        return self.name.lower().replace("_", "-")

    @property
    def is_work(self) -> bool:
        return self >= EventKind.KERNEL


class Site(NamedTuple):
    kind: EventKind
    name: str
    process: int
    thread: int
    context: int = 0
    stream: int = 0
    stack: int = 0
    full_name: str = ""  # of a kernel, if it says more
    api: int = 0
    result: int | None = None
    graph: int = 0
    depth: int = 0  # of a range
    other_names: str = ""  # that a search finds it by


@dataclass(frozen=True)
class CodedRows:
    """Some rows of one table, each with its number among the distinct keys."""

    rows: Numbers
    codes: Numbers
    keys: list[dict[str, int]]


class RowCoder:
    """Numbers the keys of a growing table."""

    def __init__(self) -> None:
        self._rows, self._codes = GrowingArray(np.int32), GrowingArray(np.int32)
        self._numbers: dict[tuple[int, ...], int] = {}
        self._keys: list[dict[str, int]] = []
        self._new: list[tuple[Numbers, Numbers]] = []

    def add(self, rows: Rows, key: Columns, **first_seen: NDArray[Any]) -> None:
        """A new key also keeps its first row's values of the `first_seen` columns."""
        if not len(rows):
            return
        codes, firsts = encode_rows(key)
        columns, numbers = {**key, **first_seen}, []
        for values in zip(*(column[firsts].tolist() for column in columns.values()), strict=True):
            numbers.append(self._numbers.setdefault(values[: len(key)], len(self._keys)))
            if numbers[-1] == len(self._keys):
                self._keys.append(dict(zip(columns, values, strict=True)))
        self._new.append((rows.astype(np.int32), np.array(numbers, np.int32).take(codes)))

    def view(self) -> CodedRows:
        for array, parts in zip((self._rows, self._codes), zip(*self._new, strict=True), strict=False):
            array.write_from(len(array), np.concatenate(parts))
        self._new = []
        return CodedRows(self._rows.view(), self._codes.view(), self._keys.copy())
