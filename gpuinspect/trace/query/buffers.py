"""Driver allocations and pool blocks as one table, in the order of the ids that they share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuinspect.trace.arrays import Columns
from gpuinspect.trace.keyed import KeyedColumns
from gpuinspect.trace.memo import Seen
from gpuinspect.trace.recording import Recording

BUFFER_TABLES = ("allocations", "blocks")


@dataclass(frozen=True)
class BufferColumns:
    rows: Columns  # with `id` and `is_block`. `remark` is an index into the texts
    texts: list[str]


def _advance(latest: KeyedColumns, recording: Recording, seen: Seen) -> BufferColumns:
    rows = latest.advance([*map(recording.written, BUFFER_TABLES)], [seen[name] for name in BUFFER_TABLES])
    rows["is_block"] = rows.pop("table").view(np.bool_)
    return BufferColumns(rows, list(latest.codes))


def buffer_columns(recording: Recording, *columns: str) -> BufferColumns:
    """Whichever columns are named, the rows are the same."""
    return recording.follow(
        ("buffers", *columns), BUFFER_TABLES, partial(KeyedColumns, "allocations", columns), _advance
    )
