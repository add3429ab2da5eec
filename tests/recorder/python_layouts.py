"""Writes the recorder's `python_layouts.h` from CPython's headers. Name one interpreter of each version, oldest first:

python tests/recorder/python_layouts.py python3.10 python3.11 ... > gpuinspect/recorder/stacks/python_layouts.h
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from gpuinspect import build

PROBE = Path(__file__).with_name("python_layout_probe.c")
HEADER = """\
// Generated from CPython's headers by tests/recorder/python_layouts.py. Do not edit.
#pragma once

namespace gpuinspect::python {

constexpr int NONE = -1;

// For standard builds on x86-64. Byte offsets, unless a comment says otherwise.
struct Layout {
    int minor;                                  // the version
    int state_frame, cframe_frame;              // PyThreadState, and the _PyCFrame between where there is one
    int previous, code, instruction, owner;     // a frame
    int first_internal_owner;                   // from this value on, the interpreter pushed the frame for itself
    int code_tags;                              // the bits of a frame's `code` and `locals` that are not address
    int locals;                                 // a frame's first variable
    int object_type;                            // PyObject
    int bytecode, file_name, name, first_line;  // PyCodeObject
};

constexpr Layout LAYOUTS[] = {
%s};

}  // namespace gpuinspect::python
"""


def include_folder(python: str) -> Path:
    question = "import sysconfig; print(sysconfig.get_path('include'))"
    return Path(subprocess.check_output([python, "-c", question], text=True).strip())


def layout_row(headers: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe")
        build.run_compiler("-xc", f"-I{headers}", PROBE, "-o", probe)
        values = subprocess.check_output([probe], text=True).split()
    return "    {" + ", ".join(values).replace("-1", "NONE") + "},\n"


if __name__ == "__main__":
    sys.stdout.write(HEADER % "".join(layout_row(include_folder(python)) for python in sys.argv[1:]))
