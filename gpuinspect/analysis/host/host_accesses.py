"""Host accesses to memory that GPU work had not finished with, gathered until there is enough to judge them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuinspect.analysis.explain.advice import Reason, why_unordered
from gpuinspect.analysis.extent import Extent
from gpuinspect.analysis.host.instructions import access_width, is_atomic, loops_back
from gpuinspect.analysis.model import Access, Buffer, Work
from gpuinspect.analysis.ordering import covers
from gpuinspect.analysis.state import ProcessState
from gpuinspect.analysis.uses import inherited_uses, unfinished_uses
from gpuinspect.trace.events import EVIDENCE_BYTES, INSTRUCTION_BYTES, Event, Flag

_READS_THAT_ARE_POLLING = 8
_LOOP = re.compile(r"\b(while|do)\b|\bfor ?\( ?;")
_QUEUES_WORK = re.compile(r"<<<|\bcu(da)?(Launch|Memcpy|GraphLaunch)")


class RunningFunction(NamedTuple):
    work: Work
    began: int  # a sequence number

    def comes_before(self, other: Work) -> bool:
        """What was queued since it began counts too: the function passes for complete, so its edges are gone."""
        return covers(other.point.frontier(), self.work.point) or other.event.seq > self.began


@dataclass(slots=True)
class Touch:
    event: Event
    width: int
    baseline: bytes | None  # before the kernel could run
    seen: bytes  # just before the access
    left: bytes | None = None  # what was there last, if that is not what the host left
    changed_by_gpu: bool = False
    is_settled: bool = False  # no more evidence will come
    stayed_the_same: bool = False  # from the access until the work was complete

    def add_evidence(self, event: Event) -> None:
        expected, final = event.payload[: self.width], event.payload[EVIDENCE_BYTES:][: self.width]
        if expected != final and not event.flags & Flag.TAINTED:
            self.changed_by_gpu, self.left = True, final
        if not event.flags & Flag.UNFINISHED:
            self.is_settled, self.stayed_the_same = True, expected == final


@dataclass(eq=False, slots=True)
class Episode:
    """One line's accesses to one buffer, while one piece of work had it."""

    access: Access
    rivals: list[Work]  # all the unfinished work that had those bytes
    reason: Reason
    touches: list[Touch] = field(default_factory=list)
    is_polling: bool = False

    @property
    def first(self) -> Event:
        return self.touches[0].event

    @property
    def writes(self) -> bool:
        return bool(self.first.flags & Flag.WRITE)

    @property
    def is_settled(self) -> bool:
        return self.access.work.point.is_done and all(touch.is_settled for touch in self.touches)


