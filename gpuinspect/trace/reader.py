"""Reads a trace by walking its zip's local headers, so that a growing, cut or damaged file opens too."""

from __future__ import annotations

import os
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from gpuinspect.errors import TraceError
from gpuinspect.trace import header
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import FORMAT_VERSION, TABLES, from_columns
from gpuinspect.wording import counted

_LOCAL_HEADER = struct.Struct("<4s4xH4xIIIHH")
_SIGNATURE = b"PK\x03\x04"
_CHUNK_NAME = re.compile(r"(\w+)/(\d{6,12})\.parquet")
_MEMBER_START = re.compile(rb"PK\x03\x04.{26}(\w{1,32}/\d{6,12}\.parquet|end\.json)", re.DOTALL)
_SEARCH_BYTES = 1 << 20
_NULLABLE = {"end", "rank", "program_used", "utilization", "line"}
# The one kind of damage that a new analysis repairs.
OUTDATED = "another version of gpuinspect analysed the trace, and part of that could not be read"


class _OutdatedChunk(Exception):
    """Whole, but derived by an analysis that had other columns."""


class TraceReader:
    """Call `poll` for what has been appended since the last call, and `recording` for all of it so far."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.exists() and not path.is_file():
                raise TraceError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}, not a trace")
            self._file = path.open("rb", buffering=0)
        except OSError as error:
            raise TraceError(f"cannot read {path}: {error.strerror}") from None
        self._offset = 0
        self._lost_chunks = 0
        self._is_outdated = False
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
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

    def poll(self) -> bool:
        before = self._offset
        for name, chunk in self.chunks():
            self._tables[name].append(chunk)
            if len(self._tables[name]) > 64:
                self._tables[name] = [pa.concat_tables(self._tables[name]).combine_chunks()]
        return self._offset != before

    def recording(self, live: bool = False) -> Recording:
        """`live`: a collector is still writing, so a missing end is no sign of damage."""
        damage = [f"{counted(self._lost_chunks, 'part')} of the file could not be read"] if self._lost_chunks else []
        damage += [OUTDATED] if self._is_outdated else []
        tables = {name: tuple(chunks) for name, chunks in self._tables.items()}
        return Recording(self.manifest, tables, self.ending, tuple(damage), live and self.ending is None)

    def chunks(self) -> Iterator[tuple[str, pa.Table]]:
        """The chunks that have not been read yet, without keeping them."""
        while self.ending is None and (member := self._next_member()):
            name, data = member
            try:
                if name == header.ENDING:
                    self.ending = header.decode(Ending, data)
                elif (found := _CHUNK_NAME.fullmatch(name)) and found[1] in TABLES:
                    yield found[1], _parse_chunk(found[1], data, bool(self.manifest.source))
            except _OutdatedChunk:
                self._is_outdated = True
            except (ValueError, KeyError, OSError, RecursionError, pa.ArrowException):
                self._lost_chunks += 1

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(max(0, min(size, os.fstat(self._file.fileno()).st_size - offset)))

    def _member_at(self, offset: int) -> tuple[str, bytes, int] | None:
        head = self._read(offset, _LOCAL_HEADER.size)
        if len(head) < _LOCAL_HEADER.size:
            return None
        signature, method, checksum, stored_size, size, name_size, extra_size = _LOCAL_HEADER.unpack(head)
        if signature != _SIGNATURE or method or stored_size != size or not size:
            return None
        name = self._read(offset + len(head), name_size).decode(errors="replace")
        start = offset + len(head) + name_size + extra_size
        data = self._read(start, size)
        return (name, data, start + size) if len(data) == size and zlib.crc32(data) == checksum else None

    def _member_after(self, offset: int) -> tuple[str, bytes, int] | None:
        while block := self._read(offset, _SEARCH_BYTES + 128):
            for found in _MEMBER_START.finditer(block):
                if member := self._member_at(offset + found.start()):
                    return member
            offset += _SEARCH_BYTES
        return None

    def _next_member(self) -> tuple[str, bytes] | None:
        member = self._member_at(self._offset)
        skipped = False
        if member is None:
            # Not damage unless something whole follows: the collector may be writing this very member.
            later = self._member_after(self._offset + 1)
            member = self._member_at(self._offset) if later else None
            skipped, member = member is None, member or later
        if member is None:
            return None
        name, data, self._offset = member
        found = _CHUNK_NAME.fullmatch(name)
        # A flipped bit in a member's name escapes the checksum.
        misnamed = name != header.ENDING and not (found and found[1] in TABLES)
        self._lost_chunks += skipped or misnamed
        return name, data

    def _read_manifest(self) -> Manifest:
        start = self._read(0, _LOCAL_HEADER.size + len(header.MANIFEST))
        if not start:
            raise TraceError(f"{self.path} is empty")
        if not start.startswith(_SIGNATURE) or not start.endswith(header.MANIFEST.encode()):
            raise TraceError(f"{self.path} is not a gpuinspect trace, or its first bytes are damaged")
        member = self._member_at(0)
        try:
            if member is None:
                raise ValueError("its checksum is wrong")
            manifest = header.decode(Manifest, member[1])
        except (ValueError, RecursionError):
            raise TraceError(f"{self.path} cannot be opened: its manifest is cut short or damaged") from None
        if b'"gputrace"' not in member[1]:
            raise TraceError(f"{self.path} is not a gpuinspect trace")
        if manifest.version > FORMAT_VERSION:
            raise TraceError(
                f"{self.path} has format version {manifest.version}, and this gpuinspect reads up to "
                f"{FORMAT_VERSION}: upgrade gpuinspect to open it"
            )
        self._offset = member[2]
        return manifest


def _parse_chunk(name: str, data: bytes, imported: bool = False) -> pa.Table:
    schema = TABLES[name].schema
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    if imported:  # no analysis can make its tables again, so a column added since then is left blank
        table = from_columns(name, {column: table[column] for column in table.column_names})
    if TABLES[name].derived and not set(schema.names) <= set(table.column_names):
        raise _OutdatedChunk
    table = table.select(schema.names).cast(schema)
    if any(table[column].null_count for column in schema.names if column not in _NULLABLE):
        raise ValueError("a required value is missing")
    return table


def read_trace(path: Path) -> Recording:
    """The trace as it was saved. `gpuinspect.opening.open_trace` also brings its findings up to date."""
    with TraceReader(path) as reader:
        reader.poll()
        return reader.recording()
