"""Runs out of memory, or piles it up, in the way that the argument names."""

import contextlib
import sys
from collections import deque

MIB = 1 << 20


def start_torch(limit=1024):
    import torch

    torch.cuda.set_per_process_memory_fraction(limit * MIB / torch.cuda.get_device_properties(0).total_memory)
    return torch, lambda mebibytes: torch.ones(mebibytes * MIB, dtype=torch.uint8, device="cuda")


def caught():
    torch, take = start_torch()
    kept = take(800)
    with contextlib.suppress(torch.OutOfMemoryError):
        take(600)
    print(kept[0].item(), take(100)[0].item())


def other_stream():
    torch, take = start_torch()
    with torch.cuda.stream(torch.cuda.Stream()):
        take(900)
        kept = take(20)
    print(kept.shape, take(400).shape)


def whole_gpu():
    import torch

    print(torch.empty(200 << 30, dtype=torch.uint8, device="cuda").shape)


def cupy_limit():
    import cupy

    cupy.get_default_memory_pool().set_limit(256 * MIB)
    kept = cupy.ones(200 * MIB, cupy.uint8)
    print(kept[0], cupy.ones(100 * MIB, cupy.uint8)[0])


def cycle():
    import gc

    _, take = start_torch(8192)
    gc.disable()
    for step in range(90):
        record = {"array": take(4) + 1}
        record["itself"] = record
        if step % 30 == 29:
            gc.collect()


def queue_and_cache():
    torch, take = start_torch(8192)
    latest, cache = deque(maxlen=40), []
    for _ in range(200):
        latest.append(take(1) * 2)
        cache.append(take(1) + 1)
    torch.cuda.synchronize()
    cache.clear()


def pinned_cache():
    import torch

    for size in (3, 5, 9, 3):
        torch.empty(size * MIB, dtype=torch.uint8, pin_memory=True).cuda(non_blocking=True)
        torch.cuda.synchronize()


globals()[sys.argv[1]]()
