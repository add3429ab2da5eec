"""Python stacks and faulthandler. GPUINSPECT_TEST_PYTHONS lists folders of interpreters to search besides PATH."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import python_layouts

from gpuinspect.recorder import RECORDER

SCRIPT = Path(__file__).resolve().parent / "programs" / "early_read.py"
VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]


def find_python(version):
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    for folder in [*os.environ.get("GPUINSPECT_TEST_PYTHONS", "").split(os.pathsep), *os.get_exec_path()]:
        python = shutil.which(f"python{version}", path=folder)
        # A version manager's launcher exists even for versions that are not active.
        if python and subprocess.run([python, "-c", "import ctypes"], capture_output=True).returncode == 0:
            return python
    pytest.skip(f"python{version} is neither on PATH nor in GPUINSPECT_TEST_PYTHONS")


@pytest.mark.parametrize("version", VERSIONS)
def test_findings_have_python_lines(record, marks_of, version):
    run = record(find_python(version), SCRIPT, "faulthandler-last")
    assert (run.stdout, run.exit_code) == ("0\n", 0)
    [finding] = run.problems
    assert marks_of(finding, finding["related"][0]) == ["python read", "python launch"]
    assert [frame["function"] for frame in finding["stack"] if frame["file"] == str(SCRIPT)] == ["größe", "work"]


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize("version", VERSIONS)
def test_the_recorders_layout_is_that_of_the_headers(version):
    headers = python_layouts.include_folder(find_python(version))
    if not (headers / "Python.h").is_file():
        pytest.skip(f"python{version} has no headers")
    assert python_layouts.layout_row(headers) in (RECORDER.parent / "stacks/python_layouts.h").read_text()


def test_native_option_adds_the_frames_below_python(record, marks_of):
    [finding] = record(sys.executable, SCRIPT, options=["--native"]).problems
    launch = finding["related"][0]
    assert marks_of(launch) == ["python launch"]
    assert any(frame["module"] for frame in launch["stack"])


@pytest.mark.parametrize("order", ["faulthandler-first", "faulthandler-last"])
def test_faulthandler_reports_the_real_crash_alone(record, marks_of, order):
    run = record(sys.executable, SCRIPT, order, "crash")
    assert (run.stdout, run.exit_code) == ("0\n", -signal.SIGSEGV)
    assert run.stderr.count("Fatal Python error: Segmentation fault") == 1
    assert "in string_at" in run.stderr
    assert marks_of(*run.problems) == ["python read"]
