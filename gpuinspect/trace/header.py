"""The two JSON members of a trace: how the run began, and how it ended."""

from __future__ import annotations

import json
import signal
from dataclasses import asdict, dataclass, field, fields
from typing import TypeVar

from gpuinspect.trace.schema import FORMAT_VERSION, TABLES
from gpuinspect.version import VERSION

MANIFEST, ENDING = "manifest.json", "end.json"


@dataclass(frozen=True)
class Manifest:
    command: list[str] = field(default_factory=list)
    directory: str = ""
    started: str = ""  # ISO 8601, UTC
    started_ns: int = 0  # the same, since 1970
    merged: int = 0  # how many traces were joined into this one, if any
    driver: str = ""
    host_guard: bool = True
    deep: bool = False  # accesses inside kernels were checked, so GPU times are absent or not representative
    deep_first: int = 0  # only so many launches of each kernel and shape were; 0 for all
    source: str = ""  # the kind of file that it was imported from, as "PyTorch memory snapshot"
    # What that file cannot hold, as "topic: reason". The topics are allocations, transfers, kernels, calls, contexts,
    # stacks, output, nvml and checks.
    lacks: list[str] = field(default_factory=list)
    checked_rules: list[str] = field(default_factory=list)  # the only ones that such a file could support
    # Every table that the writer knew. A reader skips those that it does not know, and takes any other name for damage.
    tables: list[str] = field(default_factory=lambda: list(TABLES))
    analysis_version: int = 0
    gpuinspect: str = VERSION
    format: str = "gputrace"
    version: int = FORMAT_VERSION

    def was_checked_for(self, rule: str) -> bool:
        return not self.source or rule in self.checked_rules

    def why_no(self, topic: str) -> str:
        """The reason given in `lacks`, or an empty string."""
        return next((entry.partition(": ")[2] for entry in self.lacks if entry.startswith(f"{topic}: ")), "")


@dataclass(frozen=True)
class Ending:
    exit_code: int = 0  # 128 + N for signal N
    signal: int = 0
    stopped: str = ""  # why gpuinspect ended the program, if it did: "stopped", "interrupted" or "timed out"
    duration: int = 0
    known: bool = True  # other tools' files do not say how the program ended
    handled_signal: int = 0  # one that asked the program to end, if it then exited in its own way

    def describe(self) -> str:
        if not self.known:
            return "the file does not say how the program ended"
        if self.stopped:
            return "the program timed out" if self.stopped == "timed out" else f"the program was {self.stopped}"
        if self.signal:
            return f"the program was killed by {_signal_name(self.signal)}"
        after = f" after {_signal_name(self.handled_signal)}" if self.handled_signal else ""
        return f"the program exited with code {self.exit_code}{after}"


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


Header = TypeVar("Header", Manifest, Ending)


def encode(header: Manifest | Ending) -> bytes:
    return json.dumps(asdict(header), indent=1).encode()


def decode(kind: type[Header], data: bytes) -> Header:
    """Raises ValueError unless every known key has the right type. Unknown keys are left out."""
    found, defaults = json.loads(data), kind()
    if not isinstance(found, dict):
        raise ValueError("not a JSON object")
    known = {item.name: found[item.name] for item in fields(kind) if item.name in found}
    for name, value in known.items():
        if type(value) is not type(getattr(defaults, name)) or (
            isinstance(value, list) and not all(isinstance(word, str) for word in value)
        ):
            raise ValueError(f"{name} has the wrong type")
    return kind(**known)
