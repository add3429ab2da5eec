"""A stop point: one call or host access, named so that another run of the same command can find it again."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.events import Op
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.recording import Recording

_TEXT = re.compile(r"(.+?)(?:#([1-9][0-9]{0,17}))?(?:@([0-9a-f]{12})(?:/([0-9]{1,9}))?)?")
_LINE = re.compile(r"[^#]+:[1-9][0-9]*")
BLOCK_FREE = " free"  # after a pool's name, which alone stands for its allocations
_WITHOUT_A_CALL = (Op.HOST_ACCESS, Op.BLOCK_ALLOCATE, Op.BLOCK_FREE)
_INSIDE_KERNELS = (Op.KERNEL_ACCESS, Op.FOOTPRINT)


def _call_path(frames: Sequence[Frame], call: str) -> str:
    """A hash without addresses, which change from run to run, and without libraries' frames, which may."""
    own = [frame for frame in frames if frame.owner == "user"] or [frame for frame in frames if frame.owner != "cuda"]
    return hashlib.sha256("\n".join([call, *(frame.place for frame in own)]).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class StopPoint:
    """As text: `FILE:LINE[#OCCURRENCE][@CALL_PATH[/RANK]]`."""

    place: str
    occurrence: int = 1  # in its process
    call_path: str = ""  # without one, every call and host access on the line counts
    rank: int | None = None

    def __str__(self) -> str:
        rank = "" if self.rank is None else f"/{self.rank}"
        return f"{self.place}#{self.occurrence}" + (self.call_path and f"@{self.call_path}{rank}")

    @staticmethod
    def parse(text: str) -> StopPoint:
        found = _TEXT.fullmatch(text)
        if not found or not (found[3] or _LINE.fullmatch(found[1])):
            raise GpuInspectError(f"{text!r} is not a stop point: write FILE:LINE, or FILE:LINE#N for the Nth time")
        return StopPoint(found[1], int(found[2] or 1), found[3] or "", int(found[4]) if found[4] else None)

    def matches(self, frames: Sequence[Frame], call: str, rank: int | None) -> bool:
        """`call` is empty for a host access."""
        if self.call_path:
            return self.rank in (None, rank) and _call_path(frames, call) == self.call_path
        file, _, line = self.place.rpartition(":")
        parts = PurePosixPath(file).parts
        return any(
            frame.line == int(line) and PurePosixPath(frame.file).parts[-len(parts) :] == parts for frame in frames
        )


def stop_point_of(recording: Recording, finding: Finding) -> StopPoint:
    """The call or host access that a finding points at. Raises GpuInspectError if the trace cannot tell which it is.

    It reads columns of all events, so it may take a moment.
    """
    if recording.dropped:
        raise GpuInspectError(
            "this trace lacks its earliest events, so its calls cannot be counted: raise --max-events"
        )
    names = ("process", "op", "thread", "stack", "node_stack", "api", "correlation", "start")
    table, catalog = recording.table("events", *names), recording.catalog
    events = {name: table[name].to_numpy() for name in names}
    is_single = np.isin(events["op"], _WITHOUT_A_CALL)
    can_stop = (is_single | (events["correlation"] != 0)) & ~np.isin(events["op"], _INSIDE_KERNELS)
    can_stop &= (events["process"] == finding.process) & (events["stack"] != 0)
    # A line inside a kernel is no place to stop at. The launch follows it in the story.
    for place in (place for place in finding.places if place.stack):
        is_there = can_stop & ((events["stack"] == place.stack) | (events["node_stack"] == place.stack))
        is_there &= (events["start"] <= place.time) & ((events["thread"] == place.thread) | (not place.thread))
        if len(rows := np.flatnonzero(is_there)):
            row = rows[::-1][events["start"][rows[::-1]].argmax()]
            break
    else:
        raise GpuInspectError("this finding is not at a call or a host access that a run can stop at")
    stack, api = int(events["stack"][row]), int(events["api"][row])
    call = catalog.names.get(api, "") + BLOCK_FREE * int(events["op"][row] == Op.BLOCK_FREE)
    path = _call_path(catalog.frames(stack), call)
    earlier = can_stop & (events["api"] == api) & (events["op"] == events["op"][row])
    earlier &= events["start"] <= events["start"][row]
    alike = [one for one in np.unique(events["stack"][earlier]) if _call_path(catalog.frames(int(one)), call) == path]
    earlier &= np.isin(events["stack"], alike)
    count = np.count_nonzero(earlier & is_single) + len(np.unique(events["correlation"][earlier & ~is_single]))
    location, process = catalog.location(stack), catalog.processes.get(finding.process)
    return StopPoint(location.place if location else "?", int(count), path, process.rank if process else None)
