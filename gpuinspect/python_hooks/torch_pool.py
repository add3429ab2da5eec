"""Reports the blocks of PyTorch's caching allocator, and makes way for its profiler."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
from typing import Any

from . import recorder

_ALLOCATOR = b"_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_ATTACH_TRACKER = b"22NativeCachingAllocator27attachAllocatorTraceTrackerE"
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, link
_SYMBOL = struct.Struct("<I4xQ8x")  # name, value
_SYMBOL_TABLE = 2


def _symbol_values(path: str, *wanted: bytes) -> list[int]:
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
    if len(values) < len(wanted):
        raise LookupError(f"{os.path.basename(path)} lacks the symbols of its allocator")
    return [values[part] for part in wanted]


def _attach_tracker(cuda: Any) -> None:
    """PyTorch offers its allocator's events live to C++ only. The recorder subscribes there."""
    try:
        if cuda.get_allocator_backend() != "native":
            return  # cudaMallocAsync's blocks are driver allocations already
        with open("/proc/self/maps") as maps:
            path = next(line[line.index("/") :].rstrip("\n") for line in maps if "/libc10_cuda.so" in line)
        allocator_value, attach_value = _symbol_values(path, _ALLOCATOR, _ATTACH_TRACKER)
        allocator = ctypes.c_void_p.in_dll(ctypes.CDLL(path), _ALLOCATOR.decode())
        attach_tracker = ctypes.addressof(allocator) - allocator_value + attach_value
        recorder.function("watch_torch", "c_void_p", "c_void_p")(allocator.value, attach_tracker)
    except Exception as error:
        recorder.name_gap(f"PyTorch's pool shows as whole segments: the hook does not fit this version ({error})")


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
