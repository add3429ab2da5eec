"""Why an allocation found no room: who holds the memory, which of the causes it is, and what would free enough."""

from __future__ import annotations

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import pairwise

from gpuinspect.analysis.explain.story_builder import StoryBuilder
from gpuinspect.analysis.growth import size_of
from gpuinspect.analysis.model import Buffer
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.call_paths import module_family, site_of
from gpuinspect.trace.events import SHORTAGE, Event, Op, Origin, TensorRole
from gpuinspect.trace.findings import Place
from gpuinspect.trace.schema import Kind
from gpuinspect.wording import counted, format_bytes, listed

MAKE_ROOM = "free what is no longer needed before this call, or work in smaller pieces"
_MEMORY_INFO = struct.Struct("<QQ")
_HOLDERS_SHOWN = 3
_OWN_CONTEXT = 1 << 30  # more than this, beside the process's allocations, is another process's
_FULL = 0.9  # no pool packs its blocks more tightly
_LIMITED_BY = {"PyTorch": "torch.cuda.set_per_process_memory_fraction", "CuPy": "set_limit or CUPY_GPU_MEMORY_LIMIT"}
_FIXES_BY_ROLE = {
    TensorRole.ACTIVATIONS: "the activations take {size}, and shrink with the batch and the sequence: halving either "
    "frees about {half}, though the rest of the step may need more. Or recompute them with torch.utils.checkpoint, "
    "or use torch.no_grad() if no backward follows",
    TensorRole.TEMPORARY: "temporaries take {size}: halving the batch frees about {half}, or work in chunks",
    TensorRole.OPTIMIZER: "the optimizer's state takes {size}: SGD without momentum has none, and sharding it over two "
    "GPUs (FSDP, ZeroRedundancyOptimizer) frees {half}",
    TensorRole.GRADIENTS: "gradients take {size}: freeze the layers that need no training, or shard them with FSDP, "
    "which frees {half} on two GPUs",
    TensorRole.PARAMETERS: "the parameters take {size}: a type half as wide frees {half}, and so does sharding them "
    "over two GPUs",
}


def _sorted_groups(buffers: list[Buffer], key_of: Callable[[Buffer], Hashable]) -> list[list[Buffer]]:
    found: dict[Hashable, list[Buffer]] = defaultdict(list)
    for buffer in buffers:
        found[key_of(buffer)].append(buffer)
    return sorted(found.values(), key=size_of, reverse=True)


