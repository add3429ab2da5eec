from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from gpuinspect.trace.recording import Recording

_BLOCK_BYTES = 4 << 20


def private_folder(resources: ExitStack) -> Path:
    """It goes with the other resources, or when the window is killed."""
    from gpuinspect.capture.launch.scratch import Scratch

    return resources.enter_context(closing(Scratch())).folder


class Source(ABC):
    """Only `stop` and the attributes are for the GUI thread. The rest may block, and may raise GpuInspectError."""

    path: Path  # of the trace file
    originals: tuple[Path, ...] = ()  # the files that were opened, of which `path` may be a converted copy
    title: str
    phase: str  # what is being done while there is nothing to show yet, as in "Opening a.gputrace"
    running = False  # until it ends by itself or is stopped
    is_replay = False
    trouble = ""  # what cut the recording short, once that has happened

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

    def copy_to(self, file: IO[bytes], advance: Callable[[float], None]) -> None:
        """Writes the trace. `advance` gets the fraction that is done."""
        with self.path.open("rb") as trace:
            size = self.path.stat().st_size
            while block := trace.read(_BLOCK_BYTES):
                file.write(block)
                advance(trace.tell() / size)
