"""What a deep run needs, and whether this machine has it."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from gpuinspect import recorder
from gpuinspect.capture.toolkit.device_code import cubins
from gpuinspect.capture.toolkit.libraries import library_folders
from gpuinspect.capture.toolkit.nvml import Nvml
from gpuinspect.errors import GpuInspectError

_INSTALL = 'install gpuinspect with its extra for that: pip install ".[deep]" (".[deep12]" for a CUDA 12 driver)'
_REG_EXTENDED, _REGEX_BYTES = 1, 256


def _library(title: str, name: str, cuda_major: int) -> Path:
    """From a wheel or toolkit of this driver's CUDA if there is one: a newer one would not start."""
    found = [folder / name for folder in library_folders() if (folder / name).is_file()]
    if not found:
        raise GpuInspectError(f"{title} was not found; {_INSTALL}")
    return min(found, key=lambda path: ("cu13" in path.parts) != (cuda_major >= 13))


def is_pattern(text: str) -> bool:
    """The recorder matches with libc, so libc judges. It would take \\d for a plain d, which nobody means."""
    libc, compiled = ctypes.CDLL(None), ctypes.create_string_buffer(_REGEX_BYTES)
    if "\\d" in text or libc.regcomp(compiled, os.fsencode(text), _REG_EXTENDED):
        return False
    libc.regfree(compiled)
    return True


def _recorder_has_deep() -> bool:
    """Loading it starts nothing: it is not linked to CUDA, and waits for CUDA to call it."""
    try:
        return hasattr(ctypes.CDLL(str(recorder.RECORDER)), "gpuinspect_has_deep")
    except OSError as error:
        raise GpuInspectError(f"the recorder does not load: {error}") from None


@functools.cache
def prepare() -> tuple[Path, dict[str, bytes]]:
    """The Sanitizer API's library, and the device code for each kind of GPU here."""
    if not _recorder_has_deep():
        raise GpuInspectError(f"the recorder was built without the Sanitizer API's headers; {_INSTALL}")
    nvml = Nvml()
    try:
        cuda_major, architectures = min(nvml.cuda_version // 1000, 13) or 13, nvml.architectures()
    finally:
        nvml.close()
    sanitizer = _library("NVIDIA's Sanitizer API", "libsanitizer-public.so", cuda_major)
    nvrtc = _library("NVRTC", f"libnvrtc.so.{cuda_major}", cuda_major)
    if not architectures:
        raise GpuInspectError("NVML lists no GPU to compile the deep checks for")
    code: dict[str, bytes] = {}
    problems = []
    # A machine may have an old card for its display.
    for architecture in architectures:
        try:
            code |= cubins(nvrtc, architecture)
        except GpuInspectError as problem:
            problems.append(problem)
    if not code:
        raise problems[0]
    return sanitizer, code


def environment(folder: Path, pattern: str) -> dict[str, str]:
    """Puts the device code into the folder, where the recorder looks for it."""
    try:
        sanitizer, code = prepare()
        for name, cubin in code.items():
            (folder / name).write_bytes(cubin)
    except (GpuInspectError, OSError) as problem:
        raise GpuInspectError(f"cannot run with --deep: {problem}") from None
    return {
        "GPUINSPECT_DEEP": str(folder),
        "GPUINSPECT_SANITIZER": str(sanitizer),
        **({"GPUINSPECT_DEEP_KERNELS": pattern} if pattern else {}),
    }
