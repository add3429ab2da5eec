"""What a rule may ask about its process. Answers hold as of the event that the core has stopped at."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuinspect.analysis.core.values import words_of
from gpuinspect.analysis.exports import Exports
from gpuinspect.analysis.kernel_code.knowledge import UNKNOWN_USE, KernelCode, KernelUse, use_of
from gpuinspect.analysis.kernel_code.signatures import Launch, Signatures
from gpuinspect.analysis.latest_calls import LatestCalls
from gpuinspect.analysis.libraries import Role, roles_of_frame, roles_of_kernel
from gpuinspect.analysis.model import Access, Buffer, Context, HandlePile, Operand, Pile, Stream, Wait, Work
from gpuinspect.analysis.recent_work import RecentWork
from gpuinspect.trace.catalog import Catalog, Frame
from gpuinspect.trace.events import Event, Flag, HandleKind, Op

_EVERYWHERE = 2**64


def _is_users_native(frame: Frame | None) -> bool:
    """Even when a library calls it."""
    return bool(frame and frame.line and frame.module and frame.owner == "user")


class Ask(Protocol):
    def __call__(self, name: str, *numbers: int) -> Any: ...


@dataclass(frozen=True)
class Memory:
    """The address space. Allocations are the driver's, and blocks are what pools carve out of them."""

    _ask: Ask

    def resolve(self, address: int) -> tuple[Buffer | None, int]:
        """The live or freed buffer at an address, and that address as the host would write it.

        A pointer into a pool stands for its block, never for the whole segment.
        """
        buffer, address = self._ask("resolve", address)
        return buffer, address

    def allocation_at(self, address: int) -> Buffer | None:
        return self._one("allocation_at", address)

    def allocation_at_or_below(self, address: int) -> Buffer | None:
        return self._one("allocation_at_or_below", address)

    def freed_allocation_at(self, address: int) -> Buffer | None:
        return self._one("freed_allocation_at", address)

    def array(self, handle: int) -> Buffer | None:
        """Live or freed."""
        return self._one("array", handle)

    def allocations(self, begin: int = 0, end: int = _EVERYWHERE) -> list[Buffer]:
        """The live ones that overlap the range, by address."""
        return list(self._ask("allocations_in", begin, end))

    def blocks(self, begin: int = 0, end: int = _EVERYWHERE) -> list[Buffer]:
        return list(self._ask("blocks_in", begin, end))

    def piles(self, of_blocks: bool) -> list[Pile]:
        """Of blocks, only the stacks that have ever had many."""
        return sorted(Pile(*fields) for fields in self._ask("piles", of_blocks))

    def piled_buffers(self, of_blocks: bool, stacks: Iterable[int]) -> list[Buffer]:
        """Oldest first. Allocations that went with their context are among them."""
        return list(self._ask("piled_buffers", of_blocks, *wanted)) if (wanted := list(stacks)) else []

    def _one(self, query: str, address: int) -> Buffer | None:
        buffer: Buffer | None = self._ask(query, address)
        return buffer


