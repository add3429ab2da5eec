"""The trace that a run is written to. Trouble with it never disturbs the program."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

import pyarrow as pa

from gpuinspect.errors import GpuInspectError, TraceError
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.reader import TraceReader
from gpuinspect.trace.writer import TraceWriter, write_compact


class TraceFile:
    def __init__(self, path: Path) -> None:
        """Fails now, before the run, if the path cannot be written. An existing file stays whole until `begin`."""
        self._path = path
        self._writer: TraceWriter | None = None
        self._created = not path.exists()
        try:
            if not self._created and not path.is_file():
                raise GpuInspectError(
                    f"cannot write {path}: it is {'a folder' if path.is_dir() else 'no regular file'}"
                )
            # A trace holds source code and program output, so only its owner may read it.
            self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb")  # noqa: SIM115
        except OSError as error:
            raise GpuInspectError(f"cannot write {path}: {error.strerror}") from None

    def begin(self, manifest: Manifest) -> None:
        self._created = False
        try:
            self._file.truncate()
            self._writer = TraceWriter(self._file, manifest)
        except OSError as error:
            self._give_up(error)

    def append(self, name: str, table: pa.Table) -> None:
        try:
            if self._writer:
                self._writer.append(name, table)
        except OSError as error:
            self._give_up(error)

    def finish(self, ending: Ending) -> None:
        try:
            if not self._writer:
                return
            self._writer.close(ending)
            self._writer = None
        except OSError as error:
            self._give_up(error)
            return
        # Live chunks are tiny. If there is no room to merge them, the trace is still whole.
        with contextlib.suppress(OSError, TraceError), TraceReader(self._path) as reader:
            write_compact(self._path, reader.manifest, reader.chunks(), ending)

    def close(self) -> None:
        if self._writer:
            self._writer.abandon()
        with contextlib.suppress(OSError):
            self._file.close()
        if self._created:
            self._path.unlink(missing_ok=True)

    def _give_up(self, error: OSError) -> None:
        print(f"gpuinspect: {self._path} ends here ({error.strerror}); the program runs on", file=sys.stderr)
        if self._writer:
            self._writer.abandon()
        self._writer = None
