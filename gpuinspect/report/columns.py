"""Columns of names in the place of ids, which the API's tables share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.recording import Columns, Recording


def looked_up(ids: NDArray[Any], look_up: Callable[[int], object], kind: pa.DataType | None = None) -> pa.Array[Any]:
    distinct, places = np.unique(ids, return_inverse=True)
    values: pa.Array[Any] = pa.array([look_up(value) for value in distinct.tolist()], kind or pa.string())
    return values.take(places)


def pid_column(recording: Recording, rows: Columns) -> pa.Array[Any]:
    known = recording.catalog.processes
    return looked_up(rows["process"], lambda i: getattr(known.get(i), "pid", None) or None, pa.int64())


def owner_columns(recording: Recording, rows: Columns) -> dict[str, Any]:
    catalog = recording.catalog

    def of_context(field: str) -> pa.Array[Any]:
        return looked_up(rows["context"], lambda i: getattr(recording.contexts.get(i), field, None), pa.int64())

    def of_location(field: str, kind: pa.DataType) -> pa.Array[Any]:
        return looked_up(rows["stack"], lambda i: getattr(catalog.location(i), field, None) or None, kind)

    return {
        "pid": pid_column(recording, rows),
        "rank": looked_up(rows["process"], lambda i: getattr(catalog.processes.get(i), "rank", None), pa.int64()),
        "device": of_context("device"),
        "context": of_context("number"),
        "thread": looked_up(rows["thread"], lambda i: catalog.thread(i).name if i else None),
        "file": of_location("file", pa.string()),
        "line": of_location("line", pa.int64()),
        "function": of_location("function", pa.string()),
    }