class Touches:
    def __init__(self, state: ProcessState) -> None:
        self._state = state
        self._episodes: dict[tuple[int, object, Access], Episode] = {}
        self._awaiting_evidence: dict[int, Touch] = {}
        self.undecided: dict[int, Episode] = {}  # by thread: its latest read, which may turn out to be polling

    def add(self, event: Event, host_function: RunningFunction | None) -> Episode | None:
        """The episode, if this access begins one."""
        buffer = self._state.memory.resolve(event.address)[0]
        if not buffer or len(event.payload) < INSTRUCTION_BYTES + 2 * EVIDENCE_BYTES or self._is_drivers_own(event):
            return None
        earlier = self.undecided.get(event.thread)
        line = self._state.catalog.place(event.stack)
        if earlier and earlier.first.stack != event.stack:
            self.decide(event.thread)
        conflicts = self._conflicts(buffer, event, host_function)
        if not conflicts:
            return None
        # A library's kernels and threads share its own buffers by arrangements that cannot be seen from here.
        if self._state.inside_cuda_library(buffer.allocated) and self._state.inside_cuda_library(event):
            self._complete(use.work for use in conflicts)
            return None
        # A copy is certain, a kernel is not; and a kernel that may write says more than one that cannot.
        access = max(conflicts, key=lambda use: (use.parameter is None, use.writes, use.work.id))
        key = event.thread, (line, event.flags & Flag.WRITE), access
        new = key not in self._episodes
        if new:
            reason = why_unordered(self._state, access.work, event)
            self._episodes[key] = Episode(access, [use.work for use in conflicts], reason)
        episode = self._episodes[key]
        episode.touches.append(self._touch(event, buffer))
        if access.work.launch and is_atomic(event.payload[:INSTRUCTION_BYTES]):
            episode.is_polling = True
            self._complete(episode.rivals)
        elif not event.flags & (Flag.WRITE | Flag.SYSTEM_CALL):
            self.undecided[event.thread] = episode
            if len(episode.touches) == _READS_THAT_ARE_POLLING:
                self.decide(event.thread)
        return episode if new else None

    def add_evidence(self, event: Event) -> None:
        if (touch := self._awaiting_evidence.get(event.handle)) and len(event.payload) == 2 * EVIDENCE_BYTES:
            touch.add_evidence(event)
            if touch.is_settled:
                del self._awaiting_evidence[event.handle]

    def decide(self, thread: int) -> None:
        """A host that polls is synchronizing by hand, so the work that it polled counts as complete."""
        episode = self.undecided.pop(thread, None)
        if episode and self._is_polling(episode):
            episode.is_polling = True
            self._complete(episode.rivals)

    def _complete(self, works: Iterable[Work]) -> None:
        for work in works:
            self._state.ordering.complete(work.point.frontier())

    def forget_finished(self) -> None:
        self._episodes = {key: episode for key, episode in self._episodes.items() if not key[2].work.point.is_done}

    def _touch(self, event: Event, buffer: Buffer) -> Touch:
        code, values = event.payload[:INSTRUCTION_BYTES], event.payload[INSTRUCTION_BYTES:]
        width = min(event.size or access_width(code), EVIDENCE_BYTES, buffer.end - event.address)
        baseline = values[:width] if event.flags & Flag.HAS_BASELINE else None
        touch = Touch(event, width, baseline, values[EVIDENCE_BYTES:][:width], is_settled=not event.handle)
        touch.changed_by_gpu = baseline not in (None, touch.seen) and not event.flags & Flag.DOUBTFUL
        if event.handle:
            self._awaiting_evidence[event.handle] = touch
        return touch

    def _conflicts(self, buffer: Buffer, event: Event, host_function: RunningFunction | None) -> list[Access]:
        touched = Extent(event.address, event.size or 1)
        return [
            use
            for use in (*unfinished_uses(buffer), *inherited_uses(buffer))
            if not use.work.point.is_done
            and (use.writes or event.flags & Flag.WRITE)
            and use.extent.first_shared_byte(touched) is not None
            and not (host_function and host_function.comes_before(use.work))
        ]

    def _is_drivers_own(self, event: Event) -> bool:
        """The driver's threads do some copies themselves, and run the host nodes of graphs."""
        return not event.value and any(
            "/libcuda.so" in frame.module for frame in self._state.catalog.frames(event.stack)
        )

    def _is_polling(self, episode: Episode) -> bool:
        touches, catalog = episode.touches, self._state.catalog
        if any(touch.event.address != episode.first.address or touch.width > 8 for touch in touches):
            return False
        if len(touches) >= _READS_THAT_ARE_POLLING or touches[0].seen != touches[-1].seen:
            return True
        # The GPU may have been so quick that the loop ended on its first read. Then only the code can tell.
        frames, location = catalog.frames(episode.first.stack), catalog.location(episode.first.stack)
        if any("atomic" in frame.function for frame in frames[:3]):
            return True
        meant_for_it = episode.access.signals
        if not location or not location.line or not catalog.source_line(location):
            return meant_for_it or loops_back(episode.first.payload[:INSTRUCTION_BYTES])
        lines = catalog.sources[location.file]
        around = " ".join(lines.get(location.line + offset, "") for offset in range(-3 * meant_for_it, 1))
        body = catalog.source_line(location)
        body += lines.get(location.line + 1, "") if body.rstrip().endswith(("{", ")", ":")) else ""
        return bool(_LOOP.search(around)) and not _QUEUES_WORK.search(body)
