"""A part of one process's run, with its steps and what its waits and copies cost."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from gpuinspect.trace.arrays import Columns, Integers, Rows, groups, joined, taken
from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.columns import NO_TIME
from gpuinspect.trace.events import Op, Side
from gpuinspect.trace.gpu_times import match_gpu_times
from gpuinspect.trace.intervals import Intervals, Stretch
from gpuinspect.trace.loops import PATTERN, WHAT_WORK_DOES, find_loop, steady_steps
from gpuinspect.trace.query.waits import is_on_device, sides_of

_LEAST_OUTER_STEPS = 4
_LONGEST_PAUSE = 1_000_000  # between a copy and the wait that belongs to it


@dataclass(frozen=True)
class Cost:
    """What some stalls come to. Those of several windows add up."""

    count: int = 0
    size: int = 0
    time: int = 0  # in the calls, and while the copies that do not block are running
    # The rest leaves out the warm-up, and all that lies outside the steps.
    steps: int = 0
    span: int = 0
    count_in_steps: int = 0
    time_in_steps: int = 0
    reach: int = 0  # that time, and the host's own work around the calls
    kernel_time: int = 0  # on the busiest GPU
    untimed_span: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    @property
    def is_timed(self) -> bool:
        return 2 * self.untimed_span < self.span

    @property
    def most_saved(self) -> int:
        """The kernels still have to run, and so does all else that the host does."""
        return min(self.reach, self.span - self.kernel_time)


@dataclass(frozen=True, eq=False)
class Window:
    catalog: Catalog
    _calls: Columns
    work: Columns
    _times: list[Columns]
    is_closed: bool  # otherwise the next window will hold all of this one

    @cached_property
    def stalls(self) -> Columns:
        """Each wait and each copy. A copy and a wait right after it from the same stack, as in `.item()`, are one."""
        calls = taken(self._calls, np.argsort(self._calls["thread"], kind="stable"))
        follows = np.flatnonzero(
            (calls["op"][:-1] == Op.COPY)
            & (calls["op"][1:] == Op.SYNC_STREAM)
            & (calls["thread"][:-1] == calls["thread"][1:])
            & (calls["stack"][:-1] == calls["stack"][1:])
            & (calls["start"][1:] - calls["end"][:-1] < _LONGEST_PAUSE)
        )
        # Each is at most two stretches of waiting, between which the host does its own work.
        calls["pause_start"], calls["pause_end"] = calls["end"].copy(), calls["end"].copy()
        calls["pause_start"][follows] = np.where(calls["waits"], calls["end"], calls["start"])[follows]
        calls["pause_end"][follows] = calls["start"][follows + 1]
        for name in ("end", "after", "waits"):
            calls[name][follows] = calls[name][follows + 1]
        calls = {name: np.delete(values, follows + 1) for name, values in calls.items()}
        is_copy, (destination, source) = calls["op"] == Op.COPY, sides_of(calls)
        return calls | {
            "size": calls["size"] * is_copy,
            "is_upload": is_copy & is_on_device(destination) & ~is_on_device(source),
            "is_download": is_copy & is_on_device(source) & ~is_on_device(destination),
            "is_pageable": is_copy & ((destination == Side.HOST) | (source == Side.HOST)),
        }

    def _on_gpu(self, rows: Columns) -> tuple[Integers, Integers]:
        if not self._times:
            return np.full(len(rows["op"]), NO_TIME), np.full(len(rows["op"]), NO_TIME)
        return match_gpu_times(rows, self._joined_times)

    @cached_property
    def _joined_times(self) -> Columns:
        return joined(*self._times)

    @cached_property
    def _stalls_on_gpu(self) -> tuple[Integers, Integers]:
        return self._on_gpu(self.stalls)

    @cached_property
    def _kernels(self) -> Columns:
        kernels = taken(self.work, (self.work["op"] == Op.LAUNCH) | (self.work["op"] == Op.GRAPH_LAUNCH))
        kernels["gpu_start"], kernels["gpu_end"] = self._on_gpu(kernels)
        return kernels

    def kernels_between(self, rows: Rows) -> Integers:
        """How many were launched from each of those stalls to the next."""
        return np.diff(np.searchsorted(np.sort(self._kernels["start"]), np.sort(self.stalls["start"][rows])))

    def _outer_edges(self, inner: Integers) -> Integers:
        """A loop over parameters has more turns than the one around it, whose kernels take most of the time."""
        kernels, weights, examples = self._kernels, Counter[int](), dict[int, Rows]()
        durations = kernels["gpu_end"] - kernels["gpu_start"]
        for _, rows in groups(kernels["stack"]):
            weights[len(rows)] += int(durations[rows].sum())
            examples.setdefault(len(rows), rows)
        for count, weight in weights.most_common(1):
            if _LEAST_OUTER_STEPS <= count <= len(inner) // _LEAST_OUTER_STEPS and 2 * weight > durations.sum():
                return np.sort(kernels["start"][examples[count]])
        return inner

    @cached_property
    def edges(self) -> Integers:
        """Of the steps after the warm-up. Empty if there is no loop."""
        work = {name: self.work[name] for name in ("stack", "thread", "start", *WHAT_WORK_DOES)}
        if loop := find_loop(work, self.catalog):
            edges = self._outer_edges(loop.edges) if loop.basis == PATTERN else loop.edges
        else:  # a loop of one call has no pattern
            rows = max((rows for _, rows in groups(work["stack"])), key=len, default=np.zeros(0, np.intp))
            edges = np.sort(work["start"][rows]) if 2 * len(rows) > len(work["start"]) else np.zeros(0, np.int64)
        return edges[steady_steps(max(len(edges) - 1, 0)).start :]

    @cached_property
    def _steps(self) -> tuple[Stretch, Cost]:
        stretch, kernels = (int(self.edges[0]), int(self.edges[-1])), self._kernels
        span, timed = stretch[1] - stretch[0], np.flatnonzero(kernels["gpu_end"] != NO_TIME)
        busy = [
            Intervals.of(kernels["gpu_start"][rows], kernels["gpu_end"][rows]).within(stretch)
            for _, rows in groups(kernels["context"], timed)
        ]
        is_untimed = not self._times or 2 * len(timed) < len(kernels["gpu_end"])
        steps = len(self.edges) - 1
        return stretch, Cost(steps=steps, span=span, kernel_time=max(busy, default=0), untimed_span=span * is_untimed)

    def cost_of(self, rows: Rows) -> Cost:
        own, (gpu_starts, gpu_ends) = taken(self.stalls, rows), (times[rows] for times in self._stalls_on_gpu)
        spent = Intervals.of(
            np.concatenate([own["start"], own["pause_end"], gpu_starts[~own["waits"]]]),
            np.concatenate([own["pause_start"], own["end"], gpu_ends[~own["waits"]]]),
        )
        cost = Cost(len(rows), int(own["size"].sum()), int((spent.ends - spent.starts).sum()))
        if len(self.edges) < 2:
            return cost
        stretch, steps = self._steps
        count = int(np.count_nonzero((own["start"] >= stretch[0]) & (own["start"] < stretch[1])))
        reach = Intervals.of(np.append(own["before"], gpu_starts), np.append(own["after"], gpu_ends)).within(stretch)
        return cost + steps + Cost(count_in_steps=count, time_in_steps=spent.within(stretch), reach=reach)
