"""Which call paths hold more at the second run's peak than at the first's."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuinspect.trace.call_paths import call_path, frame_label, site_of
from gpuinspect.trace.catalog import Catalog, Frame
from gpuinspect.trace.query.holders import find_peak
from gpuinspect.trace.recording import Recording


@dataclass(frozen=True)
class PathChange:
    label: str
    frames: list[Frame]  # innermost first
    before: int
    after: int
    stack: int  # one of those with this path, in the second run; 0 if that has none


def _looks(catalog: Catalog, frame: Frame) -> Hashable:
    """The same though lines have shifted and folders have moved."""
    source = "".join(catalog.source_line(frame).split()) if frame.owner == "user" else ""
    return PurePosixPath(frame.file or frame.module).name, frame.function, source or frame.line or frame.offset


def _paths(run: Recording) -> dict[Hashable, tuple[str, list[Frame], int, int]] | None:
    """Each as far down as its site, since what lies below differs between versions of a library."""
    if not (peak := find_peak(run)):
        return {} if run.observed_cuda and not run.manifest.source else None
    found: dict[Hashable, tuple[str, list[Frame], int, int]] = {}
    for stack, size, _ in peak.holding.sums("stack"):
        frames, location = run.catalog.frames(stack), run.catalog.location(stack)
        site, path = site_of(frames), call_path(frames)
        path = path[: path.index(site.frame) + 1] if site.frame in path else path
        key = tuple(_looks(run.catalog, frame) for frame in path), site.callee
        caller = f", under {frame_label(location)}" if location and location != site.frame else ""
        found[key] = site.label + caller, path[::-1], size + (found[key][2] if key in found else 0), stack
    return found


def held_by_path(run: Recording) -> list[PathChange]:
    """What each path holds at the peak, as a growth from nothing. The largest first."""
    paths = [PathChange(label, frames, 0, size, stack) for label, frames, size, stack in (_paths(run) or {}).values()]
    return sorted(paths, key=lambda own: -own.after)


def path_changes(before: Recording, after: Recording) -> list[PathChange]:
    """The largest growth first. Empty if either run cannot say."""
    old, new = _paths(before), _paths(after)
    if old is None or new is None or before.manifest.why_no("stacks") or after.manifest.why_no("stacks"):
        return []
    changes = [
        PathChange(label, frames, old[key][2] if key in old else 0, *(new[key][2:] if key in new else (0, 0)))
        for key, (label, frames, *_) in (old | new).items()
    ]
    return sorted((own for own in changes if own.before != own.after), key=lambda own: own.before - own.after)
