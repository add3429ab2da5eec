"""Finds the whole members of a trace's zip, in the order in which they were written."""

from __future__ import annotations

import lzma
import os
import re
import struct
import zipfile
import zlib
from typing import IO, NamedTuple

from gpuinspect.trace.dropped import DROPPED
from gpuinspect.trace.header import ENDING, MANIFEST

CHUNK_NAME = re.compile(r"(\w+)/(\d{6,12})\.parquet", re.ASCII)
SIGNATURE = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s4xH4xIIIHH")
_MEMBER_START = re.compile(rb"PK\x03\x04.{26}(\w{1,32}/\d{6,12}\.parquet|end\.json|dropped\.json)", re.DOTALL)
_SEARCH_BYTES = 1 << 20
_MOST_INFLATION = 100  # Parquet is compressed already
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    struct.error,
)


class Member(NamedTuple):
    name: str
    data: bytes | None  # None if it is damaged, and then the name may be too


class _Header(NamedTuple):
    name: str
    checksum: int
    start: int  # of the data
    size: int  # 0 unless it is stored as we store it


class WalkedZip:
    """Goes by the local headers, so that a growing, cut or damaged file can be read too."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offset = 0

    def next_member(self) -> Member | None:
        found = self._member_at(self._offset)
        if not found:
            # Not damage unless something whole follows: the collector may be writing this very member.
            later = self._start_after(self._offset + 1)
            if later is None:
                return None
            if not (found := self._member_at(self._offset)):
                damaged, self._offset = self.header_at(self._offset), later
                return Member(damaged.name if damaged and damaged.start + damaged.size == later else "", None)
        member, self._offset = found
        return member

    def header_at(self, offset: int) -> _Header | None:
        head = self._read(offset, _LOCAL_HEADER.size)
        if len(head) < _LOCAL_HEADER.size or not head.startswith(SIGNATURE):
            return None
        _, method, checksum, stored_size, size, name_size, extra_size = _LOCAL_HEADER.unpack(head)
        name = self._read(offset + len(head), name_size).decode(errors="replace")
        start = offset + len(head) + name_size + extra_size
        return _Header(name, checksum, start, 0 if method or stored_size != size else size)

    def _read(self, offset: int, size: int) -> bytes:
        size = min(size, os.fstat(self._file.fileno()).st_size - offset)
        if offset < 0 or size <= 0:
            return b""
        self._file.seek(offset)
        return self._file.read(size)

    def _member_at(self, offset: int) -> tuple[Member, int] | None:
        header = self.header_at(offset)
        if not header or not header.size:
            return None
        data = self._read(header.start, header.size)
        whole = len(data) == header.size and zlib.crc32(data) == header.checksum
        return (Member(header.name, data), header.start + header.size) if whole else None

    def _start_after(self, offset: int) -> int | None:
        while block := self._read(offset, _SEARCH_BYTES + 128):
            for found in _MEMBER_START.finditer(block):
                if self._member_at(offset + found.start()):
                    return offset + found.start()
            offset += _SEARCH_BYTES
        return None


def _place(name: str) -> tuple[int, int] | None:
    """Where a member belongs in the order of writing. None for what is no part of a trace."""
    if chunk := CHUNK_NAME.fullmatch(name):
        return 2, int(chunk[2])
    return {MANIFEST: (0, 0), DROPPED: (1, 0), ENDING: (3, 0)}.get(name)


class RepackedZip:
    """A trace that was unzipped and zipped again: compressed, in any order, and perhaps inside a folder."""

    def __init__(self, archive: zipfile.ZipFile, folder: str) -> None:
        self._archive, self._folder = archive, folder
        names = (name.removeprefix(folder) for name in archive.namelist() if name.startswith(folder))
        self._waiting = sorted({(place, name) for name in names if (place := _place(name))}, reverse=True)

    def next_member(self) -> Member | None:
        if not self._waiting:
            return None
        name = self._waiting.pop()[1]
        entry = self._archive.getinfo(self._folder + name)
        try:
            if entry.file_size > _MOST_INFLATION * entry.compress_size + _SEARCH_BYTES:
                return Member(name, None)
            with self._archive.open(entry) as member:
                return Member(name, member.read(entry.file_size + 1))
        except _ZIP_ERRORS:
            return Member(name, None)


def open_members(file: IO[bytes]) -> WalkedZip | RepackedZip:
    walked = WalkedZip(file)
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS:
        return walked
    manifest = min((name for name in archive.namelist() if name.rpartition("/")[2] == MANIFEST), key=len, default="")
    # The local headers decide, so that damage to the directory alone costs nothing.
    headers = filter(None, map(walked.header_at, sorted(entry.header_offset for entry in archive.infolist())))
    places = [_place(header.name) if header.size else None for header in headers]
    if not manifest or places == sorted(filter(None, places)):
        return walked
    return RepackedZip(archive, manifest.removesuffix(MANIFEST))
