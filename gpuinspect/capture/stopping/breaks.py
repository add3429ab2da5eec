"""Which findings stop the program."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from gpuinspect.analysis.analyzer import Analyzer
from gpuinspect.suppressions import Suppression
from gpuinspect.trace.findings import SEVERITIES, Finding


class Breaks:
    """Each finding stops it once, however often it repeats."""

    def __init__(self, analyzer: Analyzer, conditions: Sequence[str], suppressions: Sequence[Suppression]) -> None:
        self._analyzer, self._conditions, self._suppressions = analyzer, frozenset(conditions), suppressions
        self._lock = threading.RLock()
        self._passed: set[int] = set()

    def change(self, conditions: Sequence[str]) -> None:
        """What has been found by now stops it only if it was about to."""
        with self._lock:
            due = {finding.id for finding in self.due()}
            self._conditions = frozenset(conditions)
            self._passed |= {finding.id for finding in self.due()} - due

    def due(self) -> list[Finding]:
        with self._lock:
            return [finding for finding in self._analyzer.findings() if self._is_due(finding)]

    def take(self, process: int) -> Finding | None:
        """The gravest that is due in a process. The others show at the same stop."""
        if self._analyzer.may_be_polling(process):
            return None
        with self._lock:
            due = [finding for finding in self.due() if finding.process == process]
            self._passed |= {finding.id for finding in due}
        return min(due, key=lambda finding: (SEVERITIES.index(finding.severity), finding.id), default=None)

    def _is_due(self, finding: Finding) -> bool:
        is_wanted = finding.rule in self._conditions or (finding.severity == "error" and "error" in self._conditions)
        if not is_wanted or finding.id in self._passed:
            return False
        frames = self._analyzer.catalog.frames(finding.places[0].stack)
        return not any(suppression.matches(finding, frames) for suppression in self._suppressions)
