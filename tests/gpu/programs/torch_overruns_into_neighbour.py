# A custom kernel's loop ends one element late. Its tensor fills a pool block exactly, so that write lands in the
# kernel's own input.
import sys

import cupy as cp
import torch

SOURCE = """extern "C" __global__ void scale(float *out, const float *in, int last) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= last) out[i] = 2 * in[i % 1024];
}"""

scale = cp.RawKernel(SOURCE, "scale")
out, values = torch.zeros(1024, device="cuda"), torch.ones(1024, device="cuda")
last = 1024 if sys.argv[1:] == ["bug"] else 1023
scale((5,), (256,), (out.data_ptr(), values.data_ptr(), cp.int32(last)))  # EXPECT: out-of-bounds (deep)
print("the input sums to", total := values.sum().item())
sys.exit(total != 1024)
