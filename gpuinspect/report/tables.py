"""A recording's tables for people and data frames: names instead of ids. Their columns are part of the public API."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.report.columns import looked_up, owner_columns, pid_column
from gpuinspect.report.event_table import event_batches
from gpuinspect.trace.arrays import taken
from gpuinspect.trace.events import Op
from gpuinspect.trace.query.graphs import work_with_nodes
from gpuinspect.trace.query.holders import has_roles, held_buffers, live_at, role_of
from gpuinspect.trace.query.step_table import step_table
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction, Kind, from_rows

_DIRECTIONS = {direction.value: direction.key for direction in Direction}
_KINDS = {kind.value: kind.label for kind in Kind}


def _ids(ids: NDArray[Any]) -> NDArray[Any]:
    """The API promises 32 bits, which only a run of over four billion buffers outgrows."""
    return ids.astype(np.uint32) if ids.max(initial=0) < 2**32 else ids


def _times(values: NDArray[Any]) -> pa.Array[Any]:
    times: pa.Array[Any] = pa.array(values, mask=values == NO_TIME)
    return times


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
            **owner_columns(recording, rows),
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
    pids = pid_column(recording, {"process": rows["process"].to_numpy()})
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
            **owner_columns(recording, rows),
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
            "pid": pid_column(recording, rows),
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
    "events": lambda recording: pa.concat_tables(event_batches(recording)),
}
