"""A table's numeric columns as arrays, decoded when first asked for, and only once while the table grows."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.chunks import LARGE_ROWS, Chunk
from gpuinspect.trace.schema import TABLES

Columns = dict[str, NDArray[Any]]
NO_TIME = -1  # in columns, for what has not ended or was not measured
_MOST_THREADS = 4


@cache
def numeric_types(name: str) -> dict[str, np.dtype[Any]]:
    return {
        field.name: np.dtype(str(field.type))
        for field in TABLES[name].schema
        if pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
    }


def latest_rows(keys: NDArray[Any]) -> NDArray[np.intp] | None:
    """The last row with each key, in the order of the keys. None if that is every row as it stands."""
    if (keys[1:] > keys[:-1]).all():
        return None
    order = np.argsort(keys, kind="stable")
    return order[np.flatnonzero(np.append(np.diff(keys[order]), 1))]


def _fill(arrays: Mapping[str, NDArray[Any]], chunks: Sequence[Chunk], first_row: int) -> None:
    """Stores the rows from `first_row` on, each at its own index, in arrays that hold zeros there."""

    def store(chunk: Chunk, end: int) -> None:
        start = end - chunk.num_rows
        if end <= max(start, first_row):
            return
        table = chunk.select(list(arrays)).slice(max(0, first_row - start))
        for column, array in arrays.items():
            values = table[column]
            if values.null_count:
                values = values.fill_null(pa.scalar(NO_TIME if array.dtype.kind == "i" else 0, values.type))
            if (numbers := values.to_numpy()).any():  # pages that stay untouched take no memory
                array[end - len(numbers) : end] = numbers

    ends = list(accumulate(chunk.num_rows for chunk in chunks))
    if ends and ends[-1] - first_row > 2 * LARGE_ROWS:
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            list(pool.map(store, chunks, ends))
        pa.default_memory_pool().release_unused()
    else:
        list(map(store, chunks, ends))


class ColumnStore:
    """Serves every moment of one table, given that each moment's rows begin with those of the one before."""

    def __init__(self, name: str) -> None:
        self._name, self._types = name, numeric_types(name)
        self._lock = threading.Lock()
        self._arrays: Columns = {column: np.zeros(0, kind) for column, kind in self._types.items()}
        self._rows_read = dict.fromkeys(self._types, 0)

    def read(self, chunks: Sequence[Chunk], columns: Sequence[str]) -> Columns:
        rows, key = sum(chunk.num_rows for chunk in chunks), TABLES[self._name].key
        with self._lock:
            if not key:
                self._extend(chunks, rows, columns)
            elif rows < self._rows_read[key]:  # later rows have already overwritten some of these
                return ColumnStore(self._name).read(chunks, columns)
            elif rows > self._rows_read[key]:
                self._supersede(chunks, rows, key)
            views = {column: self._arrays[column][:rows] for column in columns}
        for view in views.values():
            view.flags.writeable = False
        return views

    def _extend(self, chunks: Sequence[Chunk], rows: int, columns: Sequence[str]) -> None:
        for read in {self._rows_read[column] for column in columns if self._rows_read[column] < rows}:
            behind = [column for column in columns if self._rows_read[column] == read]
            for column in behind:
                if len(old := self._arrays[column]) < rows:
                    self._arrays[column] = np.zeros(rows + read, old.dtype)  # with room to grow, if it does
                    self._arrays[column][:read] = old[:read]
            _fill({column: self._arrays[column] for column in behind}, chunks, read)
            self._rows_read.update(dict.fromkeys(behind, rows))

    def _supersede(self, chunks: Sequence[Chunk], rows: int, key: str) -> None:
        read = self._rows_read[key]
        arrays = {column: np.zeros(rows, kind) for column, kind in self._types.items()}
        _fill(arrays, chunks, read)
        first = read - len(self._arrays[key])
        for column, old in self._arrays.items():
            arrays[column][first:read] = old
        latest = latest_rows(arrays[key][first:])
        for column in self._types:
            values = arrays.pop(column)[first:]
            self._arrays[column] = values if latest is None else values[latest]
        self._rows_read[key] = rows


class TableSoFar(tuple[Chunk, ...]):
    """The chunks of a growing table at one moment, with the store that all its moments share."""

    store: ColumnStore

    def __new__(cls, chunks: Iterable[Chunk], store: ColumnStore) -> Self:
        moment = super().__new__(cls, chunks)
        moment.store = store
        return moment
