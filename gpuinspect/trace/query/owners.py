"""Who held what: each process with the GPUs that it really used, and each managed thread with its state."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.catalog import Device, Process, Thread
from gpuinspect.trace.query.totals import live_bytes
from gpuinspect.trace.recording import Columns, Recording
from gpuinspect.trace.schema import Kind, to_rows


@dataclass(frozen=True)
class ProcessUse:
    process: Process
    devices: list[Device]  # on which it had a context
    peak_device_bytes: int


@dataclass(frozen=True)
class ManagedThread:
    thread: Thread
    state: str  # "running", "waiting on the GPU", "finished", "failed", or "stopped" if its process ended first
    traceback: str
    contexts: list[int]  # ids
    peak_device_bytes: int  # pool blocks, and allocations that are no pool's segments


def _peak(columns: Columns, selected: NDArray[np.bool_]) -> int:
    return int(live_bytes(columns, selected & (columns["kind"] == Kind.DEVICE))[1].max(initial=0))


def process_uses(recording: Recording) -> list[ProcessUse]:
    """In order of rank."""
    catalog, uses = recording.catalog, []
    for process in sorted(recording.processes.values(), key=lambda p: (p.rank is None, p.rank or 0, p.id)):
        ordinals = sorted({context.device for context in recording.contexts.values() if context.process == process.id})
        devices = [device for ordinal in ordinals if (device := catalog.devices.get((process.id, ordinal)))]
        uses.append(
            ProcessUse(process, devices, _peak(recording.allocations, recording.allocations["process"] == process.id))
        )
    return uses


def managed_threads(recording: Recording) -> list[ManagedThread]:
    latest = {thread: (state, detail) for thread, _, state, detail in to_rows(recording.table("thread_states"))}
    waiting = {call.thread for call in recording.open_calls}
    held, work, found = recording.holdings, recording.columns("work", "thread", "context"), []
    for thread_id, (state, detail) in latest.items():
        thread = recording.catalog.thread(thread_id)
        process = recording.catalog.processes.get(thread.process)
        if state == "running" and thread_id in waiting:
            state = "waiting on the GPU"
        elif state == "running" and (not recording.live or (process and process.end is not None)):
            state = "stopped"
        contexts = {
            int(c) for rows in (held, work) for c in np.unique(rows["context"][rows["thread"] == thread_id]) if c
        }
        found.append(ManagedThread(thread, state, detail, sorted(contexts), _peak(held, held["thread"] == thread_id)))
    return sorted(found, key=lambda managed: (len(managed.thread.name), managed.thread.name))
