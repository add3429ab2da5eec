"""Records `tests/recordings/` and `assets/samples/` anew. Needs a GPU, nvcc, CuPy, PyTorch, Numba and mpi4py.

    python tests/gpu/record_fixtures.py [NAME...]

With names, only the programs of those names. They are built and run in /tmp/examples, since their paths go into the
traces.
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import labelled

from gpuinspect.samples import SAMPLES

FOLDER = Path("/tmp/examples")
COMMANDS = {
    "managed_threads": ["managed_threads.py:step", "--threads", "4"],
    "mpi_halo": ["--", "mpirun", "-n", "2", "python", "mpi_halo.py"],
}


def record(source, arguments, trace, options=()):
    command = COMMANDS.get(source.stem) or ["--", source.name if source.suffix == ".py" else f"./{source.stem}"]
    gpuinspect = [sys.executable, "-m", "gpuinspect", "record", "--timeout", "100", "-o", trace, *options]
    subprocess.run([*gpuinspect, *command, *arguments], cwd=FOLDER, capture_output=True, check=False)
    trace.chmod(0o644)


def main(names):
    def is_wanted(source):
        return not names or source.stem in names

    for folder in labelled.FOLDERS:
        shutil.copytree(folder, FOLDER, dirs_exist_ok=True)
    labelled.RECORDINGS.mkdir(exist_ok=True)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda source: labelled.build(source, FOLDER), filter(is_wanted, FOLDER.glob("*.cu"))))
    with ThreadPoolExecutor(12) as pool:
        list(
            pool.map(
                lambda case: record(case.source, [case.variant], case.recording, case.options),
                (case for case in labelled.recorded_cases() if is_wanted(case.source)),
            )
        )
    # One at a time, so that the GPU's totals are the sample's own.
    for sample in (sample for sample in SAMPLES if is_wanted(sample.source)):
        label = labelled.LABEL.search(sample.source.read_text())
        trace = labelled.ROOT / "assets/samples" / sample.trace.name
        record(sample.source, ["bug"] if label else [], trace, ["--deep"] if label and label[2] else [])


if __name__ == "__main__":
    main(sys.argv[1:])
