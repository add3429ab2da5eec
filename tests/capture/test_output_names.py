"""Placeholders in a trace's name."""

import itertools
import os
import platform
import re
from pathlib import Path

import pytest

from gpuinspect import recorder
from gpuinspect.capture.output_names import RANK_VARIABLES, expand
from gpuinspect.errors import GpuInspectError

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch):
    for name in (*RANK_VARIABLES, *SIZE_VARIABLES):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("%h/%p.t", f"{platform.node()}/{os.getpid()}.t"), ("100%%r", "100%r"), ("50%.x%", "50%.x%"), ("plain", "plain")],
    ids=itertools.count(),
)
def test_placeholders(pattern, name):
    assert expand(Path(pattern)) == Path(name)


@pytest.mark.parametrize("variable", RANK_VARIABLES)
def test_each_launcher_gives_the_rank(monkeypatch, variable):
    monkeypatch.setenv(variable, "0")
    assert expand(Path("job.%r")) == Path("job.0")


def test_the_innermost_launcher_wins_and_garbage_is_no_rank(monkeypatch):
    for name, value in (("OMPI_COMM_WORLD_RANK", "-1"), ("RANK", "3"), ("SLURM_PROCID", "0")):
        monkeypatch.setenv(name, value)
    assert expand(Path("%r")) == Path("3")


def test_a_rank_is_not_made_up():
    with pytest.raises(GpuInspectError, match="needs a rank"):
        expand(Path("job.%r"))


@pytest.mark.parametrize("variable", SIZE_VARIABLES)
def test_ranks_cannot_share_a_file(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert expand(Path("job")) == Path("job")
    monkeypatch.setenv(variable, "2")
    assert expand(Path("%p")) == Path(str(os.getpid()))
    for pattern in ("job", "job.%h", "job.%%r"):
        with pytest.raises(GpuInspectError, match="every rank would write"):
            expand(Path(pattern))


def test_the_recorder_reads_the_same_variables_in_the_same_order():
    source = (Path(recorder.__file__).parent / "core/process.cpp").read_text()
    assert tuple(re.findall(r'"(\w*RANK|SLURM_\w+)"', source)) == RANK_VARIABLES
