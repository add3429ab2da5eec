"""What to launch, and the environment that brings the recorder into it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from gpuinspect import recorder
from gpuinspect.capture.launch.bounds import Bound
from gpuinspect.capture.launch.targets import HOOKS_FOLDER
from gpuinspect.capture.toolkit import deep
from gpuinspect.capture.toolkit.cupti import cupti_environment

SWITCHES_FILE = "switches"  # in the spools' folder, if the run can stop
# JAX and TensorFlow are too slow with cudaMalloc for every array. CUDA's own pool shows each one too.
_WITHOUT_POOLS = {
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
    "TF_GPU_ALLOCATOR": "cuda_malloc_async",
    "GPUINSPECT_NO_POOLS": "1",
}


@dataclass(frozen=True)
class Launch:
    command: list[str]
    host_guard: bool = True
    native_stacks: bool = False
    pools: bool = True
    timeout: float | None = None  # seconds
    # Run for the window: the program gets no input, its output goes to the trace alone, and it is stopped when our
    # standard input closes. The lines "pause" and "resume" there do as they say.
    supervised: bool = False
    deep: bool = False
    deep_kernels: str = ""  # a regular expression; empty for every kernel
    deep_first: int = 0  # how many launches of each shape are checked; 0 for all
    max_events: int = 0  # how many the trace keeps; 0 for all
    keep_from: Bound | None = None
    keep_until: Bound | None = None
    break_on: tuple[str, ...] = ()  # "error", or rules' names
    stop_at: str = ""  # a stop point
    control: str = ""  # the socket of a `StopControl`

    @property
    def can_stop(self) -> bool:
        return bool(self.break_on or self.stop_at or self.control)


def _given_environment() -> dict[str, str]:
    """Python sets LC_CTYPE for itself when it starts in the C locale."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    given = dict(os.fsdecode(entry).split("=", 1) for entry in entries if entry.startswith(b"LC_CTYPE="))
    return {name: value for name, value in os.environ.items() if name != "LC_CTYPE"} | given


def recorded_environment(launch: Launch, spool_folder: Path) -> dict[str, str]:
    environment = {
        **_given_environment(),
        "CUDA_INJECTION64_PATH": str(recorder.RECORDER),
        "GPUINSPECT_RECORDER": str(recorder.RECORDER),
        "PYTHONPATH": ":".join(filter(None, [str(HOOKS_FOLDER / "site"), os.environ.get("PYTHONPATH")])),
        "GPUINSPECT_SPOOL": str(spool_folder),
        **cupti_environment(launch.command[0]),
    }
    environment.setdefault("NVTX_INJECTION64_PATH", str(recorder.RECORDER))
    if launch.deep:
        environment |= deep.environment(spool_folder, launch.deep_kernels, launch.deep_first)
    if launch.can_stop:
        environment["GPUINSPECT_STOPS"] = str(spool_folder / SWITCHES_FILE)
    if not launch.pools:
        environment |= _WITHOUT_POOLS
    if launch.keep_from and launch.keep_from.kind == "range":
        environment["GPUINSPECT_AWAITED_RANGE"] = launch.keep_from.name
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
