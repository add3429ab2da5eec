# The grid is rounded up and the kernel has no bounds test. The array fills its pool block exactly, so the extra
# threads write into the next array.
import sys

import cupy as cp

SOURCE = """extern "C" __global__ void number(int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = i;
}"""

number = cp.RawKernel(SOURCE, "number")
ids, neighbour = cp.zeros(896, dtype=cp.int32), cp.zeros(896, dtype=cp.int32)
count = 1024 if sys.argv[1:] == ["bug"] else ids.size
number((4,), (256,), (ids, cp.int32(count)))  # EXPECT: out-of-bounds (deep)
print("the neighbour sums to", total := int(neighbour.sum()))
sys.exit(total != 0)
