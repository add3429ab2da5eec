"""IPC handles, from the process that exports each to those that open it. The threads of all processes share this."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from gpuinspect.analysis.model import Buffer
from gpuinspect.trace.findings import Place


@dataclass
class Export:
    process: int
    place: Place
    buffer: Buffer | None  # None for an event
    freed: Place | None = None


@dataclass(frozen=True)
class Import:
    """The latest opening or use of a handle on one line."""

    process: int
    line: Hashable
    place: Place
    end: int
    has_failed: bool
    is_opening: bool


@dataclass
class Exports:
    """One process's analysis may be ahead of another's, so whichever learns the last fact draws the conclusion."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    exports: dict[int, Export] = field(default_factory=dict)  # by the handle's key
    imports: dict[int, dict[Hashable, Import]] = field(default_factory=dict)
    exits: dict[int, Place] = field(default_factory=dict)  # by process
    killed: set[int] = field(default_factory=set)  # those of them that left no word of their exit
