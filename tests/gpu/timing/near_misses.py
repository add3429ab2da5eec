"""Loops that look like those with stalls. `elements` and `cupy` have one; the others deserve no note."""

import sys

import torch

model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(4)]).cuda()
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
inputs, host = torch.randn(1024, 1024, device="cuda"), torch.zeros(4096, 1024).pin_memory()


def train(batch):
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


def logging():
    for _ in range(200):
        train(inputs).item()


def busy_anyway():
    large = torch.randn(8192, 8192, device="cuda")
    for _ in range(10):
        train(inputs)
        for _ in range(6):
            (large @ large).sum().item()


def one_element_changes():
    for step in range(100):
        host[1234, 567] = step
        train(host.cuda()[:256])


def elements():
    values = torch.arange(20000, device="cuda")
    return [values[index].item() for index in range(20000)]  # EXPECT: hidden-synchronization


def cupy():
    import cupy
    import numpy

    table, state = numpy.ones((2048, 2048), numpy.float32), cupy.zeros((2048, 2048), cupy.float32)
    for _ in range(100):
        state = state * 0.5 + cupy.asarray(table)  # EXPECT: repeated-upload
        float(state.sum())


globals()[sys.argv[1]]()
torch.cuda.synchronize()
