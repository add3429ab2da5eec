"""Bytes in use over time, stacked by who holds them or by what they are."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, combinations, distinct, taken
from gpuinspect.trace.call_paths import module_family, site_of
from gpuinspect.trace.events import TensorRole
from gpuinspect.trace.memo import Seen
from gpuinspect.trace.query.buffers import BUFFER_TABLES
from gpuinspect.trace.query.holders import NEVER_HELD, held_buffers, live_at, role_of
from gpuinspect.trace.query.memory_changes import memory_changes
from gpuinspect.trace.query.steps import LiveBytes, Steps
from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Kind
from gpuinspect_ui.model.owners import Owner, context_label, thread_label

BY_LABEL = ("role", "module", "line")  # a buffer's label may change, so these are made afresh and not extended
STACKINGS = ("kind", "context", "thread", *BY_LABEL)
# From the bottom up: what lasts comes first.
ROLE_ORDER = [
    TensorRole[name] for name in ("PARAMETERS", "OPTIMIZER", "GRADIENTS", "ACTIVATIONS", "TEMPORARY", "OTHER")
]
MOST_LAYERS = 6
_NO_MODULE = "no module"


@dataclass(frozen=True)
class Layer:
    label: str
    style: int  # a kind, or else its place in the stack
    top: Steps  # together with the layers below


@dataclass(frozen=True)
class MemoryHistory:
    layers: list[Layer]
    reserved: Steps | None  # what the driver handed out, where pools keep a part of it in their caches
    peak: int
    peak_time: int
    nvml: Steps
    nvml_scope: str


class _Stack:
    def __init__(self, owner: Owner, stacking: str) -> None:
        self._owner, self._stacking = owner, stacking
        self._tops: defaultdict[int, LiveBytes] = defaultdict(LiveBytes)
        self._reserved = LiveBytes()

    def advance(self, recording: Recording, _: Seen) -> tuple[list[list[int]], list[Steps], Steps | None]:
        """The keys in each layer, each layer's top, and what was reserved."""
        memory, owner, key_of = memory_changes(recording), self._owner, attrgetter(self._stacking)
        sizes: defaultdict[int, int] = defaultdict(int)
        for account, size in zip(memory.held.accounts, memory.held.allocated.tolist(), strict=True):
            if owner.includes(account):
                sizes[key_of(account)] += size
        layers = [[key] for key in sorted(sizes)]
        if len(layers) > MOST_LAYERS:
            by_size = sorted(sorted(sizes), key=sizes.__getitem__)
            layers = [*([key] for key in sorted(by_size[1 - MOST_LAYERS :])), by_size[: 1 - MOST_LAYERS]]
        tops, below = [], set[int]()
        for level, keys in enumerate(layers):
            below.update(keys)
            tops.append(self._tops[level].advance(memory.held, lambda a: owner.includes(a) and key_of(a) in below))
        # A cache is no thread's.
        has_cache = not owner.thread and any(account.is_segment for account in memory.driver.accounts)
        return layers, tops, self._reserved.advance(memory.driver, owner.includes) if has_cache else None


def memory_history(recording: Recording, owner: Owner, stacking: str, nvml: tuple[Steps, str]) -> MemoryHistory:
    start = partial(_Stack, owner, stacking)
    members, tops, reserved = recording.follow("memory stack", BUFFER_TABLES, start, _Stack.advance, owner, stacking)
    name = {"kind": lambda _, key: Kind(key).label, "context": context_label, "thread": thread_label}[stacking]
    layers = [
        Layer(
            f"{len(keys)} others" if keys[1:] else name(recording, keys[0]),
            keys[0] if stacking == "kind" else level,
            top,
        )
        for level, (keys, top) in enumerate(zip(members, tops, strict=True))
    ]
    peak, peak_time = (tops[-1].peak, tops[-1].peak_time) if tops else (0, 0)
    return MemoryHistory(layers, reserved, peak, peak_time, *nvml)


def _labels(recording: Recording, rows: Columns, stacking: str) -> tuple[list[str], NDArray[np.int32]]:
    """Each distinct value's label, and the index of each buffer's value."""
    catalog = recording.catalog
    name: Callable[[int], str] = {
        "role": lambda role: role_of(role).key,
        "module": lambda module: module_family(catalog.names.get(module, "")) or _NO_MODULE,
        "line": lambda stack: site_of(catalog.frames(stack)).place,
    }[stacking]
    values, codes = combinations(rows["stack" if stacking == "line" else stacking])
    return [name(value) for (value,) in values], codes


def restacked(recording: Recording, history: MemoryHistory, owner: Owner, stacking: str) -> MemoryHistory:
    """By one of `BY_LABEL`. Those that hold the most at the peak get layers of their own."""
    rows = held_buffers(recording)
    needed = {name: rows[name] for name in ("start", "end", "until", "size", "stack", "role", "module")}
    rows = taken(needed, (rows["until"] != NEVER_HELD) & owner.mask(rows))
    labels, codes = _labels(recording, rows, stacking)
    sizes, at_peak = rows["size"].astype(np.int64), Counter[str]()
    for label, size in zip(labels, np.bincount(codes, sizes * live_at(rows, history.peak_time)).tolist(), strict=True):
        at_peak[label] += size
    names = [role.key for role in ROLE_ORDER] if stacking == "role" else [name for name, _ in at_peak.most_common()]
    if len(names) > MOST_LAYERS:
        names[MOST_LAYERS - 1 :] = [f"{len(names) - MOST_LAYERS + 1} others"]
    levels = np.array([names.index(label) if label in names else len(names) - 1 for label in labels], np.uint8)[codes]
    freed = rows["end"] != NO_TIME
    times = np.concatenate([rows["until"][freed], rows["start"]])  # at one instant, frees come first
    order = np.argsort(times, kind="stable")
    amounts, changed = (np.concatenate([own[freed] * sign, own])[order] for own, sign in ((sizes, -1), (levels, 1)))
    times = times[order]
    layers = [
        Layer(names[level], level, Steps.of(times, np.cumsum(amounts * (changed <= level))))
        for level in distinct(levels).tolist()
    ]
    return replace(history, layers=layers)


def nvml_usage(recording: Recording) -> tuple[Steps, str]:
    samples = recording.written("samples").read(["time", "used", "program_used", "uuid"])
    order = np.argsort(samples["time"], kind="stable")
    samples = {name: values[order] for name, values in samples.items()}
    of_program = bool((samples["program_used"] != NO_TIME).any()) and not recording.manifest.merged
    used = (samples["program_used"] if of_program else samples["used"]).clip(min=0)
    times, total = samples["time"], np.zeros(len(used), np.int64)
    for gpu in distinct(samples["uuid"]):
        own = samples["uuid"] == gpu
        total += Steps.of(times[own], used[own]).at(times)
    known = np.cumsum(total) > 0  # until then, NVML had not noticed the program
    return Steps.of(times[known], total[known]), "this program" if of_program else "whole GPU"
