"""The copies of CUPTI on this machine. The recorder chooses among them, since only it sees the program's runtime."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path

from gpuinspect.capture.toolkit.libraries import library_folders
from gpuinspect.capture.toolkit.nvml import Nvml
from gpuinspect.capture.toolkit.versions import MAJOR_VARIABLE, OLDEST_MAJOR, usable_major


def usable_copies(newest: int, program: str | None = None) -> list[tuple[int, Path]]:
    """With their major versions, newest first."""
    folders = library_folders(program)
    return [
        (major, folder / f"libcupti.so.{major}")
        for major in range(newest, OLDEST_MAJOR - 1, -1)
        for folder in folders
        if os.path.exists(folder / f"libcupti.so.{major}")
    ]


def cupti_environment(program: str) -> dict[str, str]:
    """Tells the recorder where the copies are, and how new a one the GPUs take."""
    with closing(Nvml()) as nvml:
        newest = usable_major(nvml.architectures())
    folders = dict.fromkeys(str(path.parent) for _, path in usable_copies(newest, program))
    return {"GPUINSPECT_CUPTI_PATH": ":".join(folders), MAJOR_VARIABLE: str(newest)}
