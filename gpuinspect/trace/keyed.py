"""The present rows of tables in which a later row supersedes an earlier one with the same key."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuinspect.trace.arrays import find_sorted, joined, latest_rows, taken
from gpuinspect.trace.columns import Columns, TableSoFar, is_blank, numeric_types
from gpuinspect.trace.growing import GrowingArray
from gpuinspect.trace.schema import TABLES


class KeyedColumns:
    """The latest row for each key, in the order of the keys, of one table or of several that share their keys.

    Besides the columns asked for there are the key, and `table`, which says where a row is from. A text column holds
    the `codes` of its texts.
    """

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self._key, numeric = TABLES[name].key, numeric_types(name)
        self._columns = [column for column in columns if column != self._key]
        self._texts = [column for column in columns if column not in numeric]
        types = {column: numeric.get(column, np.dtype(np.int32)) for column in (self._key, *columns)}
        self._types = {**types, "table": np.dtype(np.uint8)}
        self._arrays = {column: GrowingArray(kind) for column, kind in self._types.items()}
        self.codes = {"": 0}

    def advance(self, tables: Sequence[TableSoFar], seen: Sequence[int]) -> Columns:
        rows = self._latest_of_new(tables, seen)
        places = find_sorted(self._arrays[self._key].view(), rows[self._key])
        if len(known := np.flatnonzero(places >= 0)):
            for column, array in self._arrays.items():
                array.put(places[known], rows[column][known])
            rows = taken(rows, places < 0)
        if len(rows[self._key]):
            self._insert(rows)
        return {column: array.view() for column, array in self._arrays.items()}

    def _latest_of_new(self, tables: Sequence[TableSoFar], seen: Sequence[int]) -> Columns:
        """Each batch goes straight to its rows' places, so that a large table is never held twice."""
        keys = joined(*(table.peek([self._key], first) for table, first in zip(tables, seen, strict=True)))[self._key]
        places, latest = np.arange(len(keys)), latest_rows(keys)
        if latest is not None:
            keys = keys.take(latest)
            places[:] = len(keys)  # where the superseded rows go
            places[latest] = np.arange(len(keys))
        rows = {column: np.zeros(len(keys) + 1, kind) for column, kind in self._types.items()}
        for number, (table, first) in enumerate(zip(tables, seen, strict=True)):
            for at, batch in table.batches(self._columns, first):
                count = table.batch_end(at) - at
                for column in self._texts:
                    codes = [self.codes.setdefault(text, len(self.codes)) for text in table.store.texts]
                    batch[column] = np.array(codes, np.int32).take(batch[column])
                own, places = places[:count], places[count:]
                for column, values in (*batch.items(), ("table", np.array([number]))):
                    if not is_blank(values):
                        rows[column][own] = values
        return taken(rows, slice(len(keys))) | {self._key: keys}

    def _insert(self, rows: Columns) -> None:
        first = int(np.searchsorted(self._arrays[self._key].view(), rows[self._key][0]))
        if first < len(self._arrays[self._key]):  # another process had got further
            rows = joined({column: array.view()[first:] for column, array in self._arrays.items()}, rows)
            rows = taken(rows, np.argsort(rows[self._key], kind="stable"))
        for column, array in self._arrays.items():
            array.write_from(first, rows[column])
