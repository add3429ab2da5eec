"""Reads an SQLite file that cannot be trusted: plain scans of stored columns, so none of its own SQL ever runs."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuinspect.importers.formats import Unreadable

_LONGEST_VALUE = 64 << 20
_SMALLEST_ROW = 4  # bytes; damaged pages can lead to the same rows again and again
_FAILURES = (sqlite3.Error, UnicodeError)


class Tables:
    def __init__(self, path: Path) -> None:
        self.damage: list[str] = []
        self._size = path.stat().st_size
        with path.open("rb") as file:
            header = file.read(100)
        page_size = int.from_bytes(header[16:18])
        expected = (65536 if page_size == 1 else page_size) * int.from_bytes(header[28:32])
        self._cut = self._size < expected or len(header) < 100
        if self._cut:
            self.damage.append(f"the file is cut short: it has {self._size:,} of {expected:,} bytes")
        log = path.with_name(f"{path.name}-wal")
        if log.is_file() and log.stat().st_size:
            self.damage.append("a program is still writing the file, and its latest changes are missing")
        self._database = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
        self._database.text_factory = lambda data: data.decode(errors="replace")
        self._database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        self.names: set[str] = set()
        try:
            # The first makes SQLite read a file that is shorter than its header says.
            for setting in (f"writable_schema={int(self._cut)}", "trusted_schema=OFF", "cell_size_check=ON"):
                self._database.execute(f"PRAGMA {setting}")
            for (name,) in self._database.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
            ):
                self.names |= {name} if isinstance(name, str) else set()
        except _FAILURES:
            if not (self._cut and self.names):
                self.close()
                cause = "was cut short" if self._cut else "is damaged"
                raise Unreadable(f"is an SQLite file that {cause}: its list of tables cannot be read") from None
            self.damage.append(f"the list of tables is cut too: those after the first {len(self.names):,} are missing")

    def close(self) -> None:
        self._database.close()

    def rows(self, table: str, required: str, optional: str = "") -> Iterator[tuple[Any, ...]]:
        """The named columns, with None for an optional one that this version lacks. A missing table is empty."""
        if table not in self.names:
            return
        count = 0
        try:
            present = {row[1] for row in self._database.execute(f"PRAGMA table_info({table})")}  # no generated ones
            if missing := [name for name in required.split() if name not in present]:
                self.damage.append(f"the table {table} was left out, since it has no column {missing[0]}")
                return
            columns = (f'"{name}"' if name in present else "NULL" for name in f"{required} {optional}".split())
            for row in self._database.execute(f"SELECT {', '.join(columns)} FROM {table} NOT INDEXED"):
                count += 1
                if count * _SMALLEST_ROW > self._size:
                    raise Unreadable(f"is a damaged SQLite file: its table {table} has no end")
                yield row
        except _FAILURES:
            self.damage.append(f"the table {table} is damaged or cut: rows after the first {count:,} are missing")
