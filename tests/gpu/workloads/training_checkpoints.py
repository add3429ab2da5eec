"""Trains a transformer beside some CuPy work, and prints its losses and what each pool counts at NVTX marks."""

import json
import time

import cupy as cp
import torch

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2).cuda()
optimizer = torch.optim.AdamW(model.parameters())
losses, checkpoints = [], []


def checkpoint():
    torch.cuda.nvtx.mark("checkpoint")
    requested = torch.cuda.memory_stats()["requested_bytes.all.current"]
    checkpoints.append([requested, cp.get_default_memory_pool().used_bytes()])


with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # the deterministic one
    for step in range(12):
        batch = torch.randn(16, 33 + step, 128).pin_memory().cuda(non_blocking=True)
        statistics = cp.arange(1000 + 777 * step, dtype=cp.float32) ** 2
        loss = (model(batch) - batch).square().mean()
        checkpoint()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item() + float(statistics[2]))
        checkpoint()
        time.sleep(0.03)
print(json.dumps({"losses": losses, "checkpoints": checkpoints}))
