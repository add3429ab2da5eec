"""Sums over a recording: the summary, and live bytes over time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.events import Op
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import ALLOCATION_KINDS


@dataclass(frozen=True)
class Summary:
    processes: int
    contexts: int
    threads: int
    allocations: int
    kernels: int
    transfers: int
    transferred_bytes: int
    peak_bytes: dict[str, int]
    blocks: int
    peak_block_bytes: dict[str, int]  # by pool


def live_bytes(allocations: Columns, selected: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The times at which the selected allocations' total changes, and the total from each of them on."""
    freed = selected & (allocations["end"] != NO_TIME)
    sizes = allocations["size"].astype(np.int64)
    times = np.concatenate([allocations["start"][selected], allocations["end"][freed]])
    changes = np.concatenate([sizes[selected], -sizes[freed]])
    order = np.lexsort((changes, times))
    return times[order], np.cumsum(changes[order])


def summarize(recording: Recording) -> Summary:
    allocations, work = recording.allocations, recording.columns("work", "op", "size")
    blocks, copies = recording.blocks, work["op"] == Op.COPY
    return Summary(
        processes=len(recording.processes),
        contexts=len(recording.contexts),
        threads=sum(thread.process in recording.processes for thread in recording.catalog.threads.values()),
        allocations=len(allocations["id"]),
        kernels=int(np.count_nonzero(work["op"] == Op.LAUNCH)),
        transfers=int(np.count_nonzero(copies)),
        transferred_bytes=int(work["size"][copies].sum()),
        peak_bytes={
            kind.label: int(live_bytes(allocations, allocations["kind"] == kind)[1].max(initial=0))
            for kind in ALLOCATION_KINDS
        },
        blocks=len(blocks["id"]),
        peak_block_bytes={
            recording.catalog.name(pool): int(live_bytes(blocks, blocks["pool"] == pool)[1].max(initial=0))
            for pool in np.unique(blocks["pool"]).tolist()
        },
    )
