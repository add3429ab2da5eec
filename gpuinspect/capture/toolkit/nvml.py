"""What NVIDIA's management library says about this machine's GPUs. Asking creates no context on them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    memory: int | None


@dataclass(frozen=True)
class Usage:
    used: int
    total: int
    program_used: int | None  # None where NVML does not list our processes, as in many containers
    utilization: int | None


class Nvml:
    def __init__(self) -> None:
        self.problem: str | None = None
        self.driver = ""
        self.cuda_version = 0
        self._handles: dict[str, Any] = {}
        try:
            pynvml.nvmlInit()
            self.driver = str(pynvml.nvmlSystemGetDriverVersion())
            self.cuda_version = int(pynvml.nvmlSystemGetCudaDriverVersion())
        except pynvml.NVMLError as error:
            self.problem = str(error)

    def close(self) -> None:
        if not self.problem:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()

    def gpus(self) -> list[Gpu]:
        found = []
        with contextlib.suppress(pynvml.NVMLError):
            for index in range(0 if self.problem else pynvml.nvmlDeviceGetCount()):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                memory = None
                with contextlib.suppress(pynvml.NVMLError):
                    memory = int(pynvml.nvmlDeviceGetMemoryInfo(handle).total)
                found.append(Gpu(str(pynvml.nvmlDeviceGetUUID(handle)), str(pynvml.nvmlDeviceGetName(handle)), memory))
        return found

    def architectures(self) -> list[int]:
        """Compute capabilities, as 90 for 9.0."""
        found = set()
        for gpu in self.gpus():
            with contextlib.suppress(pynvml.NVMLError):
                major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(self._handle(gpu.uuid))
                found.add(10 * major + minor)
        return sorted(found)

    def usage(self, uuid: str, pids: Collection[int]) -> Usage | None:
        """By UUID, since NVML numbers devices differently from CUDA."""
        handle = self._handle(uuid)
        if handle is None:
            return None
        program_used = utilization = None
        try:
            # The second version leaves out what the driver reserves, as nvidia-smi does.
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
        except pynvml.NVMLError:
            return None
        with contextlib.suppress(pynvml.NVMLError):
            utilization = int(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
        with contextlib.suppress(pynvml.NVMLError):
            ours = [p.usedGpuMemory for p in pynvml.nvmlDeviceGetComputeRunningProcesses(handle) if p.pid in pids]
            program_used = sum(ours) if ours and None not in ours else None
        return Usage(int(memory.used), int(memory.total), program_used, utilization)

    def _handle(self, uuid: str) -> Any:
        if uuid not in self._handles and not self.problem:
            self._handles[uuid] = None
            for spelling in (uuid.replace("GPU-", "MIG-"), uuid):
                with contextlib.suppress(pynvml.NVMLError):
                    self._handles[uuid] = pynvml.nvmlDeviceGetHandleByUUID(spelling)
        return self._handles.get(uuid)
