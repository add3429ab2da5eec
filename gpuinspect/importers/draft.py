"""What the importers gather, in the files' own times and numbers. `assemble` makes a recording of it."""

from __future__ import annotations

import functools
import struct
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpuinspect.capture.symbols.frames import assign_owners
from gpuinspect.importers.formats import Unreadable
from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.recording import Columns
from gpuinspect.trace.schema import Direction, Kind
from gpuinspect.wording import counted, format_bytes

NEVER = -(2**63)  # as a start, before the file began; as an end, not within it
UNKNOWN = -1
TORCH_POOL = "PyTorch"
ONLY_TORCH_MEMORY = (
    "only the GPU memory of PyTorch's allocator is in the file: no pinned memory, and no other library's"
)
DEEPEST_STACK = 256
# What reading a record with a missing or mistyped field raises.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, struct.error)
_LONGEST_TEXT, _MOST_TEXT = 16_384, 1 << 30
_TIMES = ("start", "end", "time")
_DIRECTIONS = {
    (True, False): Direction.HOST_TO_DEVICE,
    (False, True): Direction.DEVICE_TO_HOST,
    (False, False): Direction.DEVICE_TO_DEVICE,
    (True, True): Direction.HOST_TO_HOST,
}
Key = TypeVar("Key", bound=Hashable)


def integer(value: Any) -> int:
    """A file that has been through another program may have 7.0 or "7"."""
    if type(value) is int:
        return value
    if isinstance(value, str) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise ValueError("not an integer")


def whole(value: Any, below: int = 2**63) -> int:
    if not 0 <= (number := integer(value)) < below:
        raise ValueError("out of range")
    return number


def byte_count(value: Any) -> int:
    return whole(value, 2**48)


def span(start: Any, end: Any) -> tuple[int, int]:
    if not -(2**61) < start <= end < 2**62:
        raise ValueError("not a stretch of time")
    return start, end


def clean(text: Any) -> str:
    if not isinstance(text, str):
        raise TypeError("not text")
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()


def _numbered(known: dict[Key, int], key: Key) -> int:
    return known.setdefault(key, len(known) + 1)


class Rows:
    """Integers, packed so that millions fit. A row that holds anything else is refused whole."""

    def __init__(self, names: str) -> None:
        self._type = np.dtype([(name, "<i8") for name in names.split()])
        self._pack = struct.Struct(f"<{len(names.split())}q").pack
        self._data = bytearray()
        self._shifted = 0

    def __len__(self) -> int:
        return len(self._data) // self._type.itemsize

    def add(self, *values: int) -> None:
        self._data += self._pack(*values)

    def columns(self) -> Columns:
        """Views: no row can be added while they are held."""
        rows = np.frombuffer(self._data, self._type)
        return {name: rows[name] for name in self._type.names or ()}

    def shift_new(self, offset: int) -> None:
        for name, column in self.columns().items():
            if name in _TIMES:
                new = column[self._shifted :]
                new[new != NEVER] += offset
        self._shifted = len(self)


@dataclass
class Memory:
    """An allocation, or a pool's block."""

    process: int
    device: int
    address: int
    size: int
    start: int = NEVER
    end: int = NEVER
    context: int = UNKNOWN
    thread: int = 0
    end_thread: int = 0
    stack: int = 0
    end_stack: int = 0
    correlation: int = 0
    end_correlation: int = 0
    kind: int = Kind.DEVICE
    origin: int = 0
    pool: int = 0
    requested: int = 0
    segment: int = 0  # the row of `Draft.allocations`, counted from 1
    remark: int = 0  # a name


