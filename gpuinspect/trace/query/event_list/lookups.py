"""Numbering rows and looking them up, in one pass over tens of millions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, Rows

Numbers = NDArray[np.int32]
_CACHED_ROWS = 1 << 15
_LONGEST_ID_TABLE = 1 << 28


def encode_rows(columns: Columns) -> tuple[Numbers, Rows]:
    """A number for each row, which equal rows share, and the first row with each number."""
    coded: Any = packed_rows(columns).dictionary_encode()
    codes: Numbers = coded.indices.to_numpy()
    # Numbers are given out in order of appearance.
    return codes, np.searchsorted(np.maximum.accumulate(codes), np.arange(len(coded.dictionary), dtype=np.int32))


def packed_rows(columns: Columns) -> pa.Array[Any]:
    """Each row as bytes, which Arrow hashes far sooner than numpy sorts."""
    packed = np.empty(len(next(iter(columns.values()))), [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        packed[name] = values
    buffers: Any = [None, pa.py_buffer(packed.view(np.uint8).data)]
    return pa.Array.from_buffers(pa.binary(packed.itemsize), len(packed), buffers)


def look_up(table: NDArray[Any], indexes: NDArray[Any]) -> NDArray[Any]:
    """`table[indexes]`, several times sooner. Nothing checks the indexes, so they must not come from a trace."""
    if len(indexes) < _CACHED_ROWS:
        return table.take(indexes)
    import pyarrow.compute as pc  # here, since it takes as long to load as pyarrow itself

    values = pa.array(table.view(np.uint8) if table.dtype == np.bool_ else table)
    # From the system's pool, which gives memory back once it is free.
    found: Any = pc.take(values, pa.array(indexes), boundscheck=False, memory_pool=pa.system_memory_pool())
    return np.frombuffer(found.buffers()[1], table.dtype, len(indexes))


def is_among(ids: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """np.isin for ids, which are dense and start at 1."""
    if len(wanted) < 2:
        return np.equal(ids, wanted[0]) if len(wanted) else np.zeros(len(ids), np.bool_)
    if int(wanted.max()) > _LONGEST_ID_TABLE:
        return np.isin(ids, wanted)
    table, found = np.zeros(int(wanted.max()) + 2, np.bool_), np.empty(len(ids), np.bool_)
    table[wanted] = True
    signed = ids.view(np.int64) if ids.dtype == np.uint64 else ids
    return table.take(signed, out=found, mode="clip")


def rows_where(test: Callable[..., NDArray[np.bool_]], *columns: NDArray[Any]) -> Rows:
    """In pieces, so that what the test computes stays in the processor's cache."""
    firsts = range(0, max(1, len(columns[0])), _CACHED_ROWS)
    return np.concatenate(
        [
            first + np.flatnonzero(test(*(column[first : first + _CACHED_ROWS] for column in columns)))
            for first in firsts
        ]
    )
