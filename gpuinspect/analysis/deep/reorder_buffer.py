"""In a deep run, what a kernel touched is known only once it has run. Its launch, and all after it, waits for that."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

from gpuinspect.analysis.model import Observation
from gpuinspect.analysis.state import ProcessState
from gpuinspect.trace.events import Event, Flag, Oddity, Op

# A kernel may run for as long as the program does, and a live window must move on.
_LONGEST_SILENCE, _MOST_HELD = 30_000_000_000, 500_000


class Holdback:
    def __init__(self, state: ProcessState, handle: Callable[[Event], None]) -> None:
        self._state = state
        self._handle = handle
        self._held: deque[Event] = deque()
        self._accesses: dict[int, list[Event]] = {}
        self._passed: dict[int, Event] = {}  # launches that went ahead without their footprint
        self._last_news = 0

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.op == Op.KERNEL_ACCESS:
                self._accesses.setdefault(event.handle, []).append(event)
            elif event.op == Op.FOOTPRINT:
                self._add_footprint(event)
            else:
                self._held.append(event)
        self._release(lambda _: len(self._held) > _MOST_HELD)

    def catch_up(self, time: int, final: bool = False) -> None:
        def is_overdue(launch: Event) -> bool:
            if final or time - max(launch.end, self._last_news) <= _LONGEST_SILENCE:
                return final
            self._last_news = time  # those queued behind it get their own time
            return True

        self._release(is_overdue)

    def _add_footprint(self, event: Event) -> None:
        accesses, self._last_news = self._accesses.pop(event.handle, []), event.start
        if event.handle in self._passed:
            launch = self._passed.pop(event.handle)
            if strays := [access for access in accesses if access.value == Oddity.STRAY]:
                text = (
                    f"the launch at {self._state.catalog.place(launch.stack)} ran too long to be judged, but it "
                    f"touched {strays[0].address:#x}, which is in no buffer that it could know: try a smaller input"
                )
                self._state.ledger.remark(("late", launch.stack), event.start, text, gap=True)
        else:
            self._state.observations[event.handle] = Observation(event, accesses)

    def _release(self, is_overdue: Callable[[Event], bool]) -> None:
        held, observations = self._held, self._state.observations
        while held:
            event = held[0]
            if event.op == Op.LAUNCH and event.value and not event.flags & Flag.ENTRY:
                failed = event.result or event.flags & Flag.VOID
                if event.value not in observations:
                    if not failed and not is_overdue(event):
                        return
                    self._passed[event.value] = event
                    unfinished = event._replace(op=Op.FOOTPRINT, flags=Flag.UNFINISHED, value=0, payload=b"")
                    observations[event.value] = Observation(unfinished, self._accesses.pop(event.value, []))
                if failed:
                    del observations[event.value]
            self._handle(held.popleft())
