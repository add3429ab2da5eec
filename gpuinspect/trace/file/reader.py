"""Reads a trace that is whole, growing, cut or damaged."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Self

import pyarrow as pa

from gpuinspect.errors import TraceError
from gpuinspect.trace import header
from gpuinspect.trace.chunks import BULKY, LARGE_ROWS, UNREADABLE, Chunk, OutdatedChunk, PackedChunk, pack, parse
from gpuinspect.trace.columns import ColumnStore, TableSoFar
from gpuinspect.trace.dropped import DROPPED, FINAL_ANALYSIS, Dropped
from gpuinspect.trace.events import Op
from gpuinspect.trace.file.zip_members import CHUNK_NAME, SIGNATURE, open_members
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.memo import Memo
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import FORMAT_VERSION, TABLES, from_columns
from gpuinspect.wording import counted

_MOST_SMALL_CHUNKS = 32
_WORTH_KEEPING_PACKED = 500  # rows
# The one kind of damage that a new analysis repairs.
OUTDATED = "another version of gpuinspect analysed the trace, and part of that could not be read"


class _GrowingTable:
    """Merges the small chunks of a live trace as they come, and packs them once they are many rows."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._large: list[Chunk] = []
        self._small: list[pa.Table] = []
        self._store = ColumnStore(name)
        self._so_far: TableSoFar | None = None

    def so_far(self) -> TableSoFar:
        if self._so_far is None:
            self._so_far = TableSoFar((*self._large, *self._small), self._store)
        return self._so_far

    def append(self, chunk: Chunk) -> None:
        if not isinstance(chunk, PackedChunk):
            self._small.append(chunk)
        rows = sum(table.num_rows for table in self._small)
        if isinstance(chunk, PackedChunk) or rows >= LARGE_ROWS:
            if rows:
                table = pa.concat_tables(self._small).combine_chunks()
                self._large.append(pack(self._name, table) if self._name in BULKY and rows >= LARGE_ROWS else table)
            self._large += [chunk] if isinstance(chunk, PackedChunk) else []
            self._small = []
        elif len(self._small) > _MOST_SMALL_CHUNKS:
            self._small = [pa.concat_tables(self._small).combine_chunks()]
        self._so_far = None


