"""A table's columns as arrays, decoded when first asked for, and only once while the table grows."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns as Columns
from gpuinspect.trace.arrays import taken
from gpuinspect.trace.chunks import LARGE_ROWS, Chunk, PackedChunk
from gpuinspect.trace.cores import USABLE_CORES
from gpuinspect.trace.growing import GrowingArray
from gpuinspect.trace.schema import TABLES

NO_TIME = -1  # in columns, for what has not ended or was not measured
_MOST_THREADS = 8
_BATCH_ROWS = 200_000  # a compact trace's chunk is then a batch, which needs no copy
_RECENT_ROWS = 400_000


@cache
def numeric_types(name: str) -> dict[str, np.dtype[Any]]:
    return {
        field.name: np.dtype(str(field.type))
        for field in TABLES[name].schema
        if pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
    }


def is_blank(numbers: NDArray[Any]) -> bool:
    """Such need not be stored, and pages that stay untouched take no memory."""
    return not (numbers[0] or numbers.any())


def _numbers(values: pa.ChunkedArray[Any]) -> NDArray[Any]:
    if values.null_count:
        values = values.fill_null(pa.scalar(NO_TIME if pa.types.is_signed_integer(values.type) else 0, values.type))
    return values.to_numpy()


class ColumnStore:
    """The decoded columns of one table. It serves every moment, since each one's rows begin with those before.

    Millions of rows repeat a few texts, so a text column holds indexes into `texts`.
    """

    def __init__(self, name: str) -> None:
        self.name, self._numeric = name, numeric_types(name)
        self.arrays: dict[str, GrowingArray] = {}
        self.arrays_lock, self._lock = threading.Lock(), threading.Lock()
        self._codes = {"": 0}
        self._asked_for: dict[str, None] = {}
        self._recent: dict[range, Columns] = {}  # small chunks, by their rows
        self._recent_rows = 0

    @property
    def texts(self) -> list[str]:
        with self._lock:
            return list(self._codes)

    def type_of(self, column: str) -> np.dtype[Any]:
        return self._numeric.get(column, np.dtype(np.int32))

    def decode(self, first_row: int, chunk: Chunk, columns: Sequence[str]) -> Columns:
        """Those columns of a chunk, and perhaps others."""
        if chunk.num_rows >= LARGE_ROWS or not isinstance(chunk, PackedChunk):
            return self._arrays_of(chunk, columns)
        # Opening a live run's small chunk costs more than decoding it, so one go serves all who will ask.
        rows = range(first_row, first_row + chunk.num_rows)
        with self._lock:
            self._asked_for.update(dict.fromkeys(columns))
            known, wanted = self._recent.get(rows, {}), list(self._asked_for)
        if all(column in known for column in columns):
            return known
        known = known | self._arrays_of(chunk, [column for column in wanted if column not in known])
        with self._lock:
            self._recent_rows += len(rows) * (rows not in self._recent)
            self._recent[rows] = known
            while self._recent_rows > _RECENT_ROWS:
                del self._recent[oldest := next(iter(self._recent))]
                self._recent_rows -= len(oldest)
        return known

    def _arrays_of(self, chunk: Chunk, columns: Sequence[str]) -> Columns:
        texts = [column for column in columns if column not in self._numeric]
        table = chunk.select(columns, texts) if isinstance(chunk, PackedChunk) else chunk
        return {
            column: self._coded(table[column]) if column in texts else _numbers(table[column]) for column in columns
        }

    def _coded(self, texts: pa.ChunkedArray[Any]) -> NDArray[Any]:
        parts = []
        for part in texts.chunks:
            coded: Any = part if pa.types.is_dictionary(part.type) else part.dictionary_encode(null_encoding="encode")
            with self._lock:
                codes = [self._codes.setdefault(text or "", len(self._codes)) for text in coded.dictionary.to_pylist()]
            parts.append(np.array(codes, np.int32).take(coded.indices.to_numpy()))
        return np.concatenate(parts)


class TableSoFar(tuple[Chunk, ...]):
    """The chunks of a growing table at one moment. Its rows are as they were written, the superseded ones too."""

    store: ColumnStore
    _bounds: list[int]

    def __new__(cls, chunks: Iterable[Chunk], store: ColumnStore) -> Self:
        moment = super().__new__(cls, chunks)
        moment.store, moment._bounds = store, [0, *accumulate(map(attrgetter("num_rows"), moment))]
        return moment

    @property
    def rows(self) -> int:
        return self._bounds[-1]

    def read(self, columns: Sequence[str]) -> Columns:
        """They stay in the store."""
        if not self.rows:
            return self._decode(columns, 0, 0)
        arrays = self.store.arrays
        with self.store.arrays_lock:
            lengths = {column: len(arrays.get(column, ())) for column in columns}
            for first in {length for length in lengths.values() if length < self.rows}:
                behind = [column for column, length in lengths.items() if length == first]
                for column, values in self._decode(behind, first, self.rows).items():
                    if not first:
                        arrays[column] = GrowingArray(values.dtype)
                    arrays[column].write_from(first, values)
            return {column: arrays[column].view()[: self.rows] for column in columns}

    def column(self, column: str) -> NDArray[Any]:
        return self.read([column])[column]

    def peek(self, columns: Sequence[str], first: int, last: int | None = None) -> Columns:
        """Some rows. Columns that the store does not have are decoded, and not kept."""
        last = self.rows if last is None else last
        kept = [column for column in columns if column in self.store.arrays]
        found = taken(self.read(kept), slice(first, last)) if kept else {}
        found |= self._decode([column for column in columns if column not in found], first, last)
        return {column: found[column] for column in columns}

    def batches(self, columns: Sequence[str], first: int) -> Iterator[tuple[int, Columns]]:
        """Peeks at the rows from `first` on, a few chunks at a time. Each batch comes with its first row."""
        while first < self.rows:
            yield first, self.peek(columns, first, self.batch_end(first))
            first = self.batch_end(first)

    def batch_end(self, first: int) -> int:
        return self._bounds[min(bisect_left(self._bounds, first + _BATCH_ROWS), len(self))]

    def _decode(self, columns: Sequence[str], first: int, last: int) -> Columns:
        indexes = range(bisect_right(self._bounds, first) - 1, bisect_left(self._bounds, last))
        indexes = indexes if columns and first < last else range(0)

        def decode(index: int) -> Columns:
            at, chunk = self._bounds[index], self[index]
            if not isinstance(chunk, PackedChunk):
                return self.store.decode(at, chunk.slice(max(0, first - at), last - max(first, at)), columns)
            whole = self.store.decode(at, chunk, columns)
            return {column: whole[column][max(0, first - at) : last - at] for column in columns}

        def store(index: int) -> None:
            for column, numbers in decode(index).items() if self[index].num_rows else ():
                if not is_blank(numbers):
                    arrays[column][max(0, self._bounds[index] - first) :][: len(numbers)] = numbers

        if len(indexes) == 1:
            return decode(indexes[0])
        arrays = {column: np.zeros(last - first, self.store.type_of(column)) for column in columns}
        if sum(self[index].num_rows >= LARGE_ROWS for index in indexes) > 2:
            with ThreadPoolExecutor(min(_MOST_THREADS, USABLE_CORES)) as pool:
                list(pool.map(store, indexes))
            pa.default_memory_pool().release_unused()
        else:
            list(map(store, indexes))
        return arrays


class LazyColumns(Mapping[str, NDArray[Any]]):
    """Columns that are made when they are first looked up."""

    def __init__(self, makers: Mapping[str, Callable[[], NDArray[Any]]]) -> None:
        self._makers = makers
        self._made: Columns = {}

    def __getitem__(self, column: str) -> NDArray[Any]:
        if column not in self._made:
            self._made[column] = self._makers[column]()
        return self._made[column]

    def __contains__(self, column: object) -> bool:
        return column in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)
