"""Joins the traces that the ranks of one job wrote. What is derived from them has to be analysed again."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpuinspect.errors import TraceError
from gpuinspect.trace.events import Op, Origin
from gpuinspect.trace.header import Ending
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import TABLES

# Where each kind of id is defined, and the columns that refer to it.
_DEFINED_IN = {"processes": "id", "threads": "id", "names": "id", "kernels": "id", "frames": "stack"}
_REFERS_TO = {
    "process": "processes",
    "thread": "threads",
    "api": "names",
    "name": "names",
    "stack": "frames",
    "node_stack": "frames",
}


def _shifted_ids(column: Any, offset: int) -> Any:
    return pc.if_else(
        pc.equal(column, pa.scalar(0, column.type)), column, pc.add(column, pa.scalar(offset, column.type))
    )


def _shifted(name: str, table: pa.Table, offsets: Counter[str], delay: int) -> pa.Table:
    columns: dict[str, Any] = {field.name: table[field.name] for field in table.schema}
    for label, column in columns.items():
        kind = name if _DEFINED_IN.get(name) == label else _REFERS_TO.get(label)
        if kind and pa.types.is_integer(column.type):
            columns[label] = _shifted_ids(column, offsets[kind])
        elif label in ("start", "end", "time"):
            columns[label] = pc.add(column, delay)
    if name == "events":
        ops, values = table["op"].to_numpy(), table["value"].to_numpy()
        for kind, rows in (("kernels", ops == Op.LAUNCH), ("names", (ops == Op.ALLOCATE) & (values == Origin.SYMBOL))):
            columns["handle"] = pc.if_else(
                pa.array(rows), _shifted_ids(columns["handle"], offsets[kind]), columns["handle"]
            )
    return pa.table(columns, schema=table.schema)


def _gravity(ending: Ending) -> tuple[bool, bool, int]:
    """A launcher ends the other ranks once one has failed, and the first failure says more."""
    return ending.signal not in (0, signal.SIGTERM), bool(ending.stopped or ending.signal), ending.exit_code


def merge(recordings: Sequence[Recording]) -> Recording:
    """Times are aligned by the hosts' wall clocks."""
    if any(recording.dropped for recording in recordings):
        raise TraceError(
            "a trace that reached --max-events cannot be merged, since it cannot be analysed again: open each on its "
            "own, or record all ranks at once (gpuinspect record -o FILE -- mpirun ...)"
        )
    first = min(recordings, key=lambda recording: recording.manifest.started_ns)
    chunks: dict[str, list[pa.Table]] = {name: [] for name, spec in TABLES.items() if not spec.derived}
    offsets: Counter[str] = Counter()
    duration = 0
    for recording in recordings:
        delay = recording.manifest.started_ns - first.manifest.started_ns
        duration = max(duration, recording.duration + delay)
        for name, tables in chunks.items():
            tables.append(_shifted(name, recording.table(name), offsets, delay))
        for name, column in _DEFINED_IN.items():
            offsets[name] += pc.max(recording.table(name)[column]).as_py() or 0
    chunks["samples"] = [pa.concat_tables(chunks["samples"]).sort_by("time")]
    endings = [recording.ending for recording in recordings if recording.ending]
    ending = replace(max(endings, key=_gravity), duration=duration) if len(endings) == len(recordings) else None
    host_guard = all(recording.manifest.host_guard for recording in recordings)
    deep = any(recording.manifest.deep for recording in recordings)
    damage = tuple(text for recording in recordings for text in recording.damage)
    return Recording(
        replace(first.manifest, host_guard=host_guard, deep=deep, merged=len(recordings), analysis_version=0),
        chunks,
        ending,
        damage,
    )
