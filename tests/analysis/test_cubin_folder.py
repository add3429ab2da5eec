"""Finding a kernel among the dumped cubins."""

import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from compiled_kernels import compile_to, needs_compiler

from gpuinspect.analysis.kernel_code import cubins
from gpuinspect.analysis.kernel_code.cubins import CubinFolder, NoDisassembler
from gpuinspect.analysis.kernel_code.facts import Use
from gpuinspect.analysis.kernel_code.sass import elf, nvdisasm
from gpuinspect.analysis.kernel_code.sass.limits import Unanalysable

pytestmark = needs_compiler


def dump(path, body="*p = *q;"):
    return compile_to(path, f'extern "C" __global__ void copy(int* p, int* q) {{ {body} }}')


def test_kernels_of_one_name_keep_what_holds_for_all(tmp_path):
    folder = CubinFolder(tmp_path, seconds_for_a_name=60)
    dump(tmp_path / "1.partial")
    assert folder.facts_of("copy") is None
    with mock.patch.object(cubins, "disassemble", wraps=cubins.disassemble) as disassemble:
        dump(tmp_path / "1.cubin")
        with ThreadPoolExecutor(3) as pool:
            (alone,) = set(pool.map(folder.facts_of, ["copy"] * 3))
        dump(tmp_path / "2.cubin")
        assert folder.facts_of("copy") == alone and alone.steps and disassemble.call_count == 1
    dump(tmp_path / "3.cubin", "*q = 1;")
    common = folder.facts_of("copy")
    assert (common.use(0), common.use(1), common.steps) == (Use.WRITE, Use.READ | Use.WRITE, ())
    for number in range(4, 7):
        dump(tmp_path / f"{number}.cubin", f"*q = {number};")
    assert folder.facts_of("copy") is None


def test_damaged_files_give_nothing(tmp_path):
    whole = dump(tmp_path / "whole").read_bytes()
    for number, content in enumerate((b"", b"\x7fELF", whole[:-700], bytes(len(whole)))):
        (tmp_path / f"{number}.cubin").write_bytes(content)
    (tmp_path / "folder.cubin").mkdir()
    assert CubinFolder(tmp_path).facts_of("copy") is None
    assert CubinFolder(tmp_path / "missing").facts_of("copy") is None


def test_any_damage_is_survived(tmp_path):
    path, rng = dump(tmp_path / "1.cubin"), random.Random(0)
    whole = path.read_bytes()
    for _ in range(300):
        content = bytearray(whole)
        for _ in range(30):
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        elf.function_names(path)
        try:
            assert elf.read_kernel(path, "copy").code
        except Unanalysable:
            continue


def test_time_is_bounded(tmp_path):
    dump(tmp_path / "1.cubin")
    assert CubinFolder(tmp_path, seconds_for_a_name=0.01).facts_of("copy") is None


def test_a_missing_disassembler_is_named(tmp_path, monkeypatch):
    dump(tmp_path / "1.cubin")
    monkeypatch.setattr(nvdisasm.shutil, "which", lambda *_, **__: None)
    with pytest.raises(NoDisassembler, match="pip install nvidia-cuda-nvdisasm"):
        CubinFolder(tmp_path).facts_of("copy")
