"""PyTorch runs a backward pass on threads of its own, while the thread that asked for it waits."""

from __future__ import annotations

import numpy as np

from gpuinspect.trace.arrays import ColumnsView, Mask, distinct
from gpuinspect.trace.call_paths import calls_backward
from gpuinspect.trace.loops import is_autograd_thread
from gpuinspect.trace.recording import Recording


def done_for(recording: Recording, thread: int, rows: ColumnsView) -> Mask:
    """Of work or buffers: the thread's own, and those of the backward passes that it started."""
    catalog = recording.catalog
    own: Mask = rows["thread"] == thread
    siblings = [each.id for each in catalog.threads.values() if each.process == catalog.thread(thread).process]
    helpers = [each for each in siblings if is_autograd_thread(catalog, each)]
    if not helpers or thread in helpers:
        return own
    work = recording.columns("work", "thread", "stack", "start")
    others = np.flatnonzero(np.isin(work["thread"], [each for each in siblings if each not in helpers]))
    if not len(others):
        return own
    # A pass begins with the caller's own work on the first gradient.
    stacks = [stack for stack in distinct(work["stack"][others]).tolist() if calls_backward(catalog.frames(stack))]
    calls, helped = others[np.isin(work["stack"][others], stacks)], np.flatnonzero(np.isin(rows["thread"], helpers))
    if len(calls):
        calls = calls[np.argsort(work["start"][calls], kind="stable")]
        latest = (np.searchsorted(work["start"][calls], rows["start"][helped], "right") - 1).clip(min=0)
        own[helped] = work["thread"][calls[latest]] == thread
    else:  # with no stacks to go by, it is the thread that queues the most
        threads, counts = np.unique(work["thread"][others], return_counts=True)
        own[helped] = threads[counts.argmax()] == thread
    return own
