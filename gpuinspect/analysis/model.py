"""The things that a program makes: contexts, streams, buffers, and the work that ties them together."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.ordering import Frontier, Point, Queue, Scope
from gpuinspect.analysis.signatures import Launch, Parameter
from gpuinspect.trace.events import Event, Op, Origin, Side
from gpuinspect.trace.schema import Direction, Kind
from gpuinspect.wording import format_bytes

RECENT_WORK = 512


@dataclass(eq=False, slots=True)
class Context:
    id: int
    number: int
    scope: Scope
    created: Event | None = None  # None if no creation was seen, as for a green context
    destroyed: Event | None = None
    first_use: Event | None = None  # an allocation or work
    did_work: bool = False
    blocking_calls_finish: bool = False  # SYNC_MEMOPS

    @property
    def label(self) -> str:
        return f"context {self.number}"

    @property
    def device(self) -> int:
        return self.created.value if self.created and self.created.value < 2**31 else -1


@dataclass(eq=False, slots=True)
class Stream:
    id: int
    name: str
    context: Context
    queue: Queue
    created: Event | None = None
    destroyed: Event | None = None
    recent: deque[Work] = field(default_factory=lambda: deque(maxlen=RECENT_WORK))

    @property
    def phrase(self) -> str:
        return self.name if self.name.startswith(("stream", "graph")) else f"the {self.name}"


@dataclass(eq=False, slots=True)
class Buffer:
    id: int  # 0 for memory that is not the program's own allocation: symbols and imports
    allocated: Event
    origin: Origin
    kind: Kind
    address: int
    size: int
    context: Context
    name: str = ""  # a symbol's
    pool: int = 0  # the name's id, for a pool's block and for its segment
    segment: Buffer | None = None  # a block's
    inherited: list[Access] = field(default_factory=list)  # unfinished uses of the blocks that were here before
    ready: Point | None = None  # where a stream-ordered allocation takes effect
    freed: Event | None = None  # by a free, or by the end of its context
    alias: int = 0  # its other address, for the GPU
    last_use: int = 0  # a sequence number
    last_use_was_kernel: bool = False
    users: dict[int, None] = field(default_factory=dict)  # threads other than the allocating one, in order
    blocking_calls_finish: bool = False
    shared_outside: bool = False  # with another process or a device, whose accesses are invisible
    # Unfinished uses by stream, oldest first. A repeated use replaces the earlier one.
    copies: dict[Queue, dict[object, Access]] = field(default_factory=dict)
    kernels: dict[Queue, dict[object, Access]] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def label(self) -> str:
        if self.id:
            return f"buffer #{self.id}"
        return f"the device variable {self.name}" if self.name else "an imported buffer"

    def describe(self) -> str:
        return f"{self.label} ({format_bytes(self.size)}, {self.kind.label}{', from a pool' if self.segment else ''})"

    @property
    def died_with_context(self) -> bool:
        return self.freed is not None and self.freed.op == Op.CONTEXT_DESTROY


class Operand(NamedTuple):
    """One end of a copy or memset."""

    role: str  # "destination" or "source"
    extent: Extent
    declared: int  # a Side
    actual: int
    buffer: Buffer | None  # live or freed

    @property
    def live(self) -> Buffer | None:
        return self.buffer if self.buffer and not self.buffer.freed else None

    @property
    def kind(self) -> Kind:
        if buffer := self.live:
            return buffer.kind
        on_device = self.actual in (Side.DEVICE, Side.ARRAY) or (self.actual, self.declared) == (
            Side.UNKNOWN,
            Side.DEVICE,
        )
        return Kind.DEVICE if on_device else Kind.MANAGED if self.actual == Side.MANAGED else Kind.PAGEABLE


@dataclass(eq=False, slots=True)
class Work:
    id: int
    event: Event
    stream: Stream
    point: Point
    launch: Launch | None = None
    operands: tuple[Operand, ...] = ()
    direction: Direction = Direction.NONE
    accesses: list[Access] = field(default_factory=list)
    dangling: list[tuple[int, Buffer]] = field(default_factory=list)  # arguments, by index, that point at freed memory
    # From a deep run.
    is_observed: bool = False  # `accesses` holds all that the kernel did
    arguments: Sequence[Access] = ()  # what `accesses` would have been
    trespasses: Sequence[Trespass] = ()


@dataclass(eq=False, slots=True)
class Access:
    """A work's use of a buffer. With a `parameter` it is only a possible one, from the pointer to the buffer's end."""

    work: Work
    buffer: Buffer
    extent: Extent
    writes: bool
    parameter: Parameter | None = None
    # For what a deep run saw a kernel do.
    given_as: Parameter | None = None
    atomic: bool = False

    @property
    def signals(self) -> bool:
        """Whether the bytes are meant to be shared while the kernel runs."""
        parameter = self.given_as or self.parameter
        return bool(parameter and parameter.signals)


class Observation(NamedTuple):
    """What a deep run recorded of one launch."""

    footprint: Event
    accesses: list[Event]


class Offence(Enum):
    OVERRUN = auto()
    LIKELY_OVERRUN = auto()  # into another of the kernel's own arguments
    STALE = auto()
    WILD = auto()
    MISALIGNED = auto()
    UNINITIALIZED = auto()  # unless something else has written there


class Trespass(NamedTuple):
    """An access inside a kernel that should not have been made."""

    offence: Offence
    event: Event
    buffer: Buffer | None
    faults: bool = False
    neighbour: Buffer | None = None  # the live buffer that an overrun hit
    reach: int = 0  # how far an overrun goes, if that is known


class Mark(NamedTuple):
    """A CUDA event's latest record."""

    frontier: Frontier
    recorded: Event | None
    stream: Stream | None
    after_work: int = 0  # the id of that stream's latest work


class Wait(NamedTuple):
    """A wait that the program wrote, kept to explain why it did not cover something."""

    event: Event
    frontier: Frontier
    stream: Stream | None = None  # the one waited for
    mark: Mark | None = None
    waiter: Stream | None = None  # None if the host waited
