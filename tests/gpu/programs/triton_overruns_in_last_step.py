# A Triton kernel stores whole blocks without a mask, which goes well until a loop's last, shorter batch.
import sys

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def fill(values, count, block: tl.constexpr, masked: tl.constexpr):
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(values + offsets, 1.0, mask=offsets < count if masked else None)


for count in [1024] * 30 + [1008]:
    values = torch.empty(count, device="cuda")
    fill[(4,)](values, count, BLOCK, sys.argv[1:] != ["bug"])  # EXPECT: out-of-bounds (deep)
sys.exit(int(values.sum().item() != count))
