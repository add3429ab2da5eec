"""What a rule is. Its docstring and examples are the text of `gpuinspect explain` and of docs/rules.md."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import ClassVar

from gpuinspect.analysis.explain.story_builder import Teller
from gpuinspect.analysis.host.host_accesses import Episode
from gpuinspect.analysis.model import Buffer, Work
from gpuinspect.analysis.ordering import Point
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event
from gpuinspect.trace.findings import Finding, Place


class Rule:
    name: ClassVar[str]
    faulty: ClassVar[str]
    fixed: ClassVar[str]
    needs_history: ClassVar[bool] = True  # it would be misled by lost events

    def __init__(self, state: ProcessState) -> None:
        self.state = state
        self.tell = Teller(state)
        self._keys_by_cause: dict[Hashable, Hashable] = {}

    @property
    def is_active(self) -> bool:
        return not (self.needs_history and self.state.events_lost)

    def key(self, stack: int, *more: Hashable) -> Hashable:
        """Findings are told apart by their line, however the program got there."""
        location = self.state.catalog.location(stack)
        place = location and ((location.file, location.line) if location.line else (location.module, location.offset))
        return self.state.process, self.name, place, *more

    def finding(
        self, severity: str, message: str, places: Sequence[Place], cause: str, fix: str, buffer: Buffer | None = None
    ) -> Finding:
        return Finding(
            self.name, severity, message, tuple(places), cause, fix, buffer.id if buffer else 0, 1, self.state.process
        )

    def report(
        self,
        severity: str,
        message: str,
        places: Sequence[Place],
        cause: str,
        fix: str,
        buffer: Buffer | None = None,
        root: Hashable = None,
    ) -> bool:
        """Occurrences on one line, or with one `root`, are one finding. Always True, for `explain_failure`."""
        if self.is_active:
            key = self.key(places[0].stack)
            key = key if root is None else self._keys_by_cause.setdefault(root, key)
            self.state.ledger.add(key, self.finding(severity, message, places, cause, fix, buffer))
        return True

    def on_allocate(self, buffer: Buffer) -> None:
        pass

    def on_free(self, buffer: Buffer, point: Point | None) -> None:
        """`point` is the place of a stream-ordered free."""

    def on_work(self, work: Work) -> None:
        """Not for routine work, which `queued_work` describes."""

    def on_overlap(self, work: Work) -> None:
        """For work that is not ordered after all that its buffers have been through, or is in another context."""

    def on_block(self, block: Buffer) -> None:
        """A pool hands out a block. `on_allocate` and `on_free` are for the driver's memory alone.

        Not for short-lived blocks that only routine work uses: see `bulk.needed`.
        """

    def on_block_free(self, block: Buffer) -> None:
        pass

    def on_device_flags(self, event: Event) -> None:
        pass

    def on_episode(self, episode: Episode) -> None:
        pass

    def on_guard_lifted(self, event: Event) -> None:
        pass

    def on_failure(self, event: Event) -> None:
        """Every rule sees every failed call here, whichever explains it."""

    def explain_failure(self, event: Event) -> bool:
        """True if this rule accounts for the failed call. Later rules are then not asked."""
        return False

    def explain_crash(self, event: Event) -> bool:
        return False

    def review(self, time: int, final: bool) -> None:
        """Called now and then, and a last time when the process has ended."""
