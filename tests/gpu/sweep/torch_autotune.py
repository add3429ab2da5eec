"""Inductor's templates: an autotuned matrix product, and FlexAttention."""

import torch
import torch._inductor.config
from parts import part, run_parts
from torch.nn.attention.flex_attention import flex_attention


def randn(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.float16)


@part
def autotuned_product():
    # Each candidate has to be compiled, and two show as much as twenty.
    with torch._inductor.config.patch({"test_configs.max_mm_configs": 2}):
        compiled = torch.compile(lambda a, b: (a @ b).relu(), mode="max-autotune")
        for _ in range(4):
            torch.compiler.cudagraph_mark_step_begin()
            compiled(randn(64, 32), randn(32, 48)).cpu()


@part
def attention_with_a_score_function():
    def by_distance(score, batch, head, query, key):
        return score + (key - query) * 0.01

    torch.compile(flex_attention)(*(randn(1, 2, 128, 16) for _ in range(3)), score_mod=by_distance).cpu()


run_parts(torch.cuda.synchronize)
