"""Reads kernels' machine code when the analysis asks for it, and puts the answers into the trace."""

from __future__ import annotations

import contextlib
import threading
import time
from pathlib import Path

from gpuinspect.analysis.kernel_code.cubins import CubinFolder, NoDisassembler
from gpuinspect.analysis.kernel_code.facts import KernelFacts
from gpuinspect.capture.interning import Definitions

_SECONDS_AT_FIRST, _SHARE_OF_THE_RUN = 20.0, 0.1  # the checks of a process wait meanwhile
_UNREAD = "what some kernels do with their arguments is unknown, so races between kernels may have been missed: "


class MachineCode:
    """The threads of all processes share it."""

    def __init__(self, spool_folder: Path, definitions: Definitions) -> None:
        self._folder, self._definitions = spool_folder / "code", definitions  # where the recorder leaves the cubins
        with contextlib.suppress(OSError):
            self._folder.mkdir()
        self._cubins, self._lock = CubinFolder(self._folder), threading.Lock()
        self._began, self._spent = time.monotonic(), 0.0
        self._written: dict[int, KernelFacts | None] = {}
        self._gaps: set[str] = set()

    def read(self, kernel: int) -> KernelFacts | None:
        """The answer may get vaguer, as when Triton compiles another kernel of that name."""
        with self._lock:
            began = time.monotonic()
            facts = self._analyse(kernel)
            self._spent += time.monotonic() - began
            if kernel not in self._written or self._written[kernel] != facts:
                self._written[kernel] = facts
                self._definitions.add_row("kernel_code", kernel, facts.encode() if facts else "")
            return facts

    def _analyse(self, kernel: int) -> KernelFacts | None:
        if (self._folder / "incomplete").exists():
            return self._give_up("there was no room for their machine code (see TMPDIR and CUDA_MODULE_LOADING)")
        allowed = _SECONDS_AT_FIRST + _SHARE_OF_THE_RUN * (time.monotonic() - self._began)
        if self._spent > allowed and not self._written.get(kernel):
            return None if kernel in self._written else self._give_up("reading their machine code took too long")
        try:
            candidates = list(map(self._cubins.facts_of, self._definitions.symbols_of(kernel)))
        except NoDisassembler as error:
            return self._give_up(str(error))
        known = list(filter(None, candidates))
        return KernelFacts.common_to(known) if known and len(known) == len(candidates) else None

    def _give_up(self, reason: str) -> KernelFacts | None:
        if reason not in self._gaps:
            self._gaps.add(reason)
            self._definitions.add_row("gaps", 0, _UNREAD + reason, False)
        return None
