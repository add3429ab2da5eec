"""Compiles the device code of a deep run with NVRTC, which needs no toolkit, and keeps the result."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import tempfile
from pathlib import Path

from gpuinspect import recorder
from gpuinspect.capture.toolkit.cache import cache_folder
from gpuinspect.errors import GpuInspectError

SOURCES = recorder.RECORDER.parent / "deep" / "device"
_OPTIONS = {
    "patch": ["--ptxas-options=--compile-as-tools-patch"],
    "helpers": [],
}


def _load(library: Path) -> ctypes.CDLL:
    try:
        # NVRTC asks for this one by name alone, which a wheel's folder does not answer.
        for builtins in library.parent.glob("libnvrtc-builtins.so.*.*"):
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise GpuInspectError(f"NVRTC does not load: {error}") from None


def _result(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, result)
    return result.raw


def _version(nvrtc: ctypes.CDLL) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compile_cubin(library: Path, name: str, architecture: int) -> bytes:
    nvrtc, program = _load(library), ctypes.c_void_p()
    source = (SOURCES / f"{name}.cu").read_bytes()
    words = ["--std=c++17", f"--gpu-architecture=sm_{architecture}", f"--include-path={SOURCES}", *_OPTIONS[name]]
    if _version(nvrtc) >= (13, 0):
        words.append("--no-cache")  # for its own cache, NVRTC would start CUDA in our process
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, f"{name}.cu".encode(), 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(words), (ctypes.c_char_p * len(words))(*map(os.fsencode, words))):
            log = _result(nvrtc, program, "ProgramLog").decode(errors="replace").strip("\0\n").split("\n")
            reason = next((line for line in log if "warning" not in line), log[0])
            raise GpuInspectError(f"{library.name} cannot compile the deep checks for sm_{architecture}: {reason}")
        return _result(nvrtc, program, "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def cubins(library: Path, architecture: int) -> dict[str, bytes]:
    """By file name. A cache that cannot be read or written only costs time."""
    sources = b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir()) if path.is_file())
    version = hashlib.sha256(sources + repr((_OPTIONS, library.resolve(), library.stat().st_size)).encode())
    found = {}
    for name in _OPTIONS:
        file_name = f"{name}.sm_{architecture}.cubin"
        kept = cache_folder() / f"{version.hexdigest()[:16]}-{file_name}"
        found[file_name] = _read(kept) or _keep(kept, compile_cubin(library, name, architecture))
    return found


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[:-32]).digest() == content[-32:]:
            return content[:-32]
    return None


def _keep(path: Path, cubin: bytes) -> bytes:
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(cubin + hashlib.sha256(cubin).digest())
        os.replace(file.name, path)
    return cubin