@dataclass(frozen=True)
class ProcessState:
    process: int
    catalog: Catalog
    contexts: Mapping[int, Context]  # by number
    memory: Memory
    kernel_code: KernelCode
    exports: Exports
    _signatures: Signatures
    _ask: Ask
    exit: Event | None = None
    crash: Event | None = None
    stopped: bool = False  # by gpuinspect
    context_lost: bool = False  # to a sticky error
    events_lost: bool = False  # order and lifetimes cannot be trusted any more
    failed_allocation: Event | None = None  # unless a second attempt succeeded
    # Recent correlation ids whose work the GPU reported as run.
    timed_calls: tuple[NDArray[np.uint32], ...] = ()
    event_creations: LatestCalls = field(default_factory=lambda: LatestCalls(Op.EVENT_RESET, "handle"))
    context_switches: LatestCalls = field(default_factory=lambda: LatestCalls(Op.CONTEXT_SET, "thread"))
    recent_work: RecentWork = field(default_factory=RecentWork)
    _stack_roles: dict[int, Role] = field(default_factory=dict)

    @property
    def has_succeeded(self) -> bool:
        """Whether the process is known to have exited with code 0."""
        return self.exit is not None and self.exit.value == 1 and not self.stopped

    @property
    def last_opaque_launch(self) -> int:
        """The sequence number of the last kernel that may have reached any buffer."""
        return int(self._ask("last_opaque_launch"))

    @property
    def last_mistake(self) -> int:
        """The sequence number of the last failed call, or of a kernel that went astray."""
        return int(self._ask("last_mistake"))

    @property
    def has_pointers_in_symbols(self) -> bool:
        return bool(self._ask("has_pointers_in_symbols"))

    def known_stream(self, event: Event) -> Stream | None:
        """The stream that the event names, even if it has been destroyed."""
        stream: Stream | None = self._ask("known_stream", *words_of(event)) if event.stream else None
        return stream

    def is_green(self, context: Context) -> bool:
        """A part of a GPU, which shares the memory of that GPU's primary context."""
        return not context.created or self.catalog.name(context.created.api) == "cuGreenCtxCreate"

    def launch(self, event: Event) -> Launch:
        return Launch(self._signatures[event.handle], event.payload)

    def use_by_kernel(self, work: Work, buffer: Buffer) -> KernelUse:
        """From the machine code, which may take a second to read: ask only when a finding depends on it."""
        if not (launch := work.launch):
            return UNKNOWN_USE
        return use_of(self.kernel_code.facts(work.event.handle), launch, buffer.address, buffer.end)

    def handle_piles(self, fewest: int) -> list[HandlePile]:
        return [HandlePile(HandleKind(kind), *rest) for kind, *rest in self._ask("handle_piles", fewest)]

    def take_import_uses(self) -> list[tuple[int, Event]]:
        """For each IPC handle's key and each stack, the latest opening or use since this was last asked."""
        return [(key, event) for key, event in self._ask("take_import_uses")]

    def operands(self, event: Event) -> list[Operand]:
        """The destination of a memset or copy, and then a copy's source."""
        return list(self._ask("operands", *words_of(event)))

    def open_calls(self) -> dict[int, Event]:
        """By thread."""
        return {call.thread: call for call in self._ask("open_calls")}

    def recent_waits(self) -> list[Wait]:
        """Oldest first."""
        return list(self._ask("recent_waits"))

    def is_finished(self, work: Work) -> bool:
        """Whether the host has seen it finish."""
        return bool(self._ask("is_finished", work.point.clock, work.point.tick))

    def precedes(self, earlier: Work, later: Work) -> bool:
        """Only meaningful until more has finished: ask when `later` is queued."""
        first, second = earlier.point, later.point
        return first.clock == second.clock or first.is_covered_by(second.follows) or self.is_finished(earlier)

    def unfinished_work(self) -> list[Work]:
        """The most recent of it, if there is very much."""
        return list(self._ask("recent_work", False))

    def finished_work(self) -> list[Work]:
        """The most recent of each stream."""
        return list(self._ask("recent_work", True))

    def work_awaited_by(self, thread: int) -> list[Work]:
        """By its open call."""
        return list(self._ask("awaited_work", thread))

    def conflicts_with_host(self, access: Event) -> list[Access]:
        """The unfinished uses of the bytes that a host access touches, unless both only read."""
        return list(self._ask("conflicts_with_host", *words_of(access)))

    def still_running(self, works: list[Work]) -> list[Work]:
        """Work whose times were reported ran to its end. If that is all of it, nothing can be told."""
        timed = np.isin([work.event.correlation for work in works], np.concatenate([[], *self.timed_calls]))
        return [work for work, has_run in zip(works, timed, strict=True) if not has_run] or works

    def line_of(self, stack: int) -> Hashable:
        """The same for all stacks that point at one line, however the program got there."""
        location = self.catalog.location(stack)
        return location and ((location.file, location.line) if location.line else (location.module, location.offset))

    def passes_through(self, stack: int, role: Role) -> bool:
        if stack not in self._stack_roles:
            roles = Role.NONE
            for frame in self.catalog.frames(stack):
                roles |= roles_of_frame(frame)
            self._stack_roles[stack] = roles
        return role in self._stack_roles[stack]

    def is_library_cache(self, buffer: Buffer) -> bool:
        """Whether a pool or a library allocated the buffer for itself."""
        return self.is_cache_call(buffer.allocated.stack)

    def is_cache_call(self, stack: int) -> bool:
        """A pool may call an allocator of the user's, and a framework an operator. Only the first is a cache."""
        if not self.passes_through(stack, Role.CACHES):
            return False
        if not _is_users_native(self._caller(stack)):
            return True
        roles = next(own for own in map(roles_of_frame, self.catalog.frames(stack)) if Role.CACHES in own)
        return Role.RUNS_USER_OPERATORS not in roles

    def inside_cuda_library(self, event: Event) -> bool:
        return self.passes_through(event.stack, Role.OWN_BUFFERS)

    def is_library_state(self, buffer: Buffer) -> bool:
        """Whether only a library uses the buffer, as with the random seeds that PyTorch keeps for its graphs."""
        caller = self._caller(buffer.allocated.stack)
        for_graphs = caller is not None and Role.RECORDS_GRAPHS in roles_of_frame(caller)
        return for_graphs or self.inside_cuda_library(buffer.allocated)

    def is_graph_memory(self, buffer: Buffer) -> bool:
        """Whether a block is of a graph's private pool. Each replay fills it again, whatever the pool says of it."""
        made = [own.allocated for own in (buffer, self.memory.allocation_at(buffer.address)) if own and own.pool]
        return any(call.flags & Flag.NODE or self.passes_through(call.stack, Role.RECORDS_GRAPHS) for call in made)

    def is_framework_kernel(self, work: Work) -> bool:
        """One that the user did not write, by the module that launches it."""
        if not work.signature:
            return False
        if Role.OWN_KERNELS in roles_of_kernel(work.signature.kernel.name):
            return True
        caller = self._caller(work.origin)
        if caller and Role.OWN_KERNELS in roles_of_frame(caller):
            return True
        return not _is_users_native(caller) and self.passes_through(work.origin, Role.OWN_BUFFERS)

    def may_be_framework_kernel(self, work: Work) -> bool:
        """Without `--deep` or `--native`, a launch from Python has no native frames to tell its module by.

        It is then the user's only if it is compiled as the program runs, and so launched through the driver API: by a
        package that does that for its caller, or from the user's own line as an `extern "C"` kernel.
        """
        caller = self._caller(work.origin)
        if not work.signature or not caller or caller.module or not caller.line:
            return self.is_framework_kernel(work)
        if work.event.flags & Flag.RUNTIME:
            return True
        if caller.owner == "user":
            return any(work.signature.kernel.parameter_types)
        return Role.RUNS_USER_KERNELS not in roles_of_frame(caller)

    def called_by_library(self, event: Event) -> bool:
        caller = self._caller(event.stack)
        return caller is not None and caller.owner == "library"

    def _caller(self, stack: int) -> Frame | None:
        return next((frame for frame in self.catalog.frames(stack) if frame.owner != "cuda"), None)
