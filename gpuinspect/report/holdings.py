"""What held the peak and how the steps went, in words that the reports and the window share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuinspect.trace.call_paths import module_family
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.loops import steady_steps
from gpuinspect.trace.query.holders import Holding, Peak
from gpuinspect.trace.query.step_table import StepTable
from gpuinspect.wording import counted, format_bytes, format_duration

_NOTABLE_RISE = 1.1


class Shares(NamedTuple):
    title: str
    parts: list[tuple[str, int]]  # the largest first


def shares(holding: Holding, most: int) -> list[Shares]:
    """By role and module where those are known, and by line. The last part may be the rest."""
    found = [Shares("By line", holding.by_site())]
    if holding.rows["role"].any():
        roles = [(role.label, size) for role, size in holding.by_role()]
        found[:0] = Shares("By role", roles), Shares("By module", holding.by_module(module_family))
    shown = []
    for title, parts in found:
        parts = parts if title == "By role" else parts[:most]
        rest = holding.bytes - sum(size for _, size in parts)
        shown += [Shares(title, [*parts, *[("the rest", rest)] * bool(rest)])] if parts else []
    return shown


def shortage_of(findings: Iterable[Finding]) -> Finding | None:
    """The first time that memory ran out for good."""
    return next((own for own in findings if own.rule == "out-of-memory" and own.severity == "error"), None)


def describe_peak(peak: Peak) -> str:
    has_cache = peak.reserved and peak.reserved > peak.holding.bytes
    reserved = f", of {format_bytes(peak.reserved or 0)} reserved" if has_cache else ""
    return (
        f"{format_bytes(peak.holding.bytes)} of device memory was allocated at {format_duration(peak.time)}{reserved}"
    )


def describe_steps(steps: StepTable) -> str:
    rows, growth = steps.rows, steps.growth
    trend = (
        f"{'grows' if growth > 0 else 'shrinks'} by {format_bytes(abs(growth))} a step"
        if growth
        else "shows no steady growth"
    )
    highest = int(rows["peak"].argmax())
    # The first step is usually lower, since an optimizer has no state yet.
    has_risen = highest > 1 and rows["peak"][highest] > _NOTABLE_RISE * rows["peak"][1]
    rise = f" (up from {format_bytes(int(rows['peak'][1]))} in step 2)" if has_risen else ""
    durations = (rows["end"] - rows["start"])[steady_steps(len(steps))]
    return (
        f"{counted(len(steps), 'step')}, found from {steps.basis_phrase}. The median step takes "
        f"{format_duration(float(np.median(durations)))}, the highest peak is "
        f"{format_bytes(int(rows['peak'].max()))} in step {highest + 1:,}{rise}, and the memory still allocated after "
        f"a step {trend}"
    )


def signed_bytes(size: int) -> str:
    return f"{'+' if size > 0 else '−'}{format_bytes(abs(size))}" if size else "0"
