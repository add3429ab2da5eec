import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpuinspect


@pytest.fixture
def run(tmp_path):
    """The trace and what the program printed. Without a name for the trace, the program runs alone."""
    folder = Path(os.environ.get("GPUINSPECT_SWEEP_RESULTS") or tmp_path).resolve()
    folder.mkdir(parents=True, exist_ok=True)

    def run_program(name, *words, options=()):
        path = folder / f"{name}.gputrace"
        recorder = [sys.executable, "-m", "gpuinspect", "record", "-o", path, *options, "--"] if name else []
        done = subprocess.run([*recorder, sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
        print(done.stderr)
        return name and gpuinspect.open_trace(path), done.stdout

    return run_program
