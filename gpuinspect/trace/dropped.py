"""What a trace that reached its cap on events no longer holds."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields

from gpuinspect.wording import counted, format_duration

DROPPED = "dropped.json"
# A capped trace's `analysis_version`. No analysis is newer, so none replays what is left and misses the beginning.
FINAL_ANALYSIS = 2**31 - 1


@dataclass(frozen=True)
class Dropped:
    until: int = 0  # the trace is whole from this time on
    interval: int = 1  # before it, memory is exact at its highest point in each interval of this length
    events: int = 0
    allocations: int = 0
    blocks: int = 0
    kernels: int = 0
    transfers: int = 0
    transferred_bytes: int = 0
    processes: tuple[int, ...] = ()  # those that had used CUDA

    def describe(self) -> str:
        return (
            f"the first {format_duration(self.until)} ({counted(self.events, 'event')}) were checked and then dropped "
            "(--max-events): findings, totals and peaks cover the whole run, but that part has no timeline, and its "
            f"memory is exact only at the highest point of every {format_duration(self.interval)}"
        )

    def encode(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    @staticmethod
    def decode(data: bytes) -> Dropped:
        """Raises ValueError unless every known key has the right type."""
        found = json.loads(data)
        if not isinstance(found, dict) or not isinstance(processes := found.pop("processes", []), list):
            raise ValueError("not a JSON object with a list of processes")
        counts = {field.name: found[field.name] for field in fields(Dropped) if field.name in found}
        if not all(type(value) is int and 0 <= value < 2**63 for value in (*counts.values(), *processes)):
            raise ValueError("not a count")
        return Dropped(**counts, processes=tuple(processes))
