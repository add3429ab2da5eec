"""How the time of two runs differs: steps, the GPU's share, and waits and copies by line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinspect.report.diff.sites import Site, pair_sites
from gpuinspect.report.time_tables import describe_memory
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.loops import steady_steps
from gpuinspect.trace.query.step_table import step_table
from gpuinspect.trace.query.time_use import TimeUse
from gpuinspect.trace.recording import Recording

Pair = tuple[int | None, int | None]  # before and after; None if that run cannot say


class _Total(NamedTuple):
    location: Frame | None
    calls: int
    time: int | None
    size: int = 0


@dataclass(frozen=True)
class TimeChange:
    location: Frame | None
    what: str  # the call that waits, or a copy's direction and memory
    count: Pair
    time: Pair
    size: Pair


@dataclass(frozen=True)
class TimeDiff:
    steps: Pair
    step_time: Pair  # the median after the warm-up
    span: Pair  # from the first GPU work to the last
    kernel_time: Pair
    wait_time: Pair
    waits: list[TimeChange]  # the largest change first
    transfers: list[TimeChange]


def _steps(run: Recording) -> tuple[int | None, int | None]:
    if not (steps := step_table(run)):
        return None, None
    durations = (steps.rows["end"] - steps.rows["start"])[steady_steps(len(steps))]
    return len(steps), None if run.manifest.deep else int(np.median(durations))


def _waits(use: TimeUse) -> dict[Site, _Total] | None:
    catalog = use.recording.catalog
    totals = {
        Site.of(catalog, catalog.name(own.api), own.stack): _Total(catalog.location(own.stack), own.count, own.time)
        for own in use.waits
    }
    return totals if use.knows_waits else None


def _transfers(use: TimeUse) -> dict[Site, _Total] | None:
    catalog = use.recording.catalog
    totals = {
        Site.of(catalog, describe_memory(own), own.stack): _Total(
            catalog.location(own.stack), own.count, own.time, own.size
        )
        for own in use.transfers
    }
    return totals if use.knows_transfers else None


def _changes(before: dict[Site, _Total] | None, after: dict[Site, _Total] | None) -> list[TimeChange]:
    old, new = list(before or ()), list(after or ())
    pairs = pair_sites(old, new)
    matched: list[tuple[Site | None, Site | None]] = [
        (site, new[pairs[index]] if index in pairs else None) for index, site in enumerate(old)
    ]
    matched += [(None, site) for index, site in enumerate(new) if index not in pairs.values()]
    changes = []
    for sites in matched:
        first, second = (
            None if totals is None else totals[site] if site else _Total(None, 0, 0)
            for totals, site in zip((before, after), sites, strict=True)
        )
        location = (second and second.location) or (first and first.location)
        figures = [(getattr(first, name, None), getattr(second, name, None)) for name in ("calls", "time", "size")]
        changes.append(TimeChange(location, next(filter(None, sites)).topic, *figures))
    return sorted(changes, key=lambda change: -abs((change.time[1] or 0) - (change.time[0] or 0)))


def compare_times(runs: Sequence[Recording]) -> TimeDiff:
    first, second = map(TimeUse, runs)

    def figures(use: TimeUse) -> tuple[int | None, ...]:
        return (
            *_steps(use.recording),
            use.span if use.gpus else None,
            sum(gpu.busy for gpu in use.gpus) if use.gpus else None,
            sum(own.time for own in use.waits) if use.knows_waits else None,
        )

    steps, step_time, span, kernel_time, wait_time = zip(figures(first), figures(second), strict=True)
    waits, transfers = (_changes(totals(first), totals(second)) for totals in (_waits, _transfers))
    return TimeDiff(steps, step_time, span, kernel_time, wait_time, waits, transfers)
