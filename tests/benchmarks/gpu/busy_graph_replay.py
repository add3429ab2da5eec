"""A CUDA graph of 1,000 small kernels, replayed and read back 2,000 times, as an inference server decodes."""

import time

import torch

x = torch.ones(256, device="cuda")


def chain(length):
    y = x
    for _ in range(length):
        y = y * 1.0
    return y


chain(3)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out = chain(1000)
for step in range(2001):
    if step == 1:
        start = time.perf_counter()
    graph.replay()
    value = out[0].item()
print("loop", time.perf_counter() - start)
print("result", value)
print("ended", time.time())
