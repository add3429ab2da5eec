"""The values of --keep-from and --keep-until: moments of a run that has yet to happen."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from gpuinspect.errors import GpuInspectError

AWAITED_RANGE = "awaited-range"  # the recorder's link in the spool folder, to the time at which that range began
FORMS = "a time (90, 1.5s, 250ms, 10min, 2h), step:N, range:NAME, cudaProfilerStart or cudaProfilerStop"
_LONGEST_NAME = 111  # bytes; the recorder keeps no more
_UNITS = {
    "us|µs|μs": 10**3,
    "ms": 10**6,
    "|s|secs?|seconds?": 10**9,
    "m|mins?|minutes?": 60 * 10**9,
    "h|hrs?|hours?": 3600 * 10**9,
}
_TIME = re.compile(r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*([^\W\d]*)")


@dataclass(frozen=True)
class Bound:
    kind: Literal["time", "step", "range", "call"]
    text: str  # as it is shown, and passed on
    number: int = 0  # nanoseconds, or the step
    name: str = ""  # of the range, or of the call without its prefix

    def __str__(self) -> str:
        return self.text


def parse_bound(typed: str) -> Bound:
    text = typed.strip()
    if found := re.fullmatch(r"(?:range|nvtx)\s*[:=]\s*(.*)", text, re.IGNORECASE | re.DOTALL):
        if not found[1].isprintable() or not 0 < len(found[1].encode()) <= _LONGEST_NAME:
            raise GpuInspectError(f"{typed!r} needs a range's name, printable and of 1 to {_LONGEST_NAME} bytes")
        return Bound("range", f"range:{found[1]}", name=found[1])
    words = text.lower()
    if found := re.fullmatch(r"step\s*[:=]?\s*(.*)", words):
        if not re.fullmatch(r"[0-9]{1,12}", found[1]) or not int(found[1]):
            raise GpuInspectError(f"{typed!r} is not a step such as step:100; they count from 1")
        return Bound("step", f"step:{int(found[1])}", int(found[1]))
    if found := re.fullmatch(r"cu(?:da)?profiler(start|stop)(?:\(\))?", words):
        name = f"Profiler{found[1].capitalize()}"
        return Bound("call", f"cuda{name}", name=name)
    if found := _TIME.fullmatch(words):
        for units, scale in _UNITS.items():
            if re.fullmatch(units, found[2]) and (time := round(Decimal(found[1]) * scale)) < 2**62:
                return Bound("time", found[1] + (found[2] or "s"), time)
    raise GpuInspectError(f"{typed!r} is not {FORMS}")


def check_order(first: Bound | None, last: Bound | None) -> None:
    """Where it can be told before the run. A step is kept whole, so both may name the same."""
    if last and last.kind == "time" and not last.number:
        raise GpuInspectError(f"--keep-until {last} would keep nothing")
    if first and last and first.kind == last.kind in ("time", "step"):  # noqa: SIM102
        if last.number < first.number + (first.kind == "time"):
            raise GpuInspectError(f"--keep-until {last} does not come after --keep-from {first}")
