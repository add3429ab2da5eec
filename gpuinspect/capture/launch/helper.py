"""A part of `record` that runs in a process of its own, so that its end is neither the program's nor `record`'s."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from gpuinspect.capture.launch.signals import PASSED_ON
from gpuinspect.errors import GpuInspectError
from gpuinspect.wording import printable


def tell(text: str) -> None:
    """Writes to standard error, which may be closed or full without changing how `record` ends."""
    if sys.stderr:
        with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stream:
            stream.write(text.encode(sys.stderr.encoding, "backslashreplace"))


def warn(text: str) -> None:
    tell(f"gpuinspect: {printable(text)}\n")


def fork_helper(work: Callable[[Connection], None]) -> tuple[int, Connection]:
    """The process's id, and our end of the connection that `work` gets. What `work` raises is its last message."""
    ours, theirs = Pipe()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        # Out of reach of what is meant for the program: from its terminal, or sent to every process of a job.
        os.setsid()
        for number in PASSED_ON:
            signal.signal(number, signal.SIG_IGN)
        ours.close()
        work(theirs)
    except GpuInspectError as error:
        theirs.send(error)
    except BaseException as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"
        theirs.send(RuntimeError(f"{type(error).__name__} at {where}: {error}"))
    finally:
        os._exit(0)
