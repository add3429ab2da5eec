"""CuPy's streams, graphs, pools and kinds of memory, and arrays that it shares with PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import cupy as cp
import cupyx
import numpy as np
import torch
from cupy import cuda
from parts import part, run_parts

COUNT = 3000
INCREMENT = cp.RawKernel(
    """extern "C" __global__ void increment(float *values, int count) {
        int index = blockIdx.x * blockDim.x + threadIdx.x;
        if (index < count) values[index] += 1;
    }""",
    "increment",
)


def zeros():
    return cp.zeros(COUNT, np.float32)


def increment(values):
    INCREMENT((12,), (256,), (values, np.int32(values.size)))
    return values


@part
def a_pipeline_of_pinned_buffers():
    slots = [(cuda.Stream(non_blocking=True), cupyx.zeros_pinned(COUNT, np.float32)) for _ in range(2)]
    for stream, host in slots * 3:
        stream.synchronize()
        host += 1
        with stream:
            device = cp.empty(COUNT, np.float32)
            device.set(host)
            increment(device).get(out=host, blocking=False)
    for stream, host in slots:
        stream.synchronize()
        assert host[0] == 6


@part
def an_event_between_streams():
    first, second = cuda.Stream(non_blocking=True), cuda.Stream(non_blocking=True)
    with first:
        values = increment(zeros())
    second.wait_event(first.record())
    with second:
        assert increment(values).get()[0] == 2


@part
def a_host_function():
    host, seen = cupyx.zeros_pinned(COUNT, np.float32), []
    with cuda.Stream() as stream:
        increment(zeros()).get(out=host, blocking=False)
        stream.launch_host_func(lambda array: seen.append(array[0]), host)
        stream.synchronize()
    assert seen == [1]


@part
def a_captured_graph():
    with cuda.Stream(non_blocking=True) as stream:
        values = increment(zeros())
        stream.begin_capture()
        increment(increment(values))
        graph = stream.end_capture()
        graph.upload()
        for _ in range(3):
            graph.launch()
        assert values.get()[0] == 7


@part
def per_thread_default_streams():
    def work(_):
        with cuda.Stream.ptds:
            return increment(zeros()).get()[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(6))) == [1] * 6


@part
def managed_memory():
    with cuda.using_allocator(cuda.MemoryPool(cuda.malloc_managed).malloc):
        for _ in range(3):
            assert increment(zeros()).get()[0] == 1


@part
def stream_ordered_memory():
    with cuda.using_allocator(cuda.MemoryAsyncPool().malloc), cuda.Stream() as stream:
        for _ in range(3):
            increment(zeros())
        stream.synchronize()


@part
def no_pool():
    with cuda.using_allocator(None):
        for _ in range(3):
            increment(zeros())


@part
def pools_emptied():
    increment(cp.asarray(np.zeros(COUNT, np.float32))).get()
    cp.get_default_memory_pool().free_all_blocks()
    cp.get_default_pinned_memory_pool().free_all_blocks()


@part
def generated_kernels():
    squares = cp.ElementwiseKernel("T x", "T y", "y = x * x", "squares")
    total = cp.ReductionKernel("T x", "T y", "x", "a + b", "y = a", "0", "total")
    assert total(squares(increment(zeros())[::-2])).get() == COUNT / 2


@part
def shared_with_pytorch():
    tensor = torch.zeros(COUNT, device="cuda")
    increment(cp.from_dlpack(tensor))
    assert torch.from_dlpack(increment(zeros())).add_(tensor)[0].item() == 2


run_parts(cuda.runtime.deviceSynchronize)
