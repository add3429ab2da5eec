from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path

from gpuinspect.trace.recording import Recording


class Source(ABC):
    """Only `stop` and the attributes are for the GUI thread. The rest may block, and may raise GpuInspectError."""

    path: Path  # of the trace file
    title: str
    running = False  # until it ends by itself or is stopped

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def poll(self) -> Recording | None:
        """The recording so far, or None if nothing has changed."""

    @abstractmethod
    def stop(self) -> None:
        """Asks for an early end. `running` says when that has come."""

    @abstractmethod
    def close(self) -> None:
        """Releases every process and file, whatever state they are in."""
