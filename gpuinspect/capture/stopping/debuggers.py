"""The commands that attach a debugger to a stopped program."""

from __future__ import annotations

import shutil
import signal
import sys
from pathlib import Path

from gpuinspect.capture.stopping.held_process import HeldProcess
from gpuinspect.capture.stopping.messages import Stop
from gpuinspect.errors import GpuInspectError

# Without gdb's own Python this line fails, and leaves the innermost frame selected.
_SELECT_FRAME = """
frame = gdb.newest_frame()
while frame and not (frame.find_sal().line == {line} and frame.find_sal().symtab.filename.endswith({file!a})):
    frame = frame.older()
frame and frame.select()"""


def gdb_command(held: HeldProcess, stop: Stop) -> list[str]:
    if not (gdb := shutil.which("gdb")):
        raise GpuInspectError("gdb is not on the PATH")
    flag, function = held.await_gdb()
    steps = [
        # The guard's trap, and the signal that holds the other threads.
        f"handle SIGSEGV SIG{signal.SIGRTMAX - 1} nostop noprint pass",
        f"attach {held.pid}",
        "set language c",
        f"set var *(int *) {flag:#x} = 1",
        f"break *{function:#x}",  # the recorder calls it now, and at a real crash
        "set language auto",
        "continue",
    ]
    if (location := stop.threads[0].location) and location.module and location.line:
        script = _SELECT_FRAME.format(line=location.line, file=Path(location.file).name)
        steps += [f"python exec({script!a})", "frame"]
    return [gdb, "-q", *(word for step in steps for word in ("-ex", step))]


def pdb_command(held: HeldProcess, stop: Stop, folder: Path) -> list[str]:
    if not stop.has_python:
        raise GpuInspectError("the stopped thread has no Python frame: use gdb")
    frames = [frame for frame in stop.threads[0].frames if frame.line and not frame.module]
    frame = next((frame for frame in frames if frame.owner == "user"), frames[0])
    held.start_pdb()
    console = Path(__file__).with_name("pdb_console.py")
    return [sys.executable, "-I", str(console), str(folder), f"{frame.line} {frame.function}"]
