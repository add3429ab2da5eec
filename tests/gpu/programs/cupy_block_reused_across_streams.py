# An array is dropped while another stream still has to read it, and the pool gives its memory to the next one.
import sys

import cupy as cp

SOURCE = """extern "C" __global__ void slow_copy(const int *in, int *out) {
    for (long long start = clock64(); clock64() - start < 100000000;) {}
    out[threadIdx.x] = in[threadIdx.x];
}"""


def main(bug):
    own, side = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    with own:
        result, source = cp.zeros(256, dtype=cp.int32), cp.full(256, 3, dtype=cp.int32)
        own.synchronize()
        cp.RawKernel(SOURCE, "slow_copy")((1,), (256,), (source, result), stream=side)
        if not bug:
            side.synchronize()
        del source
        other = cp.full(256, -1, dtype=cp.int32)  # EXPECT: stream-race
        cp.cuda.Device().synchronize()
        return int(result[0]) == 3 and int(other[0]) == -1


sys.exit(0 if main(sys.argv[1:] == ["bug"]) else 1)
