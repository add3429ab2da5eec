"""Pinned data loaders, offloading to the host, checkpoints, and data parallelism with one rank."""

import io
import tempfile

import torch
from parts import part, run_parts
from torch import cuda, distributed, nn
from torch.distributed import fsdp
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def network():
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 16)).cuda()


def loader(**options):
    return DataLoader(TensorDataset(torch.randn(48, 16)), batch_size=8, shuffle=True, pin_memory=True, **options)


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(4, 16, device="cuda")).sum().backward()
        optimizer.step()


def in_a_group_of_one(function):
    with tempfile.TemporaryDirectory() as folder:
        distributed.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
        try:
            function()
            cuda.synchronize()
        finally:
            distributed.destroy_process_group()


@part
def pinned_batches():
    model = network()
    for batches in (loader(), loader(num_workers=2, persistent_workers=True, multiprocessing_context="fork")):
        for _ in range(2):
            sum(model(batch.cuda(non_blocking=True)).sum() for (batch,) in batches).item()


@part
def batches_prefetched_on_a_side_stream():
    model, side = network(), cuda.Stream()
    for (batch,) in loader():
        with cuda.stream(side):
            uploaded = batch.cuda(non_blocking=True)
        cuda.current_stream().wait_stream(side)
        uploaded.record_stream(cuda.current_stream())
        model(uploaded).sum().backward()


@part
def two_staging_buffers():
    slots = [(torch.zeros(3000).pin_memory(), cuda.Event()) for _ in range(2)]
    total = torch.zeros(3000, device="cuda")
    for step in range(6):
        staging, uploaded = slots[step % 2]
        uploaded.synchronize()
        total += staging.fill_(step).cuda(non_blocking=True)
        uploaded.record()
    assert total[0] == 15


@part
def activations_saved_on_the_host():
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        train(network())


@part
def activations_recomputed():
    for reentrant in (False, True):
        x = torch.randn(4, 16, device="cuda", requires_grad=True)
        checkpoint(network(), x, use_reentrant=reentrant).sum().backward()


@part
def weights_moved_there_and_back():
    model = network()
    for _ in range(3):
        model.to("cpu", non_blocking=True)
        cuda.synchronize()
        model(torch.randn(2, 16))
        model.to("cuda", non_blocking=True)(torch.randn(2, 16, device="cuda")).cpu()


@part
def registered_host_memory():
    host = torch.zeros(1 << 16)
    cuda.check_error(cuda.cudart().cudaHostRegister(host.data_ptr(), host.nbytes, 0))
    host.copy_(torch.ones(1 << 16, device="cuda"), non_blocking=True)
    cuda.current_stream().synchronize()
    assert host.sum() == 1 << 16
    cuda.check_error(cuda.cudart().cudaHostUnregister(host.data_ptr()))


@part
def saved_and_loaded():
    file, model = io.BytesIO(), network()
    torch.save(model.state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file, map_location="cuda"))


@part
def replicated():
    in_a_group_of_one(lambda: train(nn.parallel.DistributedDataParallel(network(), device_ids=[0])))


@part
def sharded_and_offloaded():
    in_a_group_of_one(lambda: train(fsdp.fully_shard(network(), offload_policy=fsdp.CPUOffloadPolicy())))


run_parts(cuda.synchronize)
