"""Every driver call is decoded, known to be harmless, or a named gap, as `recorder/cuda/decode/coverage.cpp` says."""

import ctypes
import re
import subprocess

import pytest

from gpuinspect import build
from gpuinspect.recorder import RECORDER

pytestmark = pytest.mark.skipif(not RECORDER.exists() or bool(build.obstacle()), reason="needs the recorder")
VERDICTS = ("decoded", "harmless", "gap", "unknown")
# What allocates, frees, maps, copies, launches, orders or waits.
MATTERS = re.compile(
    r"cu(?!Graph(?!Launch|Upload)|Occupancy)\w*?"
    r"(Alloc(?!ation)|MemFree|Memcpy|Memset|MemMap|Unmap|Launch|Synchronize|Wait|EventRecord|Prefetch|Async(?!Notif))"
)


def verdict(name):
    return VERDICTS[ctypes.CDLL(str(RECORDER)).gpuinspect_coverage_of(name.encode())]


@pytest.fixture(scope="module")
def declared():
    folders = [f"-isystem{folder}" for folder in build.cuda_include_folders()]
    text = subprocess.check_output([*build.compiler(), "-E", *folders, "-xc++", "-"], input=b"#include <cuda.h>")
    names = set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", text.decode()))
    assert {"cuMemAlloc_v2", "cuLaunchKernel"} <= names
    return sorted(names)


def test_no_call_in_cuda_h_is_unknown(declared):
    assert [name for name in declared if verdict(name) == "unknown"] == []


def test_no_call_that_moves_memory_or_orders_work_passes_for_harmless(declared):
    assert [name for name in declared if MATTERS.match(name) and verdict(name) == "harmless"] == []


@pytest.mark.parametrize("name", ["cuCtxSynchronize_v9", "cuMemcpyTeleportAsync", "cuGraphExecNewNodeSetParams"])
def test_a_call_of_a_later_cuda_is_unknown(name):
    assert verdict(name) == "unknown"
