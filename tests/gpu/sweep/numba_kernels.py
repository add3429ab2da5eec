"""Numba's kernels on device, pinned, mapped and managed arrays."""
# ruff: noqa: E402

import numpy as np

np.row_stack = np.vstack  # NumPy 2.5 dropped it, and numba-cuda still asks for it

from numba import cuda, float32
from numba.cuda import random
from parts import part, run_parts

COUNT = 1000


def ones():
    return np.ones(COUNT, np.float32)


@cuda.jit
def double(values):
    for index in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        values[index] *= 2


@cuda.jit
def add_up(values, total):
    partial = cuda.shared.array(128, float32)
    index = cuda.grid(1)
    partial[cuda.threadIdx.x] = values[index] if index < values.size else 0
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        for offset in range(128):
            cuda.atomic.add(total, 0, partial[offset])


@cuda.jit
def sample(states, values):
    index = cuda.grid(1)
    values[index] = random.xoroshiro128p_uniform_float32(states, index)


@part
def host_arrays_copied_implicitly():
    values = ones()
    double[4, 64](values)
    assert values.sum() == 2 * COUNT


@part
def shared_memory_and_atomics():
    total = cuda.to_device(np.zeros(1, np.float32))
    add_up[8, 128](cuda.to_device(ones()), total)
    assert total[0] == COUNT


@part
def chunks_on_streams():
    host, device = cuda.pinned_array(COUNT, np.float32), cuda.device_array(COUNT, np.float32)
    host[:] = 1
    streams = [cuda.stream() for _ in range(4)]
    for start, stream in zip(range(0, COUNT, 250), streams, strict=True):
        chunk = slice(start, start + 250)
        device[chunk].copy_to_device(host[chunk], stream)
        double[2, 64, stream](device[chunk])
        device[chunk].copy_to_host(host[chunk], stream)
    for stream in streams:
        stream.synchronize()
    assert host.sum() == 2 * COUNT


@part
def mapped_and_managed_arrays():
    for allocate in (cuda.mapped_array, cuda.managed_array):
        values = allocate(COUNT, np.float32)
        values[:] = 1
        double[4, 64](values)
        cuda.synchronize()
        assert values[-1] == 2


@part
def pinned_for_a_while():
    values, stream = ones(), cuda.stream()
    with cuda.pinned(values), stream.auto_synchronize():
        device = cuda.to_device(values, stream)
        double[4, 64, stream](device)
        device.copy_to_host(values, stream)
    assert values.sum() == 2 * COUNT


@part
def an_event_between_streams():
    first, second, doubled = cuda.stream(), cuda.stream(), cuda.event()
    device = cuda.to_device(ones())
    double[4, 64, first](device)
    doubled.record(first)
    doubled.wait(second)
    double[4, 64, second](device)
    second.synchronize()
    assert device.copy_to_host().sum() == 4 * COUNT


@part
def deferred_frees():
    for _ in range(25):
        double[4, 64](cuda.to_device(ones()))


@part
def random_numbers():
    values = cuda.device_array(64, np.float32)
    sample[1, 64](random.create_xoroshiro128p_states(64, seed=1), values)
    values.copy_to_host()


@part
def reduction():
    assert cuda.reduce(lambda a, b: a + b)(cuda.to_device(ones())) == COUNT


run_parts(cuda.synchronize)
