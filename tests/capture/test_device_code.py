"""NVRTC needs no GPU, so the deep run's device code is compiled, and kernel lines are read, here too."""

import os
import subprocess
import sys
from itertools import product

import pytest

from gpuinspect.capture.symbols import frames
from gpuinspect.capture.symbols.kernel_lines import lines_before
from gpuinspect.capture.toolkit import device_code
from gpuinspect.capture.toolkit.libraries import library_folders
from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.file.reader import read_trace

NVRTC = next((path for folder in library_folders() if (path := folder / "libnvrtc.so.13").is_file()), None)
pytestmark = pytest.mark.skipif(not NVRTC, reason="needs NVRTC")
KERNELS = """\
extern "C" __global__ void first(int* out) {
    out[threadIdx.x] = 1;
}
extern "C" __global__ void second(int* out) {
    out[threadIdx.x] = 2;
    __threadfence();
    out[threadIdx.x + 32] = 3;
}
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/gpuinspect"


@pytest.mark.parametrize("architecture", [75, 120])
def test_the_patch_and_the_helpers_compile_for_old_and_new_gpus(architecture):
    found = device_code.cubins(NVRTC, architecture)
    assert b"gpuinspect_access\0" in found[f"patch.sm_{architecture}.cubin"]
    assert b"gpuinspect_harvest\0" in found[f"helpers.sm_{architecture}.cubin"]


def test_what_was_compiled_is_kept_and_a_damaged_copy_is_made_again(cache, monkeypatch):
    compiled = []
    monkeypatch.setattr(device_code, "compile_cubin", lambda _, name, __: compiled.append(name) or name.encode())
    first = device_code.cubins(NVRTC, 90)
    next(cache.glob("*patch*")).write_bytes(b"cut")
    assert device_code.cubins(NVRTC, 90) == first
    assert compiled == ["patch", "helpers", "patch"]


def test_a_gpu_that_nvrtc_does_not_know_is_named():
    with pytest.raises(GpuInspectError, match="sm_30"):
        device_code.cubins(NVRTC, 30)


@pytest.fixture
def cubin(request, tmp_path, monkeypatch):
    architecture, option = getattr(request, "param", (90, "-lineinfo"))
    (tmp_path / "mine.cu").write_text(KERNELS)
    monkeypatch.setattr(device_code, "SOURCES", tmp_path)
    monkeypatch.setitem(device_code._OPTIONS, "mine", [option])
    path = tmp_path / "mine.cubin"
    path.write_bytes(device_code.compile_cubin(NVRTC, "mine", architecture))
    return path


@pytest.mark.parametrize("cubin", list(product([80, 90, 120], ["-lineinfo", "-G"])), indirect=True, ids=str)
def test_each_kernel_of_a_cubin_has_its_own_lines(cubin):
    assert {row.line for row in lines_before(cubin, "first", 1 << 20)} == {1, 2, 3}
    assert {row.line for row in lines_before(cubin, "second", 1 << 20)} >= {4, 5, 7, 8}
    [start] = frames.kernel_frames(str(cubin), "second", 0, "/project")
    assert (start.file.rpartition("/")[2], start.line, start.owner) == ("mine.cu", 4, "user")


def test_a_cut_or_missing_cubin_gives_no_lines(cubin):
    whole = cubin.read_bytes()
    for size in range(0, len(whole) // 2, 97):
        cubin.write_bytes(whole[:size])
        assert lines_before(cubin, "first", 64) == []
    assert lines_before(cubin.with_name("absent"), "first", 64) == []


def test_a_deep_run_hands_the_program_its_device_code_and_pattern(stand_in, tmp_path):
    (tmp_path / "libsanitizer-public.so").touch()  # a shell never loads it
    with_a_gpu = """import sys
from gpuinspect.capture.toolkit.nvml import Nvml
from gpuinspect.cli import main
Nvml.architectures = lambda _: [90]
sys.exit(main())"""
    script = 'ls "$GPUINSPECT_DEEP"; echo "$GPUINSPECT_DEEP_KERNELS"'
    words = ["record", "-o", tmp_path / "trace", "--deep-kernels", "add[[:digit:]]", "--", "sh", "-c", script]
    variables = {"LD_LIBRARY_PATH": f"{stand_in.folder}:{tmp_path}"}
    output = subprocess.check_output([sys.executable, "-c", with_a_gpu, *words], env=os.environ | variables, text=True)
    assert output.split() == ["code", "helpers.sm_90.cubin", "patch.sm_90.cubin", "add[[:digit:]]"]
    assert read_trace(tmp_path / "trace").manifest.deep
