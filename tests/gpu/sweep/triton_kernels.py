"""Triton kernels with masked tails, atomics, tables of pointers and autotuning."""

import torch
import triton
import triton.language as tl
from parts import part, run_parts


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


@triton.jit
def double(source, target, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + index, 2 * tl.load(source + index, mask=index < count), mask=index < count)


@triton.jit
def softmax(source, target, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * width + column
    row = tl.load(source + index, mask=column < width, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(target + index, weights / tl.sum(weights, 0), mask=column < width)


@triton.jit
def product(left, right, target, depth, SIDE: tl.constexpr):
    side = tl.arange(0, SIDE)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, depth, SIDE):
        inner = start + side
        a = tl.load(left + side[:, None] * depth + inner[None, :], mask=inner[None, :] < depth, other=0.0)
        b = tl.load(right + inner[:, None] * SIDE + side[None, :], mask=inner[:, None] < depth, other=0.0)
        total += tl.dot(a, b)
    tl.store(target + side[:, None] * SIDE + side[None, :], total)


@triton.jit
def sum_all(table, total, BLOCK: tl.constexpr):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.atomic_add(total, tl.sum(tl.load(source + tl.arange(0, BLOCK)), 0))


@part
def masked_tails():
    for count in (1000, 1008):
        x, y = randn(count), torch.empty(count, device="cuda")
        double[(4,)](x, y, count, BLOCK=256)
        torch.testing.assert_close(y, 2 * x)


@part
def reductions():
    x, y = randn(7, 100), torch.empty(7, 100, device="cuda")
    softmax[(7,)](x, y, 100, BLOCK=128)
    torch.testing.assert_close(y, x.softmax(1))


@part
def pipelined_product():
    a, b, c = randn(64, 208, dtype=torch.float16), randn(208, 64, dtype=torch.float16), randn(64, 64)
    product[(1,)](a, b, c, 208, SIDE=64, num_stages=3)
    torch.testing.assert_close(c.cpu(), a.cpu().float() @ b.cpu().float(), atol=0.1, rtol=0.1)


@part
def a_table_of_pointers():
    arrays, total = [torch.ones(64, device="cuda") for _ in range(3)], torch.zeros(1, device="cuda")
    sum_all[(3,)](torch.tensor([array.data_ptr() for array in arrays], device="cuda"), total, BLOCK=64)
    assert total.item() == 192


@part
def pinned_memory_as_an_argument():
    x, y = torch.ones(1008).pin_memory(), torch.zeros(1008).pin_memory()
    double[(4,)](x, y, 1008, BLOCK=256)
    torch.cuda.synchronize()
    assert y.sum() == 2016


@part
def halves_on_two_streams():
    x, y = randn(2016), randn(2016)
    torch.cuda.synchronize()
    for source, target in zip(x.chunk(2), y.chunk(2), strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            double[(4,)](source, target, 1008, BLOCK=256)
    torch.cuda.synchronize()
    torch.testing.assert_close(y, 2 * x)


@part
def captured_in_a_graph():
    x, y, graph = randn(1008), randn(1008), torch.cuda.CUDAGraph()
    double[(4,)](x, y, 1008, BLOCK=256)
    with torch.cuda.graph(graph):
        double[(4,)](x, y, 1008, BLOCK=256)
    for _ in range(3):
        graph.replay()
    y.cpu()


@part
def autotuned():
    def measure(call, quantiles):
        return triton.testing.do_bench(call, warmup=1, rep=1, quantiles=quantiles)

    configs = [triton.Config({"BLOCK": size}) for size in (128, 256)]
    tuned = triton.autotune(configs, key=["count"], do_bench=measure)(double)
    x, y = randn(1008), randn(1008)
    tuned[lambda meta: (triton.cdiv(1008, meta["BLOCK"]),)](x, y, 1008)
    torch.testing.assert_close(y, 2 * x)


run_parts(torch.cuda.synchronize)
