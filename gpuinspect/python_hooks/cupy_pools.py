"""Reports the blocks of CuPy's device and pinned pools."""

from __future__ import annotations

import threading
from typing import Any

from . import recorder, thread_names


def attach(cupy: Any) -> None:
    allocate = recorder.function("allocate_block", "c_char_p", "c_uint64", "c_uint64", "c_uint64")
    free = recorder.function("free_block", "c_uint64")

    class Hook(cupy.cuda.MemoryHook):  # type: ignore[misc]
        name = "gpuinspect"

    recorder.function("add_cupy_methods", "py_object")(Hook)
    hooked = threading.local()

    def hook_this_thread() -> None:
        if not hasattr(hooked, "done"):
            hooked.done = True
            Hook().__enter__()

    # CuPy's hooks are per thread. Threads that are already running get theirs when they first allocate.
    hook_this_thread()
    thread_names.on_thread_start.append(hook_this_thread)
    if threading.active_count() > 1:
        allocator = cupy.cuda.get_allocator()

        def hooking_allocator(size: int) -> Any:
            hook_this_thread()
            return allocator(size)

        cupy.cuda.set_allocator(hooking_allocator)

    # The pinned pool has no hooks, but hands out instances of a plain Python class.
    block_class = cupy.cuda.pinned_memory.PooledPinnedMemory
    take, give_back = block_class.__init__, block_class.free

    def take_pinned(block: Any, *arguments: object) -> None:
        take(block, *arguments)
        allocate(b"CuPy pinned", block.ptr, block.size, block.size)

    def give_back_pinned(block: Any) -> None:
        if block.ptr:
            free(block.ptr)
        give_back(block)

    block_class.__init__ = take_pinned
    block_class.free = block_class.__del__ = give_back_pinned
