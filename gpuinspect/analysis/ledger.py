"""What the analysis has to say: rows for the derived tables, and the findings. Shared by all processes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gpuinspect.trace.findings import SEVERITIES, WITHDRAWN, Finding
from gpuinspect.trace.schema import TABLES, from_rows

MOST_FINDINGS = 2000


class Ledger:
    def __init__(self) -> None:
        self.rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._ids: dict[str, itertools.count[int]] = defaultdict(lambda: itertools.count(1))
        self._findings: dict[Hashable, Finding] = {}
        self._changed: set[Hashable] = set()
        self._remarks: dict[Hashable, tuple[int, int, bool, str]] = {}

    def next_id(self, table: str) -> int:
        return next(self._ids[table])

    def finding(self, key: Hashable) -> Finding | None:
        return self._findings.get(key)

    def put(self, key: Hashable, finding: Finding | None) -> None:
        """Replaces what is known under the key. None takes it back."""
        known = self._findings.get(key)
        if finding is None:
            if known:
                self.rows["findings"].append((known.id, known.time, known.rule, WITHDRAWN, ""))
                del self._findings[key]
        elif not known and len(self._findings) >= MOST_FINDINGS:
            self.remark("too many", finding.time, f"only the first {MOST_FINDINGS:,} findings are kept", gap=True)
        elif (finding := replace(finding, id=known.id if known else self.next_id("findings"))) != known:
            self._findings[key] = finding
            self._changed.add(key)

    def add(self, key: Hashable, finding: Finding) -> None:
        """One more occurrence. The first one of the gravest severity tells the story."""
        known = self._findings.get(key)
        self.put(key, combined(known, finding) if known else finding)

    def repeat(self, key: Hashable) -> bool:
        """Counts one more occurrence without the cost of telling its story. False if there is none yet."""
        if known := self._findings.get(key):
            self._findings[key] = replace(known, count=known.count + 1)
            self._changed.add(key)
        return known is not None

    def remark(self, key: Hashable, time: int, text: str, gap: bool = False) -> None:
        """Says one thing per key. An empty text takes it back."""
        known = self._remarks.get(key)
        if text != (known[3] if known else ""):
            self._remarks[key] = (*(known[:2] if known else (self.next_id("remarks"), time)), gap, text)
            self.rows["remarks"].append(self._remarks[key])

    def take_tables(self) -> dict[str, pa.Table]:
        for finding in filter(None, map(self._findings.get, self._changed)):
            self.rows["findings"].append((finding.id, finding.time, finding.rule, finding.severity, finding.encode()))
        self._changed.clear()
        tables = {name: from_rows(name, self.rows[name]) for name in TABLES if self.rows.get(name)}
        for rows in self.rows.values():
            rows.clear()
        return tables


def combined(first: Finding, second: Finding) -> Finding:
    graver = second if SEVERITIES.index(second.severity) < SEVERITIES.index(first.severity) else first
    return replace(graver, count=first.count + second.count)
