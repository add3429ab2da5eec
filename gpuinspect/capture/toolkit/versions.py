"""Which major version of CUDA's libraries suits this machine."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Collection

OLDEST_MAJOR, DEFAULT_MAJOR = 12, 13
# CUDA 13 dropped Maxwell, Pascal and Volta, though driver 580 still runs them.
OLDEST_ARCHITECTURE_OF_CUDA_13 = 75
MAJOR_VARIABLE = "GPUINSPECT_CUDA_MAJOR"


def driver_version() -> int | None:
    """The newest CUDA that the driver supports, as 13000 for 13.0. Asking does not start CUDA."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return version.value


def usable_major(architectures: Collection[int]) -> int:
    """The newest that suits the driver and the newest GPU, since an older one may be there only for the display."""
    major = (driver_version() or 0) // 1000 or DEFAULT_MAJOR
    if architectures and max(architectures) < OLDEST_ARCHITECTURE_OF_CUDA_13:
        major = min(major, 12)
    limit = os.environ.get(MAJOR_VARIABLE, "")
    return min(major, int(limit)) if limit.isdecimal() and int(limit) >= OLDEST_MAJOR else major
