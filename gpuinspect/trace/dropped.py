"""What a trace no longer holds, because of its cap on events or of --keep-from and --keep-until."""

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
    interval: int = 1  # where it is not, memory is exact at its highest point in each interval of this length
    events: int = 0
    allocations: int = 0
    blocks: int = 0
    kernels: int = 0
    transfers: int = 0
    transferred_bytes: int = 0
    processes: tuple[int, ...] = ()  # those that had used CUDA
    # The rest is only for a part that the user chose.
    keep_from: str = ""
    keep_until: str = ""
    began: int | None = None  # when `keep_from` was reached. The cap may have moved `until` past that
    since: int | None = None  # when `keep_until` was reached: the trace is whole only up to this time
    resumed: int = 0  # how far the run had been sorted out. The table `steps` has all steps up to here
    is_final: bool = False  # that was done once the run had ended

    @property
    def is_chosen(self) -> bool:
        return bool(self.keep_from or self.keep_until)

    @property
    def start(self) -> int:
        """Of the kept part. While the run goes on, a little may be left before it."""
        return max(self.until, self.began or 0)

    @property
    def flags(self) -> str:
        """Those that are the cause."""
        given = (("--keep-from", self.keep_from), ("--keep-until", self.keep_until))
        return " ".join(f"{flag} {value}" for flag, value in given if value) or "--max-events"

    def kept(self, duration: int) -> tuple[int, int] | None:
        """The stretch whose timeline is whole."""
        end = duration if self.since is None else min(self.since, duration)
        was_missed = self.is_chosen and self.began is None and self.is_final
        return None if was_missed or self.start >= end else (self.start, end)

    def holes(self, duration: int) -> list[tuple[int, int]]:
        """The stretches that have no timeline."""
        if not (kept := self.kept(duration)):
            return [(0, min(max(self.until, self.resumed), duration))]
        stretches = (0, self.until), (kept[1], kept[1] if self.since is None else min(self.resumed, duration))
        return [(begin, end) for begin, end in stretches if begin < end]

    def describe_kept(self) -> str:
        """Which part has a timeline, and why."""
        if not self.is_chosen:
            return f"the first {format_duration(self.until)} have no timeline (--max-events)"
        if self.began is None and self.is_final:
            return f"--keep-from {self.keep_from} was never reached, so no timeline was kept"
        if self.began is None:
            return (
                f"the first {format_duration(self.until)} have no timeline, being before --keep-from {self.keep_from}"
            )
        if self.since is not None and self.since <= self.start:
            return f"the end came before the start ({self.flags}), so no timeline was kept"
        first = _moment(self.start) if self.start else "the start"
        last = "the end" if self.since is None else _moment(self.since)
        causes = [self.flags]
        if self.until > self.began:
            causes.append(f"its first {format_duration(self.until - self.began)} were dropped too, as by --max-events")
        causes += ["--keep-until was never reached"] * (bool(self.keep_until) and self.since is None and self.is_final)
        return f"the timeline was kept from {first} to {last} ({'; '.join(causes)})"

    def describe(self) -> str:
        outline = f"exact only at the highest point of every {format_duration(self.interval)}"
        if not self.is_chosen:
            return (
                f"the first {format_duration(self.until)} ({counted(self.events, 'event')}) were checked and then "
                "dropped (--max-events): findings, totals and peaks cover the whole run, but that part has no "
                f"timeline, and its memory is {outline}"
            )
        gone = counted(self.events, "event was", "events were")
        text = f"{self.describe_kept()}: {gone} checked and then dropped. Findings, "
        if self.allocations or self.blocks:
            return f"{text}totals and peaks cover the whole run, but where there is no timeline, memory is {outline}"
        return f"{text}lifetimes, totals and peaks cover the whole run"

    def encode(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    @staticmethod
    def decode(data: bytes) -> Dropped:
        """Raises ValueError unless every known key has the right type."""
        found = json.loads(data)
        if not isinstance(found, dict) or not isinstance(processes := found.pop("processes", []), list):
            raise ValueError("not a JSON object with a list of processes")
        defaults = {field.name: field.default for field in fields(Dropped) if field.name in found}
        pairs = [(found[name], default) for name, default in defaults.items()] + [(each, 0) for each in processes]
        if not all(_fits(value, default) for value, default in pairs):
            raise ValueError("a value has the wrong type")
        return Dropped(**{name: found[name] for name in defaults}, processes=tuple(processes))


def _fits(value: object, default: object) -> bool:
    if type(value) is int:
        return type(default) in (int, type(None)) and 0 <= value < 2**63
    return type(value) is type(default)


def _moment(time: int) -> str:
    return f"{time / 1e9:.6f} s"
