"""A training loop with three stalls. Each argument names a rule whose advice to apply, or `profile`."""

import json
import statistics
import sys
import time

import torch

asked = set(sys.argv[1:])
model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(8)]).cuda()
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
batch, mask = torch.randn(2048, 2048), torch.ones(2048, 2048)
is_pinned = "pageable-async-copy" in asked
batch = batch.pin_memory() if is_pinned else batch
mask = mask.cuda() if "repeated-upload" in asked else mask


def step():
    batch.add_(0.001)
    inputs = batch.to("cuda", non_blocking=is_pinned)  # EXPECT: pageable-async-copy
    outputs = model(inputs)
    weights = mask.cuda()  # EXPECT: repeated-upload
    (outputs * weights).square().mean().backward()
    if "hidden-synchronization" in asked:
        norms = torch.stack([p.grad.norm() for p in model.parameters()]).tolist()
    else:
        norms = [p.grad.norm().item() for p in model.parameters()]  # EXPECT: hidden-synchronization
    optimizer.step()
    optimizer.zero_grad()
    return norms


def loop():
    times = []
    for _ in range(43):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if "profile" in asked:
    with torch.profiler.profile() as profiler:
        loop()
    profiler.export_chrome_trace("profile.json")
else:
    print(json.dumps(loop()))