class TraceReader:
    """Call `poll` for what has been appended since the last call, and `recording` for all of it so far.

    The collector of a long run replaces the file now and then with a compact one. `poll` follows it there.
    """

    def __init__(self, path: Path, merging: bool = True) -> None:
        """`merging`: for a compact copy, a live run's chunks are decoded and merged, which is far slower."""
        self.path, self._merging = path, merging
        try:
            if self.path.exists() and not self.path.is_file():
                kind = "a folder" if self.path.is_dir() else "not a regular file"
                raise TraceError(f"{self.path} is {kind}, not a trace")
            self._file = self.path.open("rb", buffering=0)
        except OSError as error:
            raise TraceError(f"cannot read {self.path}: {error.strerror}") from None
        self._members_read = self._chunks_known = self._lost_parts = 0
        self._told_of_loss: set[object] | None = None  # processes, since events were last lost
        self._is_outdated = False
        self._dropped: Dropped | None = None
        self._tables = {name: _GrowingTable(name) for name in TABLES}
        self._memo: Memo = {}
        self.ending: Ending | None = None
        try:
            self.manifest = self._read_manifest()
        except TraceError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def poll(self, most_chunks: int | None = None) -> bool:
        before = self._members_read
        for name, chunk in islice(self.chunks(), most_chunks):
            self._tables[name].append(chunk)
        if self.ending is None and most_chunks is None and self._move_to_successor():
            self.poll()
            return True
        return self._members_read != before

    def recording(self, live: bool = False) -> Recording:
        """`live`: a collector is still writing, so a missing end is no sign of damage."""
        damage = [f"{counted(self._lost_parts, 'part')} of the file could not be read"] if self._lost_parts else []
        damage += [OUTDATED] if self._is_outdated else []
        tables = {name: chunks for name, table in self._tables.items() if (chunks := table.so_far())}
        live = live and self.ending is None
        return Recording(self.manifest, tables, self.ending, tuple(damage), live, None, self._dropped, self._memo)

    def chunks(self) -> Iterator[tuple[str, Chunk]]:
        """The chunks that have not been read yet, without keeping them."""
        while self.ending is None and (member := self._members.next_member()):
            self._members_read += 1
            found = CHUNK_NAME.fullmatch(member.name)
            name = found[1] if found and found[1] in TABLES else ""
            try:
                if member.data is None:
                    raise ValueError("its checksum is wrong")
                if found and name:
                    self._account_for(int(found[2]) - 1)
                    final = bool(self.manifest.source) or self.manifest.analysis_version == FINAL_ANALYSIS
                    chunk = parse(name, member.data, final, LARGE_ROWS if self._merging else _WORTH_KEEPING_PACKED)
                    self._chunks_known += 1
                    yield from self._loss_marks(chunk) if name == "events" else ()
                    yield name, chunk
                elif found and found[1] in self.manifest.tables:
                    self._account_for(int(found[2]) - 1)
                    self._chunks_known += 1
                else:
                    self._read_json(member.name, member.data)
            except OutdatedChunk:
                self._chunks_known += 1
                self._is_outdated = True
            except UNREADABLE:
                self._chunks_known += member.name != DROPPED
                self._lose(1, may_be_events=name in ("", "events"))

    def _read_json(self, name: str, data: bytes) -> None:
        if name == header.ENDING:
            self.ending = header.decode(Ending, data)
            if type(count := json.loads(data).get("chunks")) is int:
                self._account_for(count)
        elif name == DROPPED:
            self._dropped = Dropped.decode(data)
        else:
            raise ValueError("a flipped bit in a member's name escapes the checksum")

    def _account_for(self, count: int) -> None:
        """That many chunks were written before this point."""
        if count > self._chunks_known:
            self._lose(count - self._chunks_known, may_be_events=True)
            self._chunks_known = count

    def _lose(self, parts: int, may_be_events: bool) -> None:
        self._lost_parts += parts
        if may_be_events:
            self._told_of_loss = set()

    def _loss_marks(self, events: Chunk) -> Iterator[tuple[str, Chunk]]:
        """A new analysis must not take what follows a lost chunk at its word."""
        if self._told_of_loss is not None:
            table = events.select(["process", "start"])
            if processes := sorted(set(table["process"].unique().to_pylist()) - self._told_of_loss):  # type: ignore[type-var]
                self._told_of_loss.update(processes)
                same = {"op": Op.LOST, "start": table["start"][0].as_py(), "end": table["start"][0].as_py()}
                columns = {column: [value] * len(processes) for column, value in same.items()}
                yield "events", from_columns("events", {"process": processes, **columns})

    def _move_to_successor(self) -> bool:
        try:
            if os.path.samestat(self.path.stat(), os.fstat(self._file.fileno())):
                return False
            successor = TraceReader(self.path, self._merging)
        except (OSError, TraceError):
            return False
        if not self.manifest.started_ns or successor.manifest.started_ns != self.manifest.started_ns:
            successor.close()  # another run took the name
            return False
        self.close()
        vars(self).update(vars(successor))
        return True

    def _read_manifest(self) -> Manifest:
        start = self._file.read(64)
        if not start:
            raise TraceError(f"{self.path} is empty")
        foreign = TraceError(f"{self.path} is not a gpuinspect trace, or its first bytes are damaged")
        if not start.startswith(SIGNATURE):
            raise foreign
        self._members = open_members(self._file)
        name, data = self._members.next_member() or ("", None)
        if name != header.MANIFEST and header.MANIFEST.encode() not in start:
            raise foreign
        try:
            if name != header.MANIFEST or data is None:
                raise ValueError("its checksum is wrong")
            manifest = header.decode(Manifest, data)
        except (ValueError, RecursionError):
            raise TraceError(f"{self.path} cannot be opened: its manifest is cut short or damaged") from None
        if b'"gputrace"' not in data:
            raise TraceError(f"{self.path} is not a gpuinspect trace")
        if manifest.version > FORMAT_VERSION:
            raise TraceError(
                f"{self.path} has format version {manifest.version}, and this gpuinspect reads up to "
                f"{FORMAT_VERSION}: upgrade gpuinspect to open it"
            )
        return manifest


def read_trace(path: Path) -> Recording:
    """The trace as it was saved. `gpuinspect.opening.open_trace` also brings its findings up to date."""
    with TraceReader(path, merging=False) as reader:
        reader.poll()
        return reader.recording()
