"""Asks whether this machine can record. Loading the driver can take seconds, so a thread does it."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from gpuinspect.capture.readiness import CUPTI_CHECK, Check, check_machine


@dataclass(frozen=True)
class Machine:
    checks: list[Check]

    @property
    def obstacle(self) -> str | None:
        """Why no program can be recorded. Missing CUPTI is no such reason, since a program may bring its own."""
        failed = (check for check in self.checks if check.required and not check.ok and check.subject != CUPTI_CHECK)
        return next((check.detail for check in failed), None)


class MachineProbe(QObject):
    finished = Signal(Machine)

    def start(self) -> None:
        threading.Thread(target=self._probe, name="gpuinspect machine check", daemon=True).start()

    def _probe(self) -> None:
        try:
            checks = check_machine()
        except Exception as error:  # a broken driver must not keep anyone from viewing traces
            checks = [Check("Machine", False, f"it could not be checked: {error}", required=False)]
        with contextlib.suppress(RuntimeError):  # the window has closed meanwhile
            self.finished.emit(Machine(checks))
