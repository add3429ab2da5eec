"""A test suite for the stand-in driver and the stand-in for PyTorch. It is copied to `checks/test_suite.py`."""

import ctypes
import subprocess
import sys

import pytest
import torch

MIB = 1 << 20
cuda, kept = ctypes.CDLL("libcuda.so.1"), []


def allocate(size):
    address = ctypes.c_uint64()
    cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))  # @allocate
    return address


def launch(address):
    kernel, values = ctypes.c_void_p(), [address, ctypes.c_int(42), ctypes.c_int(1)]
    cuda.cuModuleGetFunction(ctypes.byref(kernel), None, b"fill")
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)


def tensor(size):
    made = torch.Tensor(size // 4)  # @tensor
    made.grad_fn = None
    return made


@pytest.fixture(scope="session")
def model():
    allocate(2 * MIB)  # never freed
    return [tensor(4 * MIB)]


@pytest.fixture
def batch():
    return tensor(MIB)


def test_with_fixtures(model, batch):
    tensor(3 * MIB)


def test_fills_the_fixture(model):
    model.append(tensor(MIB))


@pytest.mark.parametrize("name", ["waits", "early", pytest.param("", id='early <b>&"{0}](x) größe' + "e" * 120)])
def test_reads(name):
    host = ctypes.c_void_p()
    cuda.cuMemHostAlloc(ctypes.byref(host), ctypes.c_size_t(4), 2)
    launch(host)
    if name == "waits":
        cuda.cuCtxSynchronize()
    assert ctypes.c_int.from_address(host.value).value in (0, 42)  # @read
    cuda.cuCtxSynchronize()
    cuda.cuMemFreeHost(host)


@pytest.mark.parametrize("number", range(6))
def test_alike(number):
    address = allocate(MIB)
    launch(address)
    cuda.cuCtxSynchronize()
    cuda.cuMemFree_v2(address)


class TestLeaks:
    @pytest.mark.parametrize("size", [2, 3])
    def test_tensor(self, size):
        kept.append(tensor(size * MIB))

    def test_buffer(self):
        allocate(5 * MIB)

    def test_little(self):
        kept.append(tensor(512))


def test_leaves_garbage():
    cycle = [tensor(2 * MIB)]
    cycle.append(cycle)


def test_makes_a_workspace():
    torch._pool.take(ctypes.c_uint64(8 * MIB))


def test_starts_a_process():
    script = (
        "import ctypes, torch; torch._driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(7 << 20))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_skipped():
    pytest.skip()


def test_fails():
    assert not tensor(2 * MIB)
