"""The Python workloads of compare.py. Each line on stdin asks for one round, and is answered with seconds per step."""

import contextlib
import sys
import time
from importlib import import_module


def training(tool):
    import torch

    if tool == "without-roles":
        import_module("_gpuinspect_hooks.torch_tensors").attach = lambda *_: None
    if tool == "memory-history":
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(32, 128, 512, device="cuda")

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    def profiled():
        return torch.profiler.profile(with_stack=True, profile_memory=True)

    return step, torch.cuda.synchronize, profiled if tool == "torch.profiler" else contextlib.nullcontext


def elementwise(tool):
    import cupy

    values = cupy.ones(1024, dtype=cupy.float32)
    return lambda: values + values, cupy.cuda.Device().synchronize, contextlib.nullcontext


def main(name, count, tool):
    step, wait, watched = {"training": training, "cupy": elementwise}[name](tool)
    for _ in sys.stdin:
        with watched():
            start = time.perf_counter()
            for _ in range(int(count)):
                step()
            wait()
            seconds = time.perf_counter() - start
        print("step", seconds / int(count), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
