"""Correct programs on other people's libraries draw no error or warning, plain or deep.

    GPUINSPECT_SWEEP_RESULTS=results pytest -n 14 tests/gpu/test_sweep.py

`-n` needs pytest-xdist. With the variable, that folder gets each run's trace, text report and output.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import gpuinspect
from gpuinspect.capture.toolkit.readiness import check_deep, recording_obstacle

OBSTACLE = recording_obstacle()
pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE or "")
PROGRAMS = sorted(path for path in Path(__file__).with_name("sweep").glob("*.py") if path.stem != "parts")
GPUINSPECT = [sys.executable, "-m", "gpuinspect"]
SHARING_THE_MACHINE = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "HF_HUB_OFFLINE": "1",
}


@pytest.mark.parametrize("mode", ["plain", "deep"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_correct_program_is_seen_whole_and_quiet(program, mode, tmp_path):
    for module in re.findall(r"^(?:import|from) (\w+)", program.read_text(), re.MULTILINE):
        if module != "parts" and not find_spec(module):
            pytest.skip(f"needs {module}")
    if mode == "deep" and not (check := check_deep()).ok:
        pytest.skip(check.detail)
    folder = Path(os.environ.get("GPUINSPECT_SWEEP_RESULTS") or tmp_path).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    path, text, output = (folder / f"{program.stem}.{mode}.{suffix}" for suffix in ("gputrace", "txt", "log"))

    options = ["--timeout", os.environ.get("GPUINSPECT_SWEEP_TIMEOUT", "150"), *["--deep"] * (mode == "deep")]
    with output.open("w") as log:
        run = subprocess.run(
            [*GPUINSPECT, "record", "-o", path, *options, "--", sys.executable, program],
            cwd=tmp_path,
            env={**os.environ, **SHARING_THE_MACHINE},
            stdout=log,
            stderr=log,
        )
    print(output.read_text(errors="replace"))
    subprocess.run([*GPUINSPECT, "report", path, "-o", text], check=True)

    trace = gpuinspect.open_trace(path)
    loud = [(finding["rule"], finding["location"]) for finding in trace.findings if finding["severity"] != "note"]
    assert (loud, run.returncode, trace.complete) == ([], 0, True), trace.gaps
    assert trace.report["summary"]["contexts"] > 0
