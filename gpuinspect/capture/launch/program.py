"""Starts the program with the recorder in its environment, and ends it and its children on request."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpuinspect import recorder
from gpuinspect.capture.launch.output import ProgramOutput
from gpuinspect.capture.launch.targets import HOOKS_FOLDER
from gpuinspect.capture.toolkit import deep
from gpuinspect.capture.toolkit.readiness import cupti_folders
from gpuinspect.errors import GpuInspectError

GRACE_SECONDS = 3.0
_SET_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


@dataclass(frozen=True)
class Launch:
    command: list[str]
    host_guard: bool = True
    native_stacks: bool = False
    timeout: float | None = None  # seconds
    # Run for the window: the program gets no input, its output goes to the trace alone, and it is stopped when our
    # standard input closes. The lines "pause" and "resume" there do as they say.
    supervised: bool = False
    deep: bool = False
    deep_kernels: str = ""  # a regular expression; empty for every kernel
    max_events: int = 0  # how many the trace keeps; 0 for all


def _environment(launch: Launch, spool_folder: Path) -> dict[str, str]:
    environment = {
        **os.environ,
        "CUDA_INJECTION64_PATH": str(recorder.RECORDER),
        "GPUINSPECT_RECORDER": str(recorder.RECORDER),
        "PYTHONPATH": ":".join(filter(None, [str(HOOKS_FOLDER / "site"), os.environ.get("PYTHONPATH")])),
        "GPUINSPECT_SPOOL": str(spool_folder),
        "GPUINSPECT_CUPTI_PATH": ":".join(map(str, cupti_folders(launch.command[0]))),
    }
    environment.setdefault("NVTX_INJECTION64_PATH", str(recorder.RECORDER))
    if launch.deep:
        environment |= deep.environment(spool_folder, launch.deep_kernels)
    if launch.native_stacks:
        environment["GPUINSPECT_NATIVE"] = "1"
    if not launch.host_guard:
        return {**environment, "GPUINSPECT_NO_HOST_GUARD": "1"}
    shim = recorder.SHIM
    if set(" :") & set(str(shim)):  # LD_PRELOAD has no quoting
        shim = spool_folder / recorder.SHIM.name
        shim.symlink_to(recorder.SHIM)
    for name, addition in (("LD_PRELOAD", str(shim)), ("ASAN_OPTIONS", "verify_asan_link_order=0")):
        environment[name] = ":".join(filter(None, [addition, environment.get(name)]))
    return environment


class Program:
    def __init__(self, launch: Launch, spool_folder: Path, output: ProgramOutput) -> None:
        prctl = ctypes.CDLL(None).prctl
        # Orphans become our children, so that stopping finds them.
        prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            self._process = subprocess.Popen(
                launch.command,
                env=_environment(launch, spool_folder),
                stdin=subprocess.DEVNULL if launch.supervised else None,
                stdout=output.stdout,
                stderr=output.stderr,
                close_fds=False,  # descriptors meant for the program, such as an MPI launcher's, pass through
                preexec_fn=lambda: prctl(_SET_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0),
            )
        except OSError as error:
            raise GpuInspectError(f"cannot run {launch.command[0]}: {error.strerror}") from None
        finally:
            output.start()
        self._kill_at: float | None = None

    def poll(self) -> int | None:
        """The status as subprocess gives it, once the first process has ended."""
        return self._process.poll()

    def send(self, number: int) -> None:
        self._process.send_signal(number)

    def family(self, strangers: Callable[[], set[int]]) -> list[psutil.Process]:
        """The program's processes that still run. `strangers` gives the collector's own helpers."""
        members, children = [], psutil.Process().children(recursive=True)
        helpers = strangers()  # afterwards, since another thread may be starting one
        for child in children:
            with contextlib.suppress(psutil.Error, ChildProcessError):
                if child.pid in helpers:
                    continue
                # A main thread that has ended looks like a zombie while other threads run on.
                if child.status() != psutil.STATUS_ZOMBIE or child.num_threads() > 1:
                    members.append(child)
                elif child.pid != self._process.pid:
                    os.waitpid(child.pid, os.WNOHANG)
        return members

    def set_paused(self, paused: bool, strangers: Callable[[], set[int]]) -> None:
        """Work that is already queued on the GPU runs on."""
        for member in self.family(strangers):
            with contextlib.suppress(psutil.Error):
                member.suspend() if paused else member.resume()

    def stop(self, strangers: Callable[[], set[int]]) -> bool:
        """Asks first, and kills on a later call once the grace period is over. True when nothing is left."""
        first = self._kill_at is None
        self._kill_at = self._kill_at or time.monotonic() + GRACE_SECONDS
        members = self.family(strangers)
        for member in members:
            with contextlib.suppress(psutil.Error):
                if first:
                    member.terminate()
                    member.resume()
                elif time.monotonic() > self._kill_at:
                    member.kill()
        return not members
