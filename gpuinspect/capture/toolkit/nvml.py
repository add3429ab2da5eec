"""What NVIDIA's management library says about this machine's GPUs. Asking creates no context on them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    memory: int | None
    architecture: int | None = None  # the compute capability, as 90 for 9.0


@dataclass(frozen=True)
class Usage:
    used: int
    total: int
    program_used: int | None  # None where NVML does not list our processes, as in many containers
    utilization: int | None


def _ask(query: Callable[..., _Answer], *arguments: object) -> _Answer | None:
    """None if NVML refuses. What it knows is a supplement, and never worth a recording."""
    try:
        return query(*arguments)
    except Exception:  # pynvml has other errors for an older driver, and for the names that WSL2 garbles
        return None


class Nvml:
    def __init__(self) -> None:
        self.problem: str | None = None
        self.driver = ""
        self._handles: dict[str, Any] = {}
        try:
            pynvml.nvmlInit()
        except Exception as error:
            self.problem = str(error)
        else:
            self.driver = _ask(pynvml.nvmlSystemGetDriverVersion) or ""

    def close(self) -> None:
        if not self.problem:
            _ask(pynvml.nvmlShutdown)

    def count(self) -> int | None:
        """Includes the GPUs that NVML refuses to describe."""
        return None if self.problem else _ask(pynvml.nvmlDeviceGetCount)

    def gpus(self) -> list[Gpu]:
        """Those that NVML describes. A scheduler may have fenced off the others."""
        found = []
        for index in range(self.count() or 0):
            handle = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
            if handle is None or not (uuid := _ask(pynvml.nvmlDeviceGetUUID, handle)):
                continue
            name = _ask(pynvml.nvmlDeviceGetName, handle) or f"GPU {index}"
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
            capability = _ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
            found.append(Gpu(uuid, name, memory and memory.total, capability and 10 * capability[0] + capability[1]))
        return found

    def architectures(self) -> list[int]:
        return sorted({gpu.architecture for gpu in self.gpus() if gpu.architecture})

    def usage(self, uuid: str, pids: Collection[int]) -> Usage | None:
        """By UUID, since NVML numbers devices differently from CUDA."""
        handle = self._handle(uuid)
        # The second version leaves out what the driver reserves, as nvidia-smi does.
        if handle is None or not (memory := _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)):
            return None
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
        ours = [process.usedGpuMemory for process in processes if process.pid in pids]
        return Usage(memory.used, memory.total, sum(ours) if ours and None not in ours else None, rates and rates.gpu)

    def _handle(self, uuid: str) -> Any:
        if uuid not in self._handles and not self.problem:
            find = pynvml.nvmlDeviceGetHandleByUUID
            self._handles[uuid] = _ask(find, uuid) or _ask(find, uuid.replace("GPU-", "MIG-"))
        return self._handles.get(uuid)