class Draft:
    def __init__(self) -> None:
        self.source = ""
        self.file, self.file_name = 0, ""
        self.lacks: dict[str, str] = {}
        self.checked_rules: list[str] = []
        self.gaps: list[str] = []
        self.damage: list[str] = []
        self.malformed: Counter[str] = Counter()  # records of this file, by what they should have been
        self.doubts: Counter[str] = Counter()  # sentences that need a count, at {}

        self.names: dict[str, int] = {}
        self.kernels: dict[str, int] = {}
        self.stacks: dict[tuple[Frame, ...], int] = {}
        self.processes: dict[tuple[int, int], int] = {}  # by file and pid
        self.threads: dict[tuple[int, int], int] = {}  # by process and tid
        self.commands: dict[int, str] = {}
        self.ranks: dict[int, int] = {}
        self.thread_names: dict[int, str] = {}
        self.stream_names: dict[tuple[int, int], str] = {}  # by process and the file's number
        self.devices: dict[tuple[int, int], tuple[str, str, int]] = {}  # uuid, name, bytes by file and ordinal
        self._text_bytes = 0

        self.calls = Rows("thread correlation api result stack start end")
        self.work = Rows(
            "process device context stream correlation op kernel size direction source_kind destination_kind start end"
        )
        self.ranges = Rows("thread name start end")
        self.allocations = Rows(" ".join(Memory.__annotations__))
        self.blocks = Rows(" ".join(Memory.__annotations__))
        self.exhaustions = Rows("process device thread stack size free time")
        self.moments = Rows("time")  # that the recording must include

    def supports(self, rules: list[str]) -> None:
        """The rules that this file can be checked for. Of several files, only what all support counts."""
        self.checked_rules = [rule for rule in rules if self.file <= 1 or rule in self.checked_rules]

    def _text(self, text: Any) -> str:
        cleaned = clean(text)
        self._text_bytes += len(cleaned)
        if self._text_bytes > _MOST_TEXT:
            raise Unreadable(f"has more than {format_bytes(_MOST_TEXT)} of names and stacks, which is the limit")
        return cleaned

    def name(self, text: Any) -> int:
        return self.names.get(text) or _numbered(self.names, self._text(text))

    def kernel(self, text: Any) -> int:
        return self.kernels.get(text) or _numbered(self.kernels, self._text(text))

    def stack(self, frames: Iterable[Frame]) -> int:
        """Innermost first. A frame without an owner gets one by its file or module."""
        key = tuple(frames)[:DEEPEST_STACK]
        if key and key not in self.stacks:
            for frame in key:
                self._text(frame.function + frame.file + frame.module)
        return _numbered(self.stacks, key) if key else 0

    def owned_stacks(self) -> Iterable[tuple[int, list[Frame]]]:
        owned = functools.cache(lambda frame: frame if frame.owner else assign_owners([frame], runtime_call=False)[0])
        for frames, stack in self.stacks.items():
            is_native = any(frame.module for frame in frames)  # then an owner also depends on the neighbours
            yield stack, assign_owners(list(frames), runtime_call=False) if is_native else list(map(owned, frames))

    def process(self, pid: Any) -> int:
        return _numbered(self.processes, (self.file, whole(pid, 2**32)))

    def thread(self, process: int, tid: int) -> int:
        return _numbered(self.threads, (process, tid))

    def add_memory(self, rows: Rows, items: Iterable[Memory]) -> None:
        for item in items:
            rows.add(*vars(item).values())

    def describe_copy(self, route: str, source: Kind | None, destination: Kind | None) -> tuple[int, int, int]:
        """Direction and both kinds of memory, from a route such as "HtoD" and the kinds that the file names."""
        route = route.upper()
        known = len(route) == 4 and route[1:3] == "TO"
        on_host = (route[0] == "H", route[3] == "H") if known else (False, False)
        kinds = [
            kind if kind is not None else Kind.PAGEABLE if host else Kind.DEVICE
            for kind, host in zip((source, destination), on_host, strict=True)
        ]
        if not known or (on_host[0] and source is None) or (on_host[1] and destination is None):
            self.doubts["the file does not say which kinds of memory {} of its copies used"] += 1
        return _DIRECTIONS[on_host] if known else Direction.NONE, kinds[0], kinds[1]

    def end_file(self, epoch: int) -> None:
        """`epoch` turns the times of the rows since the last call into nanoseconds since 1970."""
        for rows in vars(self).values():
            if isinstance(rows, Rows):
                rows.shift_new(epoch)
        for what, count in self.malformed.items():
            self.damage.append(f"{counted(count, f'malformed {what} record')} had to be left out")
        self.malformed.clear()
