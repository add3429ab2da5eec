# A Triton kernel stores whole blocks, with no mask for the last one.
import sys

import torch
import triton
import triton.language as tl

COUNT, BLOCK = 1000, 256


@triton.jit
def fill(values, limit, block: tl.constexpr):
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(values + offsets, 1.0, mask=offsets < limit)


blocks = triton.cdiv(COUNT, BLOCK)
values = torch.empty(COUNT, device="cuda")
limit = blocks * BLOCK if sys.argv[1:] == ["bug"] else COUNT
fill[(blocks,)](values, limit, BLOCK)  # EXPECT: out-of-bounds (deep)
sys.exit(int(values.sum().item() != COUNT))
