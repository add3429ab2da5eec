# Two of CuPy's own elementwise kernels share an array on two streams, with no wait between them.
import sys

import cupy as cp


def main(bug):
    samples = cp.full(1 << 22, 4, dtype=cp.float32)
    roots, shifted = cp.zeros_like(samples), cp.zeros_like(samples)
    cp.cuda.Device().synchronize()

    first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    with first:
        cp.sqrt(samples, out=roots)
    if not bug:
        second.wait_event(first.record())
    with second:
        cp.add(roots, 1, out=shifted)  # EXPECT: stream-race

    cp.cuda.Device().synchronize()
    return float(shifted[-1]) == 3


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:] == ["bug"]) else 1)
