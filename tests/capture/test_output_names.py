"""Placeholders in a trace's name."""

import itertools
import os
import platform
from pathlib import Path

import pytest

from gpuinspect.capture.output_names import RANK_VARIABLES, expand
from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.file.reader import read_trace

SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch):
    for name in (*RANK_VARIABLES, *SIZE_VARIABLES, "LOCAL_RANK"):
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


@pytest.mark.parametrize("outer", [name for name in RANK_VARIABLES if name != "RANK"])
def test_torchrun_is_inside_any_other_launcher(monkeypatch, outer):
    for name, value in ((outer, "1"), ("RANK", "11"), ("LOCAL_RANK", "3")):
        monkeypatch.setenv(name, value)
    assert expand(Path("%r")) == Path("11")


def test_the_recorder_agrees(stand_in, record, monkeypatch):
    jobs = [dict(zip(RANK_VARIABLES[first:], map(str, range(first, 9)), strict=False)) for first in range(6)]
    jobs += [{"PMIX_RANK": "1", "RANK": "11", "LOCAL_RANK": "3"}, {"PMIX_RANK": "12", "LOCAL_RANK": "3"}]
    assignments = (" ".join(map("=".join, job.items())) for job in jobs)
    script = "; ".join(f'{words} "$0" crowd 1 0 0' for words in assignments)
    processes = read_trace(record("sh", "-c", script, stand_in.program("load")).trace).catalog.processes.values()
    expected = []
    for job in jobs:
        monkeypatch.setattr(os, "environ", job)
        expected.append(int(expand(Path("%r")).name))
    monkeypatch.undo()
    assert sorted(process.rank for process in processes) == expected == [0, 1, 2, 3, 4, 5, 11, 12]
