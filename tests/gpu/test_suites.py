"""A PyTorch test suite under pytest: the racy test and the leaking one are named, and no other."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

import gpuinspect
from gpuinspect.capture.toolkit.readiness import recording_obstacle

OBSTACLE = recording_obstacle() or (None if find_spec("torch") else "needs torch")
pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE or "")
GPUINSPECT = [sys.executable, "-m", "gpuinspect"]
SUITE = """\
import pytest
import torch

history = []


@pytest.fixture(scope="session")
def model():
    return torch.nn.Linear(1024, 1024, device="cuda")


@pytest.mark.parametrize("rows", [8, 512])
def test_trains(model, rows):  # the first also makes cuBLAS's workspaces and the model's gradients
    model(torch.ones(rows, 1024, device="cuda")).sum().backward()
    torch.cuda.synchronize()


def test_racy():
    scores = torch.full((1024,), 3.0, device="cuda")
    torch.cuda._sleep(400_000_000)
    on_cpu = scores.to("cpu", non_blocking=True)
    print(on_cpu[0].item())
    torch.cuda.synchronize()


def test_waits():
    scores = torch.full((1024,), 3.0, device="cuda")
    on_cpu = scores.to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert on_cpu[0].item() == 3.0


def test_leaks():
    history.append(torch.ones(1 << 20, device="cuda"))
    torch.cuda.synchronize()


def test_leaves_garbage():
    cycle = [torch.ones(1 << 20, device="cuda")]
    cycle.append(cycle)
    torch.cuda.synchronize()
"""


def test_the_racy_and_the_leaking_test_are_named(tmp_path):
    (tmp_path / "test_model.py").write_text(SUITE)
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    trace, variables = tmp_path / "pytest_suite.gputrace", {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [*GPUINSPECT, "record", "-o", trace, "--error-exitcode", "99", "--", sys.executable, "-m", "pytest", "-q"]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    if folder := os.environ.get("GPUINSPECT_SWEEP_RESULTS"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(trace, folder)

    report = gpuinspect.open_trace(trace).report
    tests = {test["name"].partition("::")[2]: test for test in report["tests"]}
    print(*tests.values(), sep="\n")
    loud = {(own["rule"], *own["tests"]) for own in report["findings"] if own["severity"] != "note"}
    assert loud == {("unsynchronized-host-read", "test_model.py::test_racy"), ("leak", "test_model.py::test_leaks")}
    assert (run.returncode, [test["outcome"] for test in tests.values()]) == (99, ["passed"] * 6)
    assert (tests["test_leaks"]["left_bytes"], tests["test_waits"]["left_bytes"]) == (4 << 20, 0)

    junit = subprocess.run([*GPUINSPECT, "report", trace, "--format", "junit"], capture_output=True, check=True).stdout
    failed = ElementTree.fromstring(junit).findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["test_racy", "test_leaks"]
