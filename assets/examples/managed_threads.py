"""One function for several threads. Thread N keeps (N + 1) * 16 MiB on the GPU, and the last of four fails.

gpuinspect run managed_threads.py:step --threads 4
"""

import time

import cupy as cp

MIB = 1 << 20
WEIGHTS = [0.5, 0.25, 0.125]  # one too few


def step(index):
    with cp.cuda.Stream(non_blocking=True) as stream:
        field = cp.ones((index + 1) * 16 * MIB // 4, dtype=cp.float32)
        for _ in range(40):
            cp.multiply(field, cp.float32(1.01), out=field)
            first = field[:1024].get()[0]
            stream.synchronize()
            time.sleep(0.04)
        print(f"thread {index}: {first * WEIGHTS[index]:.3f}")
