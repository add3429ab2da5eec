"""Where NVIDIA's libraries may be."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

_IN_WHEELS = ("cu13/lib", "cu13/compute-sanitizer", "cuda_cupti/lib", "cuda_nvrtc/lib", "cuda_sanitizer_api/lib")
_IN_TOOLKITS = ("lib64", "lib", "extras/CUPTI/lib64", "compute-sanitizer")


def library_folders(program: str | None = None) -> list[Path]:
    """From the program's Python environment, a toolkit, then our own dependencies."""
    package_folders: list[Path] = []
    if program and (found := shutil.which(program)):
        package_folders += Path(found).absolute().parent.parent.glob("lib/python3*/site-packages")
    toolkits = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX") if name in os.environ]
    if nvcc := shutil.which("nvcc"):
        toolkits.append(Path(nvcc).resolve().parent.parent)

    def in_wheels(roots: list[Path]) -> list[Path]:
        return [root / "nvidia" / part for root in roots for part in _IN_WHEELS]

    folders = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
    folders += in_wheels(package_folders)
    folders += [root / part for root in [*toolkits, Path("/usr/local/cuda")] for part in _IN_TOOLKITS]
    folders += [*in_wheels([Path(entry) for entry in sys.path if entry]), Path("/usr/lib/x86_64-linux-gnu")]
    return list(dict.fromkeys(folder.resolve() for folder in folders))
