"""The things that a program makes: contexts, streams, buffers, and the work that ties them together."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.kernel_code.signatures import Launch, Parameter, Signature
from gpuinspect.analysis.ordering import Frontier, Point, Queue, Scope
from gpuinspect.analysis.pointers import INDEX_BITS, INDEX_MASK
from gpuinspect.trace.events import Event, Op, Origin, Side
from gpuinspect.trace.schema import Direction, Kind
from gpuinspect.wording import format_bytes

RECENT_WORK = 512
_NO_RIVALS: Frontier = {}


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
class Lane:
    """One thread's use of one stream."""

    stream: Stream


class Buffer:
    """Millions are made, so what few of them need has its default on the class."""

    name = ""  # a symbol's
    ready: Point | None = None  # where a stream-ordered allocation takes effect
    alias = 0  # its other address, for the GPU
    users: tuple[int, ...] = ()  # threads other than the allocating one, in order
    blocking_calls_finish = False
    shared_outside = False  # with another process or a device, whose accesses are invisible
    written: tuple[int, int] | None = None  # the span of what is known to have been written
    last_transfer = 0

    def __init__(
        self, id: int, allocated: Event, origin: Origin, kind: Kind, address: int, size: int, context: Context
    ) -> None:
        self.id = id  # 0 for memory that is not the program's own allocation: symbols and imports
        self.allocated = allocated
        self.origin = origin
        self.kind = kind
        self.address = address
        self.size = size
        self.end = address + size
        self.context = context
        self.pool = 0  # the name's id, for a pool's block and for its segment
        self.segment: Buffer | None = None  # a block's
        self.freed: Event | None = None  # by a free, or by the end of its context
        self.may_be_written = False  # anywhere, by a kernel
        self.last_use = 0  # a sequence number
        # For `uses`.
        self.noted: list[Work] = []
        self.sorted_uses: tuple[Uses, Uses] | None = None  # of copies, and of kernels
        self.replaced: Sequence[Buffer] = ()  # blocks that were in its place, and may still be in use
        self.last_queue: Queue | None = None
        self.last_tick = 0
        self.rivals: Frontier = _NO_RIVALS  # earlier uses that the last one does not follow
        self.lane: Lane | None = None  # more work from here needs no look at the earlier uses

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


class Operand:
    """One end of a copy or memset, as of its call."""

    __slots__ = ("actual", "buffer", "declared", "extent", "kind", "live", "role")

    def __init__(self, role: str, extent: Extent, declared: int, actual: int, buffer: Buffer | None) -> None:
        self.role = role  # "destination" or "source"
        self.extent = extent
        self.declared, self.actual = declared, actual  # each a Side
        self.buffer = buffer  # live or freed
        self.live = buffer if buffer and not buffer.freed else None
        self.kind = self.live.kind if self.live else self._kind_by_side()

    def _kind_by_side(self) -> Kind:
        if self.actual in (Side.DEVICE, Side.ARRAY) or (self.actual, self.declared) == (Side.UNKNOWN, Side.DEVICE):
            return Kind.DEVICE
        return Kind.MANAGED if self.actual == Side.MANAGED else Kind.PAGEABLE


class Work:
    signature: Signature | None = None  # a launch's
    given: Sequence[Buffer] = ()  # the live buffers that it has pointers into
    pointers: Sequence[int] = ()  # those pointers, each with its parameter's index below it
    dangling: Sequence[tuple[int, Buffer]] = ()  # its arguments, by index, that point at freed memory
    operands: tuple[Operand, ...] = ()  # a copy's or memset's
    parts: Sequence[tuple[Buffer, Extent, bool]] = ()
    direction = Direction.NONE
    # From a deep run.
    is_observed = False  # `accesses` holds all that the kernel did
    arguments: Sequence[Access] = ()  # what `accesses` would have been
    trespasses: Sequence[Trespass] = ()
    seen: list[Access] | None = None

    def __init__(self, id: int, event: Event, stream: Stream, point: Point) -> None:
        self.id = id
        self.event = event
        self.stream = stream
        self.point = point

    @property
    def launch(self) -> Launch | None:
        return Launch(self.signature, self.event.payload) if self.signature else None

    @property
    def accesses(self) -> list[Access]:
        """Made anew each time: most work is never asked, and keeping them would tie it into a cycle."""
        if self.seen is not None:
            return self.seen
        if self.parts:
            return [Access(self, buffer, extent, writes) for buffer, extent, writes in self.parts]
        accesses, parameters = [], self.signature.parameters if self.signature else ()
        for buffer, pointer in zip(self.given, self.pointers, strict=True):
            address, parameter = pointer >> INDEX_BITS, parameters[pointer & INDEX_MASK]
            accesses.append(Access(self, buffer, Extent(address, buffer.end - address), parameter.writable, parameter))
        return accesses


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


Uses = dict[Queue, dict[object, Access]]  # unfinished, by stream, oldest first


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
