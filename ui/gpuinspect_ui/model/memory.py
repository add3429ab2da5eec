"""Bytes in use over time, stacked by kind, context or thread."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Kind
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.owners import Owner, context_label, thread_label
from gpuinspect_ui.model.steps import Steps, distinct, groups

STACKINGS = ("kind", "context", "thread")
MOST_LAYERS = 6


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


def memory_history(recording: Recording, buffers: Buffers, owner: Owner, stacking: str = "kind") -> MemoryHistory:
    owned, keys = owner.mask(buffers.rows), buffers.rows[stacking]
    held = owned & buffers.is_held
    changes, members = buffers.held_changes.only(owned), distinct(keys[held]).tolist()
    shown = members
    if len(shown) > MOST_LAYERS:
        sizes = {key: int(buffers.rows["size"][rows].sum()) for key, rows in groups(keys, np.flatnonzero(held))}
        shown = sorted(sorted(members, key=sizes.__getitem__)[1 - MOST_LAYERS :])
    levels = np.full(len(buffers), len(shown), np.uint8)
    for level, key in enumerate(shown):
        levels[keys == key] = level
    name = {"kind": lambda _, key: Kind(key).label, "context": context_label, "thread": thread_label}[stacking]
    labels = [name(recording, key) for key in shown]
    labels += [f"{len(members) - len(shown)} others"] * (len(members) > len(shown))
    layers, levels = [], levels[changes.rows]
    for level, label in enumerate(labels):
        totals = np.where(levels <= level, changes.amounts, 0)
        top = Steps(changes.times, np.cumsum(totals, out=totals))
        layers.append(Layer(label, shown[level] if stacking == "kind" else level, top))
    history = MemoryHistory(layers, None, 0, 0, *_nvml_usage(recording))
    if layers:
        total = layers[-1].top
        history = replace(history, peak=total.peak, peak_time=int(total.times[total.values.argmax()]))
    if buffers.has_pools and not owner.thread:  # a cache is no thread's
        reserved = buffers.driver_changes.only(owned)
        history = replace(history, reserved=Steps(reserved.times, np.cumsum(reserved.amounts)))
    return history


def _nvml_usage(recording: Recording) -> tuple[Steps, str]:
    samples = recording.columns("samples", "time", "used", "program_used", "uuid")
    order = np.argsort(samples["time"], kind="stable")
    samples = {name: values[order] for name, values in samples.items()}
    of_program = bool((samples["program_used"] != NO_TIME).any()) and not recording.manifest.merged
    used = (samples["program_used"] if of_program else samples["used"]).clip(min=0)
    times, total = samples["time"], np.zeros(len(used), np.int64)
    for uuid in set(samples["uuid"]):
        own = samples["uuid"] == uuid
        total += Steps(times[own], used[own]).at(times)
    known = np.cumsum(total) > 0  # until then, NVML had not noticed the program
    return Steps(times[known], total[known]), "this program" if of_program else "whole GPU"
