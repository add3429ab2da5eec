"""Finds and runs NVIDIA's disassembler."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuinspect.analysis.kernel_code.sass.elf import INSTRUCTION_SIZE, KernelImage
from gpuinspect.analysis.kernel_code.sass.instructions import Instruction, parse
from gpuinspect.analysis.kernel_code.sass.limits import Deadline, Unanalysable
from gpuinspect.errors import GpuInspectError

_ADVICE = "pip install nvidia-cuda-nvdisasm"
_WITH_OWN_INSTRUCTIONS = (90, 100, 101, 103, 110, 120, 121)  # sm_90a and the like, which include the plain ones


class NoDisassembler(GpuInspectError):
    """nvdisasm is missing, or too old."""


def find_nvdisasm() -> str:
    """The wheel's comes first, because a toolkit's may be older than the GPU."""
    folders = [Path(entry, "nvidia/cu13/bin") for entry in sys.path if entry]
    folders += [Path(os.environ[name], "bin") for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    search_path = os.pathsep.join([*map(str, folders), *os.get_exec_path(), "/usr/local/cuda/bin"])
    if found := shutil.which("nvdisasm", path=search_path):
        return found
    raise NoDisassembler(f"reading kernels' machine code needs nvdisasm: {_ADVICE}")


def disassemble(image: KernelImage, deadline: Deadline) -> list[Instruction]:
    """Given the whole cubin, nvdisasm would take seconds to read the other kernels."""
    program = find_nvdisasm()
    architecture = f"SM{image.architecture}" + "a" * (image.architecture in _WITH_OWN_INSTRUCTIONS)
    try:
        with tempfile.NamedTemporaryFile(prefix="gpuinspect-") as file:
            file.write(image.code)
            file.flush()
            command = [program, "-json", "--no-dataflow", "--binary", architecture, file.name]
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=deadline.seconds_left(), check=False
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unanalysable(f"nvdisasm did not finish: {error}") from None
    if done.returncode:
        if b"Unknown option" in done.stderr:
            raise NoDisassembler(f"{program} is too old to read kernels' machine code: {_ADVICE}")
        raise Unanalysable(f"nvdisasm failed: {done.stderr[:200]!r}")
    try:
        listed = [entry for function in json.loads(done.stdout)[1] for entry in function["sass-instructions"]]
        code = [
            parse(entry.get("predicate", ""), entry["opcode"], entry.get("operands", ""), image.relocations.get(at))
            for at, entry in enumerate(listed)
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise Unanalysable(f"nvdisasm's output is not understood: {error}") from None
    if len(code) * INSTRUCTION_SIZE != len(image.code):
        raise Unanalysable("nvdisasm left instructions out")
    return code