class Shortage:
    """As of the failure."""

    def __init__(self, state: ProcessState, failure: Event) -> None:
        self._state, self._tell, self._failure = state, StoryBuilder(state), failure
        self._on_host = failure.op == Op.ALLOCATE and failure.value in (Origin.PINNED, Origin.REGISTERED)
        self._request = failure.size if failure.op in (Op.ALLOCATE, Op.BLOCK_ALLOCATE) else 0
        context = state.contexts.get(failure.context)
        kinds = (Kind.PINNED, Kind.MAPPED) if self._on_host else (Kind.DEVICE,)

        def is_nearby(buffer: Buffer) -> bool:
            is_on_gpu = buffer.context.device == (context.device if context else -1)
            return bool(buffer.id) and buffer.kind in kinds and (self._on_host or is_on_gpu)

        allocations = sorted(filter(is_nearby, state.memory.allocations()), key=lambda buffer: buffer.id)
        self._blocks = list(filter(is_nearby, state.memory.blocks()))
        self._segments = [buffer for buffer in allocations if buffer.pool]
        self._held = [buffer for buffer in allocations if not buffer.pool] + self._blocks
        self._cached = size_of(self._segments) - size_of(self._blocks)
        is_known = len(failure.payload) in (_MEMORY_INFO.size, SHORTAGE.size) and not self._on_host
        self.free, self.total, self.limit = SHORTAGE.unpack((failure.payload * is_known).ljust(SHORTAGE.size, b"\0"))
        self.limit = (self.limit + 511) // 512 * 512  # PyTorch's is a fraction, rounded down
        self._others = max(0, self.total - self.free - size_of(self._held) - self._cached)
        has_room = failure.op == Op.BLOCK_ALLOCATE and self.free >= 2 * self._request > 0
        is_gpu_fuller = bool(self.total) and size_of(self._segments) + self.free <= self.limit
        self._is_limited = has_room or (bool(self.limit) and not is_gpu_fuller)

    def explain(self) -> tuple[list[Place], str, str]:
        """Who holds the memory, the cause and the fix."""
        facts, others, is_limited = self.facts, self._others, self._is_limited
        needed = size_of(self._blocks if is_limited else self._held) + self._request
        room = (self.limit or size_of(self._segments)) if is_limited else self.total - others
        if not self.total and not self.limit:
            return self._holders(self._held), facts, MAKE_ROOM
        if self._failure.op == Op.BLOCK_ALLOCATE and needed <= _FULL * room and self._cached > 0:
            return self._scattered(facts)
        if not is_limited and others > _OWN_CONTEXT and needed + _OWN_CONTEXT <= self.total:
            cause = f"{facts} Without the other processes, the request would fit."
            fix = f"end the other processes on this GPU, which frees about {format_bytes(others)} (nvidia-smi lists "
            return self._holders(self._held), cause, fix + "them), or choose another with CUDA_VISIBLE_DEVICES"
        if self._cached >= self._request > 0 and self._failure.op == Op.ALLOCATE:
            fix = f"have the pools give back up to {format_bytes(self._cached)} first, with torch.cuda.empty_cache() "
            return self._holders(self._held), facts, fix + "or CuPy's free_all_blocks()"
        cause = f"{facts} The request does not fit beside the live data{self._roles()}."
        setting = _LIMITED_BY.get(self._tell.api(self._failure))
        raise_it = "; or raise the pool's limit" + f" ({setting})" * bool(setting)
        return self._holders(self._held), cause, self._less_live_data() + raise_it * is_limited

    @property
    def facts(self) -> str:
        others, is_limited = self._others, self._is_limited
        kind = "page-locked host" if self._on_host else "device"
        sentences = [f"{format_bytes(self.free)} of {format_bytes(self.total)} was free."] if self.total else []
        if is_limited:
            limit = f"is limited to {format_bytes(self.limit)}" if self.limit else "has a limit of its own"
            spare = f", though {sentences[0]}" if sentences else "."
            sentences = [f"{self._tell.api(self._failure)}'s pool {limit}{spare}"]
        sentences.append(f"The process holds {format_bytes(size_of(self._held))} of {kind} memory.")
        sentences += (
            [f"Its memory pools cache another {format_bytes(self._cached)} that is not in use."]
            if self._cached > 0
            else []
        )
        if self.total and not is_limited:
            sentences.append(f"Contexts and other processes hold {format_bytes(others)}.")
        return " ".join(sentences)

    def _by_role(self) -> list[tuple[TensorRole, int]]:
        totals: Counter[TensorRole] = Counter()
        for buffer in self._held if any(buffer.role for buffer in self._held) else ():
            totals[buffer.role or TensorRole.OTHER] += buffer.size
        return totals.most_common()

    def _roles(self) -> str:
        sizes = dict(self._by_role())
        rest = sizes.pop(TensorRole.OTHER, 0)
        parts = [f"{format_bytes(size)} of {role.label}" for role, size in sizes.items()]
        parts += [f"{format_bytes(rest)} of other data"] if parts and rest else []
        return f": {listed(parts)}" if parts else ""

    def _less_live_data(self) -> str:
        role, size = next(iter(self._by_role()), (TensorRole.OTHER, 0))
        if role in _FIXES_BY_ROLE:
            return _FIXES_BY_ROLE[role].format(size=format_bytes(size), half=format_bytes(size / 2))
        largest = next(iter(self._groups(self._held)), None)
        return MAKE_ROOM + (f"; the largest holder has {format_bytes(size_of(largest))}" if largest else "")

    def _groups(self, buffers: list[Buffer]) -> list[list[Buffer]]:
        frames = self._state.catalog.frames
        sites = {stack: site_of(frames(stack)) for stack in {buffer.allocated.stack for buffer in buffers}}

        def key_of(buffer: Buffer) -> Hashable:
            return buffer.role, sites[buffer.allocated.stack], "" if buffer.tensor else module_family(buffer.module)

        return _sorted_groups(buffers, key_of)

    def _holders(self, buffers: list[Buffer], verb: str = "is live") -> list[Place]:
        places = []
        for group in self._groups(buffers)[:_HOLDERS_SHOWN]:
            first = group[0]
            role = f" of {first.role.label}" if first.role not in (TensorRole.UNKNOWN, TensorRole.OTHER) else ""
            detail = first.tensor if len(group) == 1 else ""
            detail = detail or ("" if first.tensor else module_family(first.module))
            label = f"{format_bytes(size_of(group))}{role} from here {verb}{self._tell.inside(first.allocated, detail)}"
            places.append(self._tell.step(first.allocated, label))
        return places

    def _scattered(self, facts: str) -> tuple[list[Place], str, str]:
        """The pool has the bytes, but cannot use them."""
        pins, largest_gap, elsewhere, pinned = list[Buffer](), 0, 0, 0
        for segment in self._segments:
            inside = self._state.memory.blocks(segment.address, segment.end)
            bounds = [segment.address, *(at for block in inside for at in (block.address, block.end)), segment.end]
            gap = max(end - begin for begin, end in list(pairwise(bounds))[::2])
            if gap >= self._request and inside and inside[0].allocated.stream != self._failure.stream:
                elsewhere += segment.size - size_of(inside)
            largest_gap = max(largest_gap, gap)
            if inside and 2 * size_of(inside) < segment.size:
                pins, pinned = pins + inside, pinned + 1
        places = self._holders(pins, "keeps mostly empty segments from being released to the driver") or self._holders(
            self._held
        )
        if elsewhere:
            cause = (
                f"{facts} {format_bytes(elsewhere)} of that is cached for another stream, and the pool does not reuse "
                "blocks across streams."
            )
            fix = f"allocate on one stream, or free that stream's blocks first: that frees {format_bytes(elsewhere)}"
            return places, cause, fix
        cause = (
            f"{facts} That is fragmentation: the largest free piece is {format_bytes(largest_gap)}, and "
            f"{counted(len(pins), 'block')} ({format_bytes(size_of(pins))}) pin {counted(pinned, 'segment')}."
        )
        is_torch = self._tell.api(self._failure) == "PyTorch"
        fix = "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or " * is_torch
        fix += "allocate the long-lived blocks before the large, short-lived ones"
        return places, cause, f"{fix}; that frees up to {format_bytes(self._cached)}"
