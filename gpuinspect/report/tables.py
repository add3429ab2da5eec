"""A recording's tables for people and data frames: names instead of ids. Their columns are part of the public API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.arrays import taken
from gpuinspect.trace.events import Op
from gpuinspect.trace.query.graphs import work_with_nodes
from gpuinspect.trace.query.holders import has_roles, held_buffers, live_at, role_of
from gpuinspect.trace.query.step_table import step_table
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction, Kind, from_rows

_DIRECTIONS = {direction.value: direction.key for direction in Direction}
_KINDS = {kind.value: kind.label for kind in Kind}


def looked_up(ids: NDArray[Any], look_up: Callable[[int], object], kind: pa.DataType | None = None) -> pa.Array[Any]:
    distinct, places = np.unique(ids, return_inverse=True)
    values: pa.Array[Any] = pa.array([look_up(value) for value in distinct.tolist()], kind or pa.string())
    return values.take(places)


def _ids(ids: NDArray[Any]) -> NDArray[Any]:
    """The API promises 32 bits, which only a run of over four billion buffers outgrows."""
    return ids.astype(np.uint32) if ids.max(initial=0) < 2**32 else ids


def _times(values: NDArray[Any]) -> pa.Array[Any]:
    times: pa.Array[Any] = pa.array(values, mask=values == NO_TIME)
    return times


def _pids(recording: Recording, rows: Columns) -> pa.Array[Any]:
    known = recording.catalog.processes
    return looked_up(rows["process"], lambda i: getattr(known.get(i), "pid", None) or None, pa.int64())


def _owners(recording: Recording, rows: Columns) -> dict[str, Any]:
    catalog = recording.catalog

    def of_context(field: str) -> pa.Array[Any]:
        return looked_up(rows["context"], lambda i: getattr(recording.contexts.get(i), field, None), pa.int64())

    def of_location(field: str, kind: pa.DataType) -> pa.Array[Any]:
        return looked_up(rows["stack"], lambda i: getattr(catalog.location(i), field, None) or None, kind)

    return {
        "pid": _pids(recording, rows),
        "rank": looked_up(rows["process"], lambda i: getattr(catalog.processes.get(i), "rank", None), pa.int64()),
        "device": of_context("device"),
        "context": of_context("number"),
        "thread": looked_up(rows["thread"], lambda i: catalog.thread(i).name if i else None),
        "file": of_location("file", pa.string()),
        "line": of_location("line", pa.int64()),
        "function": of_location("function", pa.string()),
    }


def _memory(recording: Recording, rows: Columns, **more: Any) -> pa.Table:
    return pa.table(
        {
            "id": _ids(rows["id"]),
            "kind": looked_up(rows["kind"], _KINDS.get),
            "pool": looked_up(rows["pool"], recording.catalog.names.get),
            "address": rows["address"],
            "bytes": rows["size"].astype(np.int64),
            **more,
            "start_ns": rows["start"],
            "end_ns": _times(rows["end"]),
            **_owners(recording, rows),
            **_labels(recording, rows),
            "stack": rows["stack"],
        }
    )


def _labels(recording: Recording, rows: Columns) -> dict[str, Any]:
    roles = looked_up(rows["role"], lambda role: role_of(role).key if has_roles(recording) else None)
    return {
        "role": roles,
        **{name: looked_up(rows[name], recording.catalog.names.get) for name in ("module", "tensor")},
    }


def _allocations(recording: Recording) -> pa.Table:
    rows = recording.allocations
    return _memory(recording, rows, call=looked_up(rows["api"], recording.catalog.names.get))


def _blocks(recording: Recording) -> pa.Table:
    rows = recording.blocks
    return _memory(recording, rows, requested_bytes=rows["requested"].astype(np.int64), segment=_ids(rows["segment"]))


def live_buffers(recording: Recording, time: int) -> pa.Table:
    rows = held_buffers(recording)
    ids = rows["id"][live_at(rows, time)]
    everything = recording.holdings
    found = taken(everything, np.isin(everything["id"], ids))
    found = taken(found, np.argsort(found["id"]))
    return _memory(recording, {**found, "stack": rows["stack"][live_at(rows, time)]})


def _steps(recording: Recording) -> pa.Table:
    tables = [*filter(None, (step_table(recording, process) for process in recording.processes))]
    rows = pa.concat_tables([from_rows("steps", []), *(table.as_table() for table in tables)])
    numbers = np.concatenate([np.zeros(0, np.int64), *(np.arange(len(table)) + 1 for table in tables)])
    names = {"start": "start_ns", "end": "end_ns", "live": "live_bytes", "peak": "peak_bytes"}
    pids = _pids(recording, {"process": rows["process"].to_numpy()})
    return pa.table({"step": numbers, **{new: rows[old] for old, new in names.items()}, "pid": pids})


def _work(recording: Recording, op: Op, describe: Callable[[Columns], dict[str, Any]]) -> pa.Table:
    rows = work_with_nodes(recording, op)
    return pa.table(
        {
            **describe(rows),
            "stream": looked_up(rows["stream"], lambda i: getattr(recording.streams.get(i), "name", None)),
            "call": looked_up(rows["api"], recording.catalog.names.get),
            "call_ns": rows["start"],
            "start_ns": _times(rows["gpu_start"]),
            "end_ns": _times(rows["gpu_end"]),
            **_owners(recording, rows),
        }
    )


def _transfers(recording: Recording) -> pa.Table:
    return _work(
        recording,
        Op.COPY,
        lambda rows: {
            "direction": looked_up(rows["direction"], _DIRECTIONS.get),
            "bytes": rows["size"].astype(np.int64),
            **{f"{end}_kind": looked_up(rows[f"{end}_kind"], _KINDS.get) for end in ("source", "destination")},
            **{end: pa.array(_ids(rows[end]), mask=rows[end] == 0) for end in ("source", "destination")},
        },
    )


def _kernels(recording: Recording) -> pa.Table:
    return _work(
        recording,
        Op.LAUNCH,
        lambda rows: {"name": looked_up(rows["kernel"], lambda i: recording.catalog.kernel(i).name)},
    )


def _ranges(recording: Recording) -> pa.Table:
    rows, catalog = recording.columns("ranges"), recording.catalog
    return pa.table(
        {
            "name": looked_up(rows["name"], catalog.names.get),
            "depth": rows["depth"],
            "start_ns": rows["start"],
            "end_ns": rows["end"],
            "pid": _pids(recording, rows),
            "thread": looked_up(rows["thread"], lambda i: catalog.thread(i).name),
        }
    )


TABLE_BUILDERS: dict[str, Callable[[Recording], pa.Table]] = {
    "allocations": _allocations,
    "blocks": _blocks,
    "transfers": _transfers,
    "kernels": _kernels,
    "ranges": _ranges,
    "steps": _steps,
}
