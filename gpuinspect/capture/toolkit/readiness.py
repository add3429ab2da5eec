"""Whether this machine can record, and what to do if it cannot."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from gpuinspect import recorder
from gpuinspect.capture.symbols.symbolizer import find_addr2line
from gpuinspect.capture.toolkit.libraries import library_folders
from gpuinspect.capture.toolkit.nvml import Nvml
from gpuinspect.errors import GpuInspectError
from gpuinspect.wording import format_bytes

CUPTI_CHECK = "CUPTI"


@dataclass(frozen=True)
class Check:
    subject: str
    ok: bool
    detail: str  # what was found; or what is wrong, and the way forward
    required: bool = True  # for recording


def cupti_folders(program: str | None = None) -> list[Path]:
    return [folder for folder in library_folders(program) if _cupti_majors(folder)]


def _cupti_majors(folder: Path) -> list[int]:
    try:
        return [int(found[1]) for name in os.listdir(folder) if (found := re.fullmatch(r"libcupti\.so\.(1\d)", name))]
    except OSError:
        return []


def check_recorder() -> Check:
    from gpuinspect.analysis import core

    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return Check("Recorder", False, "recording needs Linux on x86-64; traces made there open here")
    if not (recorder.RECORDER.is_file() and recorder.SHIM.is_file() and core.is_built()):
        return Check("Recorder", False, "the recorder was not built: install g++, then install gpuinspect again")
    return Check("Recorder", True, str(recorder.RECORDER))


def _driver_version() -> int | None:
    """The newest CUDA that the driver supports, as 13000 for 13.0. Asking does not start CUDA."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return version.value


def _check_driver(version: int | None, nvml: Nvml) -> Check:
    if version is None:
        return Check(
            "Driver", False, "no NVIDIA driver was found (libcuda.so.1): record on a machine with an NVIDIA GPU"
        )
    found = f"{nvml.driver or 'version unknown'}, for CUDA {version // 1000}.{version % 1000 // 10}"
    if version < 12000:
        return Check(
            "Driver", False, f"the NVIDIA driver ({found}) is too old: recording needs one for CUDA 12 or later"
        )
    return Check("Driver", True, found)


def _check_gpus(nvml: Nvml) -> Check:
    if nvml.problem:
        return Check("GPU", False, f"NVML cannot list GPUs ({nvml.problem}), so their memory totals are unknown", False)
    gpus = nvml.gpus()
    if not gpus:
        return Check("GPU", False, "the driver sees no GPU: check nvidia-smi, and in a container pass --gpus all")
    return Check(
        "GPU", True, ", ".join(f"{gpu.name} ({format_bytes(gpu.memory)})" if gpu.memory else gpu.name for gpu in gpus)
    )


def _check_cupti(driver_version: int | None) -> Check:
    newest = (driver_version or 13000) // 1000
    for folder in cupti_folders():
        if usable := [major for major in _cupti_majors(folder) if 12 <= major <= newest]:
            return Check(CUPTI_CHECK, True, str(folder / f"libcupti.so.{max(usable)}"))
    package = "nvidia-cuda-cupti-cu12" if newest == 12 else "nvidia-cuda-cupti"
    return Check(CUPTI_CHECK, False, f"no CUPTI for this driver was found: pip install {package}")


def _check_other_tools() -> Check:
    if other := os.environ.get("CUDA_INJECTION64_PATH"):
        return Check(
            "Other tools",
            False,
            f"another tool is already attached to CUDA (CUDA_INJECTION64_PATH={other}), and CUPTI serves one at a "
            "time: run gpuinspect outside it",
        )
    return Check("Other tools", True, "none is attached to CUDA")


def check_deep() -> Check:
    """Compiles the device code if it has not been, so it may take a second."""
    from gpuinspect.capture.toolkit import deep

    try:
        found = str(deep.prepare()[0]) if check_recorder().ok else None
    except GpuInspectError as problem:
        return Check("--deep", False, str(problem), required=False)
    return Check("--deep", bool(found), found or "it needs the recorder", required=False)


def check_machine() -> list[Check]:
    version, nvml, addr2line = _driver_version(), Nvml(), find_addr2line()
    try:
        return [
            check_recorder(),
            _check_driver(version, nvml),
            _check_gpus(nvml),
            _check_cupti(version),
            _check_other_tools(),
            Check("Source lines", bool(addr2line), addr2line or "addr2line is missing: install binutils", False),
        ]
    finally:
        nvml.close()


def recording_obstacle(program: str | None = None, deep: bool = False) -> str | None:
    """Why recording cannot work here, with the way forward. None if it can."""
    for check in check_machine():
        # A deep run has no use for CUPTI, and a program may bring its own.
        excused = check.subject == CUPTI_CHECK and (deep or (program and cupti_folders(program) != cupti_folders()))
        if check.required and not check.ok and not excused:
            return check.detail
    if deep and not (check := check_deep()).ok:
        return f"--deep does not work here: {check.detail}"
    return None


def _check_program(program: str) -> None:
    if shutil.which(program):
        return
    if Path(program).is_dir():
        raise GpuInspectError(f"{program} is a folder, not a program")
    if Path(program).is_file():
        advice = f"write ./{program}" if os.access(program, os.X_OK) else "it is not executable"
        raise GpuInspectError(f"cannot run {program}: {advice}")
    raise GpuInspectError(f"{program}: no such program")


def require_recordable(command: list[str], deep: bool = False) -> None:
    _check_program(command[0])
    if obstacle := recording_obstacle(command[0], deep):
        raise GpuInspectError(f"cannot record: {obstacle}")
