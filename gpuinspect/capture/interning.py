"""Gives the names, kernels, stacks and threads of all processes their ids in the trace, and collects their rows."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from dataclasses import astuple
from pathlib import Path
from typing import Any

from gpuinspect.capture.accounts import current_accounts
from gpuinspect.trace.catalog import Frame

SOURCE_REACH = 12
_LARGEST_SOURCE, _LONGEST_LINE = 8 << 20, 400


class Definitions:
    """The threads of all processes share it. An id is never handed out before its rows are there to be taken."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._ids: dict[str, dict[object, int]] = defaultdict(dict)
        self._symbols: dict[int, set[str]] = defaultdict(set)
        self._source_files: dict[str, list[str]] = {}
        self._saved_lines: set[tuple[str, int]] = set()
        self._rows["accounts"] += current_accounts()

    def add_row(self, table: str, *row: object) -> None:
        with self._lock:
            self._rows[table].append(row)

    def take_rows(self) -> dict[str, list[tuple[Any, ...]]]:
        with self._lock:
            rows, self._rows = self._rows, defaultdict(list)
            return rows

    def id_of(self, table: str, key: object) -> tuple[int, bool]:
        """The id, and whether it is new."""
        with self._lock:
            ids = self._ids[table]
            new = key not in ids
            return ids.setdefault(key, len(ids) + 1), new

    def name(self, text: str) -> int:
        with self._lock:
            name_id, new = self.id_of("names", text)
            if new:
                self.add_row("names", name_id, text)
            return name_id

    def kernel(self, description: str) -> int:
        """From the recorder's text: the name, a line of size and type for each parameter, a zero, and its symbol."""
        description, _, symbol = description.partition("\0")
        with self._lock:
            kernel_id, new = self.id_of("kernels", description)
            self._symbols[kernel_id].add(symbol)
            if new:
                name, *lines = description.split("\n")
                parameters = [line.partition(" ") for line in lines]
                sizes = [int(size) % 2**32 if size.isascii() and size.isdigit() else 0 for size, _, _ in parameters]
                self.add_row("kernels", kernel_id, name, sizes, [kind for _, _, kind in parameters])
            return kernel_id

    def symbols_of(self, kernel: int) -> list[str]:
        """Static kernels of several files may be described alike."""
        with self._lock:
            return sorted(self._symbols[kernel])

    def stack(self, frames: list[Frame]) -> int:
        with self._lock:
            if not frames:
                return 0
            stack_id, new = self.id_of("frames", tuple(frames))
            if new:
                for frame in frames:
                    self.add_row("frames", stack_id, *astuple(frame))
                # An installed application has no frame of the user's own, and its findings point into it.
                outside_cuda = [frame for frame in frames if frame.owner != "cuda" and frame.line]
                for frame in [frame for frame in frames if frame.owner == "user"] or outside_cuda[:1]:
                    if frame.line:
                        self._save_source(frame.file, frame.line)
            return stack_id

    def define_source(self, file: str, text: str) -> None:
        """For code that is in no file."""
        with self._lock:
            if file not in self._source_files:
                self._source_files[file] = text.removesuffix("\n").replace("\r\n", "\n").split("\n")

    def _save_source(self, file: str, middle: int) -> None:
        if file not in self._source_files:
            self._source_files[file] = _read_lines(Path(file))
        lines = self._source_files[file]
        for number in range(max(1, middle - SOURCE_REACH), min(len(lines), middle + SOURCE_REACH) + 1):
            if (file, number) not in self._saved_lines:
                self._saved_lines.add((file, number))
                self.add_row("sources", file, number, lines[number - 1][:_LONGEST_LINE])


def _read_lines(path: Path) -> list[str]:
    try:
        if not path.is_file() or os.path.getsize(path) > _LARGEST_SOURCE:
            return []
        return path.read_text("utf-8-sig", errors="replace").removesuffix("\n").split("\n")
    except (OSError, ValueError):
        return []
