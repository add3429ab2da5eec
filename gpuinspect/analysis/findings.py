"""Where the rules of one process put what they find."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from gpuinspect.analysis.derived_tables import DerivedTables
from gpuinspect.analysis.model import Work
from gpuinspect.trace.findings import SEVERITIES, Finding


def combined(first: Finding, second: Finding) -> Finding:
    """The first one of the gravest severity tells the story."""
    graver = second if SEVERITIES.index(second.severity) < SEVERITIES.index(first.severity) else first
    return replace(graver, count=first.count + second.count)


class Findings:
    def __init__(self, tables: DerivedTables) -> None:
        self.get, self.put, self.remark = tables.finding, tables.put_finding, tables.remark
        self.explained_buffers: set[int] = set()  # ids of those that a finding already accounts for
        self.counted: list[Hashable] = []  # the keys that the present incident has counted towards
        self._has_trusted = False

    def note_trusted(self, work: Work) -> None:
        """Says, once, that a kernel was not reported because it is taken for a library's."""
        if work.signature and not self._has_trusted:
            self._has_trusted = True
            text = (
                f"kernels that are taken for a library's, {work.signature.kernel.short_name} first, reach a pool's "
                "freed blocks or padding, or are given pointers to them; libraries do that by design, so it is not "
                "reported"
            )
            self.remark("trusted", work.event.start, text)

    def add(self, key: Hashable, finding: Finding) -> None:
        """One more occurrence."""
        known = self.get(key)
        self.put(key, combined(known, finding) if known else finding)
        self.counted.append(key)

    def repeat(self, key: Hashable, times: int = 1) -> bool:
        """Counts more occurrences without the cost of telling their story. False if there is none yet."""
        if known := self.get(key):
            self.put(key, replace(known, count=known.count + times))
            self.counted.append(key)
        return known is not None
