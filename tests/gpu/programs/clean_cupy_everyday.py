# Correct: everyday CuPy. Results are gathered in a list and joined, libraries run, threads share arrays.
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy as cp
import numpy as np


def column_sums(matrix):
    with cp.cuda.Stream(non_blocking=True):
        return matrix.sum(axis=0).get()


def main():
    base = cp.asarray(np.arange(1 << 16, dtype=np.float32))
    joined = cp.concatenate([base * index for index in range(40)])
    matrix = cp.eye(256, dtype=cp.float32) * 2
    solved = cp.linalg.solve(matrix @ matrix, cp.ones(256, dtype=cp.float32))
    spectrum = cp.fft.rfft(cp.sort(cp.random.default_rng(0).random(4096)))
    cp.cuda.Device().synchronize()
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(column_sums, [matrix] * 8))
    with cp.cuda.using_allocator(cp.cuda.MemoryPool(cp.cuda.malloc_managed).malloc):
        managed = cp.arange(1000) + 1
    return (
        float(joined[-1]) == 39 * 65535
        and float(solved[0]) == 0.25
        and float(spectrum[0].real) > 0
        and all(part[0] == 2 for part in sums)
        and int(managed.sum()) == 500500
    )


sys.exit(0 if main() else 1)
