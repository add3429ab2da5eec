"""What to run: a program, a Python script, or one function of a script on managed threads."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path

from gpuinspect import python_hooks
from gpuinspect.errors import GpuInspectError

HOOKS_FOLDER = Path(python_hooks.__file__).parent
_FUNCTION = re.compile(r"(.+\.py):(\w+)")


def is_function(word: str) -> bool:
    return bool(_FUNCTION.fullmatch(word))


def is_managed_threads(command: list[str]) -> bool:
    """Whether `resolve_command` made it from a function. Traces of format 1 have the runner in `workload/`."""
    runners = tuple(f"/{folder}/managed_threads.py" for folder in ("python_hooks", "workload"))
    return len(command) > 4 and command[1].endswith(runners)


def _interpreter(chosen: str | None) -> str:
    """By default the one that the user would get by typing `python`."""
    return chosen or next((name for name in ("python", "python3") if shutil.which(name)), sys.executable)


def _runs_by_itself(script: str) -> bool:
    with open(script, "rb") as file:
        return os.access(script, os.X_OK) and file.read(2) == b"#!"


def resolve_command(words: list[str], threads: int | None = None, python: str | None = None) -> list[str]:
    """The command line that runs the target."""
    function = _FUNCTION.fullmatch(words[0])
    script = function[1] if function else words[0]
    if threads and not function:
        raise GpuInspectError("--threads needs a function to call, as in work.py:step")
    if not script.endswith(".py") or (not function and not Path(script).is_file() and shutil.which(script)):
        if python:
            raise GpuInspectError("--python goes with a script or a function, as in work.py or work.py:step")
        return words
    if not Path(script).is_file() or not os.access(script, os.R_OK):
        raise GpuInspectError(f"{script}: no such file, or it cannot be read")
    if function:
        runner = str(HOOKS_FOLDER / "managed_threads.py")
        return [_interpreter(python), runner, script, function[2], str(threads or 1), *words[1:]]
    if not python and _runs_by_itself(script):
        return [script if os.sep in script else f".{os.sep}{script}", *words[1:]]
    return [_interpreter(python), *words]
