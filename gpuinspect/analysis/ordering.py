"""What happens before what, from synchronization alone. Timestamps play no part.

Each stream counts its operations, and knows how far into other streams its own next operation must wait: a vector
clock. What the host has seen complete is kept once per stream and dropped from the clocks, which keeps them small.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class Mode(Enum):
    LEGACY = "legacy"
    BLOCKING = "blocking"
    NON_BLOCKING = "non-blocking"


_BLOCKING = Mode.BLOCKING  # looking up a member is slow


@dataclass(eq=False, slots=True)
class Queue:
    """A stream, as far as order goes."""

    mode: Mode
    scope: Scope | None
    issued: int = 0
    done: int = 0
    follows: Frontier = field(default_factory=dict)  # never changed in place: points share it
    legacy_version: int = 0


@dataclass(eq=False, slots=True)
class Scope:
    """The streams of one context."""

    legacy: Queue = field(init=False)
    legacy_version: int = 0  # rises with each operation of the legacy stream
    ahead_of_legacy: set[Queue] = field(default_factory=set)  # blocking streams used since then
    busy: set[Queue] = field(default_factory=set)
    latest: Queue | None = None  # its next turn changes nothing
    follows: Frontier = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.legacy = Queue(Mode.LEGACY, self)


Frontier = Mapping[Queue, int]

# In a frontier: it also waited for something invisible, which may have been any work at all.
UNKNOWN = Queue(Mode.NON_BLOCKING, None)


class Point(NamedTuple):
    """One operation's place in the order."""

    queue: Queue
    tick: int
    follows: Frontier

    @property
    def is_done(self) -> bool:
        return self.tick <= self.queue.done

    def precedes(self, later: Point) -> bool:
        """Only meaningful until more is completed: ask when `later` is queued."""
        if self.queue is later.queue:
            return self.tick < later.tick
        return self.tick <= self.queue.done or self.tick <= later.follows.get(self.queue, 0)

    def may_race_with(self, later: Point) -> bool:
        return not (self.precedes(later) or UNKNOWN in later.follows or UNKNOWN in self.follows)

    def frontier(self) -> Frontier:
        return {**self.follows, self.queue: self.tick}


def covers(frontier: Frontier, point: Point) -> bool:
    return point.tick <= frontier.get(point.queue, 0)


def merged(*frontiers: Frontier) -> dict[Queue, int]:
    result: dict[Queue, int] = {}
    for frontier in frontiers:
        for queue, tick in frontier.items():
            if tick > queue.done and tick > result.get(queue, 0):
                result[queue] = tick
    return result


def _position(queue: Queue) -> Frontier:
    return {**queue.follows, queue: queue.issued}


class Ordering:
    def __init__(self) -> None:
        self._scopes: list[Scope] = []
        self.advanced: set[Queue] = set()  # streams that finished more work; for the caller to clear

    def new_scope(self) -> Scope:
        self._scopes.append(Scope())
        return self._scopes[-1]

    def enqueue(self, queue: Queue) -> Point:
        if not queue.scope or queue.scope.latest is not queue:
            self._take_turn(queue)
        queue.issued += 1
        return tuple.__new__(Point, (queue, queue.issued, queue.follows))

    def record(self, queue: Queue) -> Frontier:
        """What an event recorded on the stream now stands for."""
        self._take_turn(queue)
        return _position(queue)

    def wait(self, queue: Queue, frontier: Frontier) -> None:
        self._take_turn(queue)
        queue.follows = merged(queue.follows, frontier)

    def wait_in_context(self, scope: Scope, frontier: Frontier) -> None:
        """All later work of the context waits, on whatever stream."""
        scope.follows, scope.latest = merged(scope.follows, frontier), None

    def awaited_by_stream(self, queue: Queue) -> Frontier:
        if queue.scope and queue is queue.scope.legacy:
            return merged(_position(queue), *map(_position, queue.scope.ahead_of_legacy))
        return _position(queue)

    def awaited_by_context(self, scope: Scope) -> Frontier:
        positions = {queue: merged(_position(queue)) for queue in scope.busy}
        scope.busy = {queue for queue, position in positions.items() if position}
        scope.latest = None
        return merged(scope.follows, *positions.values())

    def complete(self, frontier: Frontier) -> None:
        """The host has seen this much finish. CUDA shows no mutexes or joins, so that counts for every thread."""
        if UNKNOWN in frontier:
            frontier = merged(*map(self.awaited_by_context, self._scopes))
        for queue, tick in frontier.items():
            if tick > queue.done and queue is not UNKNOWN:
                queue.done = tick
                self.advanced.add(queue)

    def retire(self, scope: Scope) -> None:
        """A destroyed context's work is over, though nothing that it waited for need be."""
        self.complete({queue: queue.issued for queue in scope.busy})
        self._scopes = [other for other in self._scopes if other is not scope]

    @staticmethod
    def _take_turn(queue: Queue) -> None:
        """Adds the implicit waits between the legacy stream and its context's blocking streams."""
        scope = queue.scope
        assert scope is not None
        scope.busy.add(queue)
        scope.latest = queue
        if scope.follows:
            scope.follows = merged(scope.follows)
            queue.follows = merged(queue.follows, scope.follows)
        if queue is scope.legacy:
            scope.legacy_version += 1
            if scope.ahead_of_legacy:
                queue.follows = merged(queue.follows, *map(_position, scope.ahead_of_legacy))
                scope.ahead_of_legacy.clear()
        elif queue.mode is _BLOCKING:
            scope.ahead_of_legacy.add(queue)
            if queue.legacy_version != scope.legacy_version:
                queue.legacy_version = scope.legacy_version
                queue.follows = merged(queue.follows, _position(scope.legacy))
