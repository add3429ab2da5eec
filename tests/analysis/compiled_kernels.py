"""Compiles kernels with NVRTC, and compares what their machine code says with what they really do."""

import ctypes
import dataclasses
import itertools
from unittest import mock

import pytest

from gpuinspect.analysis.kernel_code import cubins
from gpuinspect.analysis.kernel_code.sass import nvdisasm
from gpuinspect.analysis.kernel_code.sass.elf import KernelImage, read_kernel
from gpuinspect.analysis.kernel_code.sass.limits import Deadline
from gpuinspect.capture.toolkit import device_code
from gpuinspect.capture.toolkit.libraries import library_folders

NVRTC = next((path for folder in library_folders() if (path := folder / "libnvrtc.so.13").is_file()), None)
needs_compiler = pytest.mark.skipif(not NVRTC, reason="needs NVRTC")


def compile_to(path, source, target="sm_90"):
    """The target may be followed by options."""
    nvrtc, program = device_code._load(NVRTC), ctypes.c_void_p()
    options = [word.encode() for word in f"--no-cache --std=c++17 --gpu-architecture={target}".split()]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    assert not failed, device_code._result(nvrtc, program, "ProgramLog").decode()
    path.write_bytes(device_code._result(nvrtc, program, "CUBIN"))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return path


def facts_of_all(cubin, names):
    """Starts nvdisasm once for all the kernels, since its start takes most of the time."""
    images = [read_kernel(cubin, name) for name in names]
    joined = KernelImage(images[0].architecture, code=b"".join(image.code for image in images))
    code, start, listings = nvdisasm.disassemble(joined, Deadline(120)), 0, {}

    def moved(instruction, symbol):
        sources = instruction.sources
        if instruction.name in ("BRA", "CALL") and not instruction.has("ABS") and sources[-1].startswith("0x"):
            sources = (*sources[:-1], hex(int(sources[-1], 16) - start))
        return dataclasses.replace(instruction, sources=sources, symbol=symbol)

    for image in images:
        own = code[start // 16 : (start + len(image.code)) // 16]
        listings[image.digest()] = [moved(each, image.relocations.get(at)) for at, each in enumerate(own)]
        start += len(image.code)
    folder = cubins.CubinFolder(cubin.parent, seconds_for_a_name=120)
    with mock.patch.object(cubins, "disassemble", lambda image, _: listings[image.digest()]):
        return {name: folder.facts_of(name) for name in names}


def bytes_in(touched):
    return set(itertools.chain.from_iterable(map(range, touched.starts.tolist(), touched.ends.tolist())))
