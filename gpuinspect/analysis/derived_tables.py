"""What the analysis has to say: rows for the derived tables, and the findings. Shared by all processes."""

from __future__ import annotations

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.findings import SEVERITIES, WITHDRAWN, Finding
from gpuinspect.trace.schema import TABLES, Mode, from_columns, from_rows

MOST_FINDINGS = 2000
_CODES = {"uint8": "B", "uint32": "I", "uint64": "Q", "int64": "q"}


@cache
def _layout(table: str) -> tuple[struct.Struct, np.dtype[Any]]:
    fields = [(field.name, _CODES[str(field.type)]) for field in TABLES[table].schema if str(field.type) in _CODES]
    return struct.Struct("<" + "".join(code for _, code in fields)), np.dtype([(n, f"<{code}") for n, code in fields])


class Ledger:
    def __init__(self) -> None:
        self.rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self.arguments = array("Q")  # for `uses`: the id of a launch, above that of a buffer that it was given
        self.report_count = 0
        self._packed: dict[str, list[bytes]] = defaultdict(list)
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self.last_ids: dict[str, int] = defaultdict(int)  # by table
        self._findings: dict[Hashable, Finding] = {}
        self._changed: set[Hashable] = set()
        self._remarks: dict[Hashable, tuple[int, int, bool, str]] = {}

    def next_id(self, table: str) -> int:
        self.last_ids[table] += 1
        return self.last_ids[table]

    def packed(self, table: str) -> tuple[Callable[..., bytes], list[bytes]]:
        """A quicker way to add many rows: pack their numbers, and append them. Text is left empty."""
        return _layout(table)[0].pack, self._packed[table]

    def add_columns(self, table: str, **columns: NDArray[Any]) -> None:
        """Rows that have an id, by which they are merged with the others."""
        if len(columns["id"]):
            self._tables[table].append(from_columns(table, columns))

    def add_arguments(self, launches: NDArray[np.int64], buffers: NDArray[np.int64]) -> None:
        self.arguments.frombytes((launches << 32 | buffers).tobytes())

    def finding(self, key: Hashable) -> Finding | None:
        return self._findings.get(key)

    def put(self, key: Hashable, finding: Finding | None) -> None:
        """Replaces what is known under the key. None takes it back."""
        known = self._findings.get(key)
        self.report_count += 1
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
        self.report_count += 1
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
        for name, packed in self._packed.items():
            if packed:
                records = np.frombuffer(b"".join(packed), _layout(name)[1])
                packed.clear()
                table = from_columns(name, {column: records[column].copy() for column in records.dtype.names or ()})
                tables[name] = pa.concat_tables([tables[name], table]) if name in tables else table
        for name, parts in self._tables.items():
            tables[name] = pa.concat_tables([*parts, tables[name]] if name in tables else parts).sort_by("id")
        self._tables.clear()
        if self.arguments:
            given = self._take_arguments()
            tables["uses"] = pa.concat_tables([given, tables["uses"]]).sort_by("work") if "uses" in tables else given
        for rows in self.rows.values():
            rows.clear()
        return {name: tables[name] for name in TABLES if name in tables}

    def _take_arguments(self) -> pa.Table:
        pairs = np.sort(np.array(self.arguments, np.uint64))
        del self.arguments[:]
        pairs = pairs[np.append(True, pairs[1:] != pairs[:-1]) & (pairs.astype(np.uint32) != 0)]
        mode = np.full(len(pairs), Mode.ARGUMENT, np.uint8)
        return from_columns("uses", {"work": pairs >> 32, "buffer": pairs.astype(np.uint32), "mode": mode})


def combined(first: Finding, second: Finding) -> Finding:
    graver = second if SEVERITIES.index(second.severity) < SEVERITIES.index(first.severity) else first
    return replace(graver, count=first.count + second.count)
