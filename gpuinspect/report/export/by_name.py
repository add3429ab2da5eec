"""Writes a recording for other tools, in the format that the file's name asks for."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuinspect.errors import GpuInspectError
from gpuinspect.report.export.chrome_trace import chrome_trace
from gpuinspect.report.export.csv_table import spreadsheet
from gpuinspect.report.saving import save
from gpuinspect.suppressions import Verdict
from gpuinspect.trace.recording import Recording

_WRITERS = {".json": chrome_trace, ".csv": spreadsheet}


def export_format(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _WRITERS:
        raise GpuInspectError(
            f"no export format goes with {path.name}: use .json for Perfetto or .csv, .gz if you like"
        )
    return suffix


def _gzipped(parts: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(1, wbits=zlib.MAX_WBITS | 16)
    yield from map(packer.compress, parts)
    yield packer.flush()


def export(recording: Recording, path: Path, verdict: Verdict) -> None:
    parts = _WRITERS[export_format(path)](recording, verdict)
    save(path, _gzipped(parts) if path.suffix.lower() == ".gz" else parts)
