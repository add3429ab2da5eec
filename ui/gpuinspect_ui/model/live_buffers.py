"""The buffers of a stopped process that can be looked into, and which of them to show first."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.contents import TYPES
from gpuinspect.trace.recording import NO_TIME
from gpuinspect_ui.model.snapshot import Snapshot

_MOST_LISTED = 500
_TENSOR = re.compile(r", (\w+)\[([0-9, ]*)\]$")


class KnownBuffer(NamedTuple):
    id: int
    address: int
    size: int
    phrase: str
    place: str  # of its allocation
    type_name: str  # these two are empty unless it holds a tensor whose name is known
    shape: str


def describe_buffer(snapshot: Snapshot, buffer: int) -> KnownBuffer | None:
    if not (found := snapshot.buffers.find(buffer)):
        return None
    catalog = snapshot.recording.catalog
    tensor = _TENSOR.search(catalog.names.get(found.get("tensor", 0), ""))
    type_name, shape = tensor.groups() if tensor and tensor[1] in TYPES else ("", "")
    phrase, place = snapshot.buffers.phrase(buffer), catalog.place(found["stack"])
    return KnownBuffer(buffer, found["address"], found["size"], phrase, place, type_name, shape)


def check_readable(snapshot: Snapshot, process: int, buffer: int) -> None:
    found = snapshot.buffers.find(buffer)
    if not found or not (found["address"] and found["size"]):
        raise GpuInspectError(f"buffer #{buffer} has no memory that can be read")
    if found["end"] != NO_TIME:
        raise GpuInspectError(f"buffer #{buffer} has been freed, so its contents are gone")
    if found["process"] != process:
        raise GpuInspectError(f"buffer #{buffer} belongs to another process than the one that is stopped")


def _readable_rows(snapshot: Snapshot, process: int) -> np.typing.NDArray[np.intp]:
    """Newest first."""
    buffers, rows = snapshot.buffers, snapshot.buffers.rows
    has_memory = (rows["address"] > 0) & (rows["size"] > 0)
    return np.flatnonzero(buffers.live_at(None) & buffers.is_held & has_memory & (rows["process"] == process))[::-1]


def list_readable(snapshot: Snapshot, process: int, wanted: int = 0) -> list[KnownBuffer]:
    """The newest, and the `wanted` one whatever its age."""
    ids = snapshot.buffers.rows["id"][_readable_rows(snapshot, process)[:_MOST_LISTED]].tolist()
    ids += [wanted] * bool(wanted and wanted not in ids)
    return [known for buffer in ids if (known := describe_buffer(snapshot, buffer))]


def find_again(snapshot: Snapshot, process: int, earlier: KnownBuffer) -> int:
    """The live buffer that stands for one of an earlier run, or 0. Ids differ if threads allocate in another order."""
    rows, columns = _readable_rows(snapshot, process), snapshot.buffers.rows
    rows, catalog = rows[columns["size"][rows] == earlier.size], snapshot.recording.catalog
    stacks = [stack for stack in np.unique(columns["stack"][rows]) if catalog.place(int(stack)) == earlier.place]
    ids = columns["id"][rows[np.isin(columns["stack"][rows], stacks)]].tolist()
    return earlier.id if earlier.id in ids else next(iter(ids), 0)
