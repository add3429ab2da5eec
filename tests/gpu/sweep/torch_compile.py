"""`torch.compile` with and without CUDA graphs, and TorchScript's fuser."""

import torch
from parts import part, run_parts
from torch import nn


def randn(*shape):
    return torch.randn(*shape, device="cuda")


@part
def dynamic_shapes():
    compiled = torch.compile(lambda x: (x.sin() + 1).sum(1), dynamic=True)
    for rows in (5, 9, 33):
        compiled(randn(rows, 20)).cpu()


@part
def graphs_for_training():
    model = nn.Sequential(nn.Linear(16, 16, bias=False), nn.GELU()).cuda()
    compiled, optimizer = torch.compile(model, mode="reduce-overhead"), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        loss = compiled(randn(4, 16)).sum()
        loss.backward()
        optimizer.step()
        loss.item()


@part
def graphs_on_both_sides_of_a_break():
    @torch.compile(mode="reduce-overhead")
    def halves(x):
        y = x.cos() * 2
        torch._dynamo.graph_break()
        return y + x

    x = randn(100)
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        x = halves(x).clone()
    x.cpu()


@part
def graphs_without_inductor():
    compiled = torch.compile(lambda x: (x @ x).relu(), backend="cudagraphs")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        compiled(randn(8, 8)).cpu()


@part
def traced_and_fused():
    traced = torch.jit.trace(lambda x: (x * 2 + 1).tanh() * x, randn(50))
    for _ in range(4):
        traced(randn(50)).cpu()


run_parts(torch.cuda.synchronize)
