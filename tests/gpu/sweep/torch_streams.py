"""Streams, events, threads, CUDA graphs and the caching allocator."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import torch
from parts import part, run_parts
from torch import cuda, nn


def randn(*shape):
    return torch.randn(*shape, device="cuda")


@contextlib.contextmanager
def forked(stream):
    """Runs the body on the stream, after the current stream's work so far and before its next."""
    stream.wait_stream(cuda.current_stream())
    with cuda.stream(stream):
        yield
    cuda.current_stream().wait_stream(stream)


@part
def blocks_lent_to_a_side_stream():
    side, total = cuda.Stream(priority=-1), torch.zeros(500, device="cuda")
    for _ in range(6):
        x = randn(500)
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            total += x
        x.record_stream(side)
    side.synchronize()
    total.cpu()


@part
def polled_and_timed_events():
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    host = randn(2000).to("cpu", non_blocking=True)
    end.record()
    while not end.query():
        pass
    assert host.isfinite().all() and start.elapsed_time(end) >= 0


@part
def backward_across_streams():
    weight = randn(16, 16).requires_grad_()
    with forked(cuda.Stream()):
        hidden = (weight @ weight).tanh()
    hidden.sum().backward()
    cuda.synchronize()
    weight.grad.cpu()


@part
def a_stream_for_each_thread():
    weight = randn(32, 32)
    cuda.synchronize()

    def work(_):
        with cuda.stream(cuda.Stream()):
            return (randn(8, 32) @ weight).sum().item()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(6)))


@part
def a_captured_training_step():
    model = nn.Sequential(nn.Linear(16, 16), nn.Dropout(), nn.Linear(16, 1)).cuda()
    optimizer, batch = torch.optim.Adam(model.parameters(), capturable=True), randn(4, 16)

    def step():
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    with forked(cuda.Stream()):
        for _ in range(2):
            optimizer.zero_grad()
            step()
    optimizer.zero_grad()
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        loss = step()
    for _ in range(3):
        batch.copy_(randn(4, 16))
        graph.replay()
        loss.item()


@part
def graphs_that_share_a_pool():
    x, first, second = randn(300), cuda.CUDAGraph(), cuda.CUDAGraph()
    with cuda.graph(first):
        y = (x + 1) * 2
    with cuda.graph(second, pool=first.pool()):
        z = (y - 1) * 3
    for _ in range(3):
        first.replay()
        second.replay()
        z.cpu()


@part
def a_graph_with_branches_and_copies():
    source, result = torch.ones(200).pin_memory(), torch.zeros(200).pin_memory()
    x, y, side, graph = randn(200), randn(200), cuda.Stream(), cuda.CUDAGraph()
    with cuda.graph(graph):
        x.copy_(source, non_blocking=True)
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            y.fill_(1)
        x.mul_(2)
        cuda.current_stream().wait_stream(side)
        result.copy_(x + y, non_blocking=True)
    for value in range(3):
        source.fill_(value)
        graph.replay()
        cuda.current_stream().synchronize()
        assert result[0] == 2 * value + 1


@part
def graphed_callables():
    model = cuda.make_graphed_callables(nn.Linear(8, 8).cuda(), (randn(4, 8),))
    for _ in range(3):
        model.zero_grad()
        model(randn(4, 8)).sum().backward()
    cuda.synchronize()


@part
def a_pool_of_ones_own():
    pool = cuda.MemPool()
    with cuda.use_mem_pool(pool):
        x = randn(1000)
    (x + 1).cpu()
    del x, pool
    cuda.empty_cache()


@part
def resized_storage():
    x = randn(100)
    x.resize_(5000).fill_(1)
    x.untyped_storage().resize_(0)
    x.untyped_storage().resize_(20000)
    assert x.fill_(2).sum() == 10000


@part
def expandable_segments():
    cuda.empty_cache()
    cuda.memory._set_allocator_settings("expandable_segments:True")
    for mebibytes in (3, 30, 8):
        torch.zeros(mebibytes << 20, dtype=torch.uint8, device="cuda")[-4:].cpu()
        cuda.empty_cache()


run_parts(cuda.synchronize)
