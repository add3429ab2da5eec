"""Numbering rows and looking them up, in one pass over tens of millions."""

from __future__ import annotations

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
    """`table[indexes]`, with the last entry for those beyond it. In pieces, since numpy widens the indexes first."""
    found = np.empty(len(indexes), table.dtype)
    for first in range(0, len(indexes), _CACHED_ROWS):
        piece = slice(first, first + _CACHED_ROWS)
        table.take(indexes[piece].astype(np.intp), out=found[piece], mode="clip")
    return found


def is_among(ids: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """np.isin for ids, which are dense and start at 1."""
    if len(wanted) < 2:
        return np.equal(ids, wanted[0]) if len(wanted) else np.zeros(len(ids), np.bool_)
    if int(wanted.max()) > _LONGEST_ID_TABLE:
        return np.isin(ids, wanted)
    table = np.zeros(int(wanted.max()) + 2, np.bool_)
    table[wanted] = True
    return look_up(table, ids)
