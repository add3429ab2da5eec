"""Placeholders in a trace's name, so that every rank of a job can write its own."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from gpuinspect.errors import GpuInspectError

# recorder/core/process.cpp reads the same ones.
RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "RANK", "SLURM_PROCID")
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def _number(names: tuple[str, ...]) -> int | None:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), None)


def _rank() -> int | None:
    """The innermost launcher's. One that sets LOCAL_RANK, as torchrun does, starts the workers themselves."""
    return _number(("RANK", *RANK_VARIABLES) if "LOCAL_RANK" in os.environ else RANK_VARIABLES)


def expand(pattern: Path) -> Path:
    """%r is the rank, %p this process's id, %h the host's name and %% a percent sign."""
    rank, used = _rank(), set(re.findall(r"%[rph%]", str(pattern)))
    if rank is None and "%r" in used:
        raise GpuInspectError(
            "%r in the output's name needs a rank: start gpuinspect itself through mpirun, srun or torchrun"
        )
    if (_number(_SIZE_VARIABLES) or 1) > 1 and not used & {"%r", "%p"}:
        raise GpuInspectError(f"every rank would write {pattern}: put %r in its name, as in job.%r.gputrace")
    values = {"%r": str(rank), "%p": str(os.getpid()), "%h": platform.node(), "%%": "%"}
    return Path(re.sub(r"%[rph%]", lambda found: values[found[0]], str(pattern)))
