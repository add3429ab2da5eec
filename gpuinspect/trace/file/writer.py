"""Writes a trace: a zip of stored members that is readable at every moment of its growth."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from gpuinspect.trace import header
from gpuinspect.trace.chunks import BULKY, Chunk, PackedChunk, pack
from gpuinspect.trace.cores import USABLE_CORES
from gpuinspect.trace.dropped import DROPPED, Dropped
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import FORMAT_VERSION, TABLES, join_chunks

CHUNK_ROWS = 250_000
PARQUET_THREADS = min(8, USABLE_CORES)


def _packed(name: str, chunk: Chunk) -> PackedChunk:
    return chunk if isinstance(chunk, PackedChunk) else pack(name, chunk)


def _merged(chunks: Iterable[tuple[str, Chunk]]) -> Iterator[tuple[str, Chunk]]:
    waiting: dict[str, list[pa.Table]] = defaultdict(list)
    rows: dict[str, int] = defaultdict(int)

    def flush(names: Iterable[str]) -> Iterator[tuple[str, Chunk]]:
        for name in filter(waiting.__contains__, names):
            table = join_chunks(name, waiting.pop(name))
            del rows[name]
            yield from ((name, table.slice(offset, CHUNK_ROWS)) for offset in range(0, table.num_rows, CHUNK_ROWS))

    for name, chunk in chunks:
        if isinstance(chunk, PackedChunk) or rows[name] + chunk.num_rows > CHUNK_ROWS:
            yield from flush(other for other in TABLES if other == name or other not in BULKY)  # definitions go first
        if isinstance(chunk, PackedChunk):
            yield name, chunk
        else:
            waiting[name].append(chunk)
            rows[name] += chunk.num_rows
    yield from flush(TABLES)


class TraceWriter:
    def __init__(self, file: IO[bytes], manifest: Manifest, dropped: Dropped | None = None) -> None:
        self._file = file
        self._zip = zipfile.ZipFile(file, "w")
        self.chunks = 0
        try:
            self._add(header.MANIFEST, header.encode(replace(manifest, version=max(manifest.version, FORMAT_VERSION))))
            if dropped:
                self._add(DROPPED, dropped.encode())
        except OSError:
            self.abandon()
            raise

    def append(self, name: str, chunk: Chunk) -> None:
        if isinstance(chunk, PackedChunk):
            self.chunks += 1
            self._add(f"{name}/{self.chunks:06}.parquet", chunk.data)
        else:
            for offset in range(0, chunk.num_rows, CHUNK_ROWS):
                self.append(name, pack(name, chunk.slice(offset, CHUNK_ROWS)))

    def append_merged(self, chunks: Iterable[tuple[str, Chunk]]) -> None:
        """Merges small chunks into large ones, holding only a few of each table in memory."""
        with ThreadPoolExecutor(PARQUET_THREADS, "parquet") as threads:
            packing: deque[Future[PackedChunk]] = deque()
            for name, chunk in _merged(chunks):
                packing.append(threads.submit(_packed, name, chunk))
                while packing and (packing[0].done() or len(packing) > 2 * PARQUET_THREADS):
                    self.append((packed := packing.popleft().result()).name, packed)
            for packed in (future.result() for future in packing):
                self.append(packed.name, packed)

    def close(self, ending: Ending | None) -> None:
        if ending:
            self._add(header.ENDING, json.dumps({**asdict(ending), "chunks": self.chunks}, indent=1).encode())
        self._zip.close()
        self._file.flush()

    def abandon(self) -> None:
        """What is already in the file stays readable."""
        with contextlib.suppress(OSError, ValueError):
            self._zip.close()
        with contextlib.suppress(OSError):
            self._file.close()

    def _add(self, name: str, data: bytes) -> None:
        self._zip.writestr(zipfile.ZipInfo(name), data)
        self._file.flush()


class Replacement:
    """A private file that is to take the place of `path`. On Linux it has no name until then, so a kill leaves none."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._temporary = self._path.with_name(f".gpuinspect-{secrets.token_hex(8)}.part")
        descriptor = _open_nameless(self._path.parent)
        self._nameless = descriptor is not None
        if descriptor is None:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
            descriptor = os.open(self._temporary, flags, 0o600)
        self.file = open(descriptor, "wb")  # noqa: SIM115

    def sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def commit(self) -> None:
        """The file stays open, except on Windows."""
        self.file.flush()
        if self._nameless:
            # Naming a folder's descriptor, though it goes unused, is what makes Python follow the link.
            os.link(f"/proc/self/fd/{self.file.fileno()}", self._temporary, src_dir_fd=self.file.fileno())
        elif os.name == "nt":
            self.file.close()
        os.replace(self._temporary, self._path)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
        self._temporary.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # not every file system can
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    return None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    with contextlib.closing(Replacement(path)) as replacement:
        yield replacement.file
        replacement.sync()
        replacement.commit()


def chunks_in_order(recording: Recording) -> list[tuple[str, Chunk]]:
    """All tables advance together, so that a cut file holds the beginning of each."""
    placed = []
    for name in TABLES:
        chunks = recording.chunks.get(name, ())
        total, rows, share = sum(chunk.num_rows for chunk in chunks), 0, 0.0
        for chunk in chunks:
            placed.append((share, name, chunk))
            rows += chunk.num_rows
            share = rows / total if isinstance(chunk, PackedChunk) else share  # small ones stay together, to be merged
    return [(name, chunk) for _, name, chunk in sorted(placed, key=lambda entry: entry[0])]


def write_compact(
    path: Path,
    manifest: Manifest,
    chunks: Iterable[tuple[str, Chunk]],
    ending: Ending | None,
    dropped: Dropped | None = None,
) -> None:
    with replacing(path) as file:
        writer = TraceWriter(file, manifest, dropped)
        try:
            writer.append_merged(chunks)
            writer.close(ending)
        except BaseException:
            writer.abandon()
            raise
