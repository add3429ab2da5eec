"""Bytes over time, and their reduction to pixel columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import ALLOCATION_KINDS, Kind
from gpuinspect.trace.totals import live_bytes
from gpuinspect_ui.model.owners import Owner

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Steps:
    """A value that starts at 0 and holds from each time until the next."""

    times: Integers
    values: Integers

    def at(self, times: Integers) -> Integers:
        if not len(self.times):
            return np.zeros(len(times), np.int64)
        passed = np.searchsorted(self.times, times, "right")
        return np.where(passed > 0, self.values[passed - 1], 0)

    def highest_between(self, edges: Integers) -> Integers:
        """One value for each pair of neighbouring edges, so that no peak is lost, however brief."""
        highest = self.at(edges[:-1])
        bounds = np.searchsorted(self.times, edges, "right")
        busy = np.flatnonzero(np.diff(bounds))
        if len(busy):
            highest[busy] = np.maximum(highest[busy], np.maximum.reduceat(self.values[: bounds[-1]], bounds[busy]))
        return highest


@dataclass(frozen=True)
class MemoryHistory:
    stacked: dict[Kind, Steps]  # each kind together with those before it; only kinds that occur
    peak: int
    peak_time: int
    nvml: Steps
    nvml_peak: int
    nvml_scope: str


def memory_history(recording: Recording, owner: Owner) -> MemoryHistory:
    allocations = recording.allocations
    owned, kinds = owner.mask(allocations), allocations["kind"]
    stacked = {
        kind: Steps(*live_bytes(allocations, owned & (kinds <= kind)))
        for kind in ALLOCATION_KINDS
        if (owned & (kinds == kind)).any()
    }
    peak = peak_time = 0
    if stacked:
        total = stacked[max(stacked)]
        peak, peak_time = int(total.values.max()), int(total.times[total.values.argmax()])
    nvml, scope = _nvml_usage(recording)
    return MemoryHistory(stacked, peak, peak_time, nvml, int(nvml.values.max(initial=0)), scope)


def _nvml_usage(recording: Recording) -> tuple[Steps, str]:
    samples = recording.columns("samples", "time", "used", "program_used", "uuid")
    of_program = bool((samples["program_used"] != NO_TIME).any())
    used = samples["program_used"].clip(min=0) if of_program else samples["used"]
    times, total = samples["time"], np.zeros(len(used), np.int64)
    for uuid in set(samples["uuid"]):
        own = samples["uuid"] == uuid
        total += Steps(times[own], used[own]).at(times)
    return Steps(times, total), "this program" if of_program else "whole GPU"
