"""Writes a trace: a zip of stored members that is readable at every moment of its growth."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from gpuinspect.trace import header
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.schema import TABLES, join_chunks

CHUNK_ROWS = 250_000
_RISING_COLUMNS = {"id", "seq", "correlation", "start", "end", "time"}


class TraceWriter:
    def __init__(self, file: IO[bytes], manifest: Manifest) -> None:
        self._file = file
        self._zip = zipfile.ZipFile(file, "w")
        self._chunks = 0
        self._add(header.MANIFEST, header.encode(manifest))

    def append(self, name: str, table: pa.Table) -> None:
        rising = [column for column in table.column_names if column in _RISING_COLUMNS]
        for offset in range(0, table.num_rows, CHUNK_ROWS):
            data = io.BytesIO()
            pq.write_table(
                table.slice(offset, CHUNK_ROWS),
                data,
                compression="zstd",
                use_dictionary=[column for column in table.column_names if column not in rising],  # type: ignore[arg-type]
                column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
                write_statistics=False,
                store_schema=False,
            )
            self._chunks += 1
            self._add(f"{name}/{self._chunks:06}.parquet", data.getvalue())

    def close(self, ending: Ending | None) -> None:
        if ending:
            self._add(header.ENDING, header.encode(ending))
        self._zip.close()
        self._file.flush()

    def abandon(self) -> None:
        """After a failed write: what is already in the file stays readable."""
        with contextlib.suppress(OSError, ValueError):
            self._zip.close()
        with contextlib.suppress(OSError):
            self._file.close()

    def _add(self, name: str, data: bytes) -> None:
        self._zip.writestr(zipfile.ZipInfo(name), data)
        self._file.flush()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    path = path.resolve()
    descriptor, temporary = tempfile.mkstemp(prefix=".gpuinspect-", suffix=".part", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def write_compact(
    path: Path, manifest: Manifest, chunks: Iterable[tuple[str, pa.Table]], ending: Ending | None
) -> None:
    """Merges small chunks into large ones, holding little more than one of each table in memory."""
    waiting: dict[str, list[pa.Table]] = defaultdict(list)
    rows: dict[str, int] = defaultdict(int)
    with replacing(path) as file:
        writer = TraceWriter(file, manifest)

        def flush() -> None:
            for name in TABLES:
                writer.append(name, join_chunks(name, waiting.pop(name, [])))
            rows.clear()

        try:
            for name, chunk in chunks:
                if rows[name] and rows[name] + chunk.num_rows > CHUNK_ROWS:
                    flush()
                waiting[name].append(chunk)
                rows[name] += chunk.num_rows
            flush()
            writer.close(ending)
        except BaseException:
            writer.abandon()
            raise
