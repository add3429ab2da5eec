"""Reports the blocks of PyTorch's caching allocator, and makes way for its profiler."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
from typing import Any

from . import recorder

_ALLOCATOR = b"_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_ATTACH_TRACKER = b"22NativeCachingAllocator27attachAllocatorTraceTrackerE"
_MEMORY_FRACTION = b"22NativeCachingAllocator17getMemoryFractionE"
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, link
_SYMBOL = struct.Struct("<I4xQ8x")  # name, value
_SYMBOL_TABLE = 2


def _symbol_values(path: str, *wanted: bytes) -> list[int | None]:
    """From the full symbol table, which also names what a library does not export."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        start, count = struct.unpack_from("<Q", image, 40)[0], struct.unpack_from("<H", image, 60)[0]
        sections = list(_SECTION.iter_unpack(image[start : start + count * _SECTION.size]))
        values = {}
        for _, offset, size, link in (section for section in sections if section[0] == _SYMBOL_TABLE):
            names = image[sections[link][1] :][: sections[link][2]]
            for at, value in _SYMBOL.iter_unpack(image[offset : offset + size]):
                name = names[at : names.index(0, at)]
                if name.startswith(b"_ZN3c10") and b"." not in name:
                    values.update({part: value for part in wanted if part in name})
    return [values.get(part) for part in wanted]


def _library_path(name: str) -> str:
    with open("/proc/self/maps") as maps:
        return next(line[line.index("/") :].rstrip("\n") for line in maps if f"/{name}" in line)


def _attach_tracker(cuda: Any) -> None:
    """PyTorch offers its allocator's events live to C++ only. The recorder subscribes there."""
    try:
        if cuda.get_allocator_backend() != "native":
            return  # cudaMallocAsync's blocks are driver allocations already
        path = _library_path("libc10_cuda.so")
        own_value, attach_value, fraction_value = _symbol_values(path, _ALLOCATOR, _ATTACH_TRACKER, _MEMORY_FRACTION)
        if not (own_value and attach_value):
            raise LookupError(f"{os.path.basename(path)} lacks the symbols of its allocator")
        allocator = ctypes.c_void_p.in_dll(ctypes.CDLL(path), _ALLOCATOR.decode())
        base = ctypes.addressof(allocator) - own_value
        watch = recorder.function("watch_torch", "c_void_p", "c_void_p", "c_void_p")
        watch(allocator.value, base + attach_value, fraction_value and base + fraction_value)
        recorder.watch_collector()
    except Exception as error:
        recorder.name_gap(f"PyTorch's pool shows as whole segments: the hook does not fit this version ({error})")
        return
    try:
        from . import torch_tensors

        torch_tensors.attach(sys.modules["torch"], _library_path("libtorch_cpu.so"))
    except Exception as error:
        recorder.name_gap(f"PyTorch's blocks have no roles or names: the hook does not fit this version ({error})")


def attach(cuda: Any) -> None:
    # The allocator exists only once PyTorch has started CUDA.
    cuda._lazy_call(lambda: _attach_tracker(cuda))


def watch_profiler(profiler: Any) -> None:
    prepare = profiler._prepare_profiler

    @functools.wraps(prepare)
    def prepare_profiler(config: Any, activities: Any, *more: Any, **options: Any) -> Any:
        if any(getattr(activity, "name", "") == "CUDA" for activity in activities):
            recorder.function("release_gpu_times")()
            recorder.name_gap(
                "torch.profiler started, and CUPTI serves one tool at a time. GPU start and end times are missing from "
                "then on, while calls, memory and races are still checked. The profiler's own result may lack GPU "
                "activity: profile in a run without gpuinspect"
            )
        return prepare(config, activities, *more, **options)

    profiler._prepare_profiler = prepare_profiler
