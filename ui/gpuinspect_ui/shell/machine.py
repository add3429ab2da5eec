"""Asks whether this machine can record. Loading the driver can take seconds, so a thread does it."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from gpuinspect.capture.toolkit.nvml import Gpu, Nvml, Usage
from gpuinspect.capture.toolkit.readiness import CUPTI_CHECK, Check, check_machine


@dataclass(frozen=True)
class Machine:
    checks: list[Check]
    gpus: list[tuple[Gpu, Usage | None]]

    @property
    def obstacle(self) -> str | None:
        """Why no program can be recorded. Missing CUPTI is no such reason, since a program may bring its own."""
        failed = (check for check in self.checks if check.required and not check.ok and check.subject != CUPTI_CHECK)
        return next((check.detail for check in failed), None)


class MachineProbe(QObject):
    finished = Signal(Machine)
    _thread: threading.Thread | None = None

    def start(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._probe, name="gpuinspect machine check", daemon=True)
            self._thread.start()

    def _probe(self) -> None:
        try:
            with contextlib.closing(Nvml()) as nvml:
                machine = Machine(check_machine(), [(gpu, nvml.usage(gpu.uuid, ())) for gpu in nvml.gpus()])
        except Exception as error:  # a broken driver must not keep anyone from viewing traces
            machine = Machine([Check("Machine", False, f"it could not be checked: {error}", required=False)], [])
        with contextlib.suppress(RuntimeError):  # the window has closed meanwhile
            self.finished.emit(machine)
