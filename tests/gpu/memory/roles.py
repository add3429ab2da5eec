"""Trains one of several models, and prints the bytes of PyTorch's own tensors just after a backward pass."""

import json
import os
import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc1, self.fc2 = nn.LayerNorm(384), nn.Linear(384, 1536), nn.Linear(1536, 384)

    def forward(self, x):
        return x + self.fc2(self.fc1(self.norm(x)).relu())


class Stack(nn.Module):
    def __init__(self, recomputes=False):
        super().__init__()
        self.blocks, self.recomputes = nn.ModuleList(Block() for _ in range(4)), recomputes

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recomputes else block(x)
        return x


def join_group():
    store = torch.distributed.FileStore(f"store.{os.getpid()}", 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)


def build(name):
    """The model, an input, and the optimizer's class."""
    tokens = torch.randn(64, 384, device="cuda")
    if name == "convolution":
        layers = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.Flatten()
        return nn.Sequential(*layers).cuda(), torch.randn(8, 3, 32, 32, device="cuda"), torch.optim.RMSprop
    if name == "transformer":
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(384, 4, batch_first=True), 3).cuda()
        return model, tokens[None], torch.optim.AdamW
    if name == "recurrent":
        return nn.LSTM(384, 128, 2).cuda(), tokens[None], torch.optim.Adagrad
    model = Stack(recomputes=name == "checkpointed").cuda()
    if name == "frozen":
        model.blocks[:2].requires_grad_(False)
    if name == "compiled":
        model = torch.compile(model, backend="aot_eager", fullgraph=True)
    if name == "ddp":
        join_group()
        model = nn.parallel.DistributedDataParallel(model)
    if name == "fsdp":
        from torch.distributed.fsdp import fully_shard

        join_group()
        for part in (*model.blocks, model):
            fully_shard(part)
    return model, tokens, torch.optim.Adam


def size_of(tensors):
    local = (getattr(tensor, "_local_tensor", tensor) for tensor in tensors if tensor is not None)
    return sum(tensor.nbytes for tensor in local if tensor.is_cuda)


def main(name):
    torch.manual_seed(0)
    model, batch, optimizer_class = build(name)
    optimizer = optimizer_class(model.parameters(), lr=1e-4)
    for _ in range(6):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=name == "autocast"):
            output = model(batch)
        loss = (output[0] if isinstance(output, tuple) else output).float().square().mean()
        loss.backward()
        optimizer.step()
    torch.cuda.synchronize()
    with torch.cuda.nvtx.range("measured"):
        time.sleep(0.01)
    sizes = {
        "parameters": size_of(model.parameters()),
        "gradients": size_of(parameter.grad for parameter in model.parameters()),
        "optimizer": size_of(value for state in optimizer.state.values() for value in state.values()),
    }
    frames = torch._dynamo.utils.counters["frames"]["total"] if name == "compiled" else 0
    print(json.dumps({"sizes": sizes, "loss": round(loss.item(), 4), "compiled_frames": frames}))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


main(sys.argv[1])
