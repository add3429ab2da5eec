"""Sums over a recording: the summary, and live bytes over time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.dropped import Dropped
from gpuinspect.trace.events import Op
from gpuinspect.trace.query.graphs import count_work
from gpuinspect.trace.query.memory_changes import memory_changes
from gpuinspect.trace.query.usage import peaks
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import ALLOCATION_KINDS, Kind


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


def is_unknown(recording: Recording, topic: str) -> bool:
    """Whether a count of zero would only mean that an imported file does not say."""
    only_blocks = (
        topic == "allocations" and recording.written("blocks").rows and not recording.written("allocations").rows
    )
    return bool(recording.manifest.why_no(topic) or only_blocks)


def sees_memory(recording: Recording, kind: Kind) -> bool:
    """PyTorch's own files hold only device memory."""
    only_pytorch = recording.manifest.source and (
        recording.written("blocks").rows or recording.allocations["pool"].any()
    )
    return not recording.manifest.why_no("allocations") and (kind == Kind.DEVICE or not only_pytorch)


def live_bytes(allocations: Columns, selected: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The times at which the selected allocations' total changes, and the total from each of them on."""
    freed = selected & (allocations["end"] != NO_TIME)
    sizes = allocations["size"].astype(np.int64)
    # Frees come first, and stay first among changes at one moment.
    times = np.concatenate([allocations["end"][freed], allocations["start"][selected]])
    changes = np.concatenate([-sizes[freed], sizes[selected]])
    order = np.argsort(times, kind="stable")
    return times[order], np.cumsum(changes[order])


def summarize(recording: Recording) -> Summary:
    """Of the whole run, even if its beginning was dropped."""
    dropped = recording.dropped or Dropped()
    memory = memory_changes(recording)
    by_kind, by_pool = peaks(recording, memory.driver, "kind"), peaks(recording, memory.held, "is_block", "pool")
    transfers, transferred_bytes = count_work(recording, Op.COPY)
    return Summary(
        processes=len(recording.processes),
        contexts=len(recording.contexts),
        threads=sum(thread.process in recording.processes for thread in recording.catalog.threads.values()),
        allocations=memory.allocations + dropped.allocations,
        kernels=count_work(recording, Op.LAUNCH)[0] + dropped.kernels,
        transfers=transfers + dropped.transfers,
        transferred_bytes=transferred_bytes + dropped.transferred_bytes,
        peak_bytes={kind.label: by_kind.get((kind,), 0) for kind in ALLOCATION_KINDS},
        blocks=memory.blocks + dropped.blocks,
        peak_block_bytes={
            recording.catalog.name(pool): peak for (is_block, pool), peak in sorted(by_pool.items()) if is_block
        },
    )
