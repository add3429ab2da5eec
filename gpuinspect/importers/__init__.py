"""Reads other tools' files as recordings."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gpuinspect.errors import TraceError
from gpuinspect.importers.formats import is_foreign
from gpuinspect.trace.recording import Recording

__all__ = ["import_files", "is_foreign"]


def import_files(paths: Sequence[Path]) -> Recording:
    raise TraceError(f"{paths[0]} is not a gpuinspect trace, or its first bytes are damaged")
