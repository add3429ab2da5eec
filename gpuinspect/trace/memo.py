"""Results that the moments of a growing recording share: those made again on a change, and those that are extended."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuinspect.trace.columns import TableSoFar

State = TypeVar("State")
Value = TypeVar("Value")
Memo = dict[Hashable, Any]
Seen = Mapping[str, int]  # how many of each table's written rows


def remember(memo: Memo, key: str, sources: Sequence[object], make: Callable[[], Value]) -> Value:
    """Made again unless the sources are the very same objects."""
    known = memo.get(key)
    if not known or any(old is not new for old, new in zip(known[0], sources, strict=True)):
        known = memo[key] = sources, make()
    value: Value = known[1]
    return value


@dataclass(frozen=True)
class _Progress:
    tables: Mapping[str, TableSoFar]
    choices: object
    state: Any
    value: Any


class _Follower:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.progress: _Progress | None = None


def follow(
    memo: Memo,
    key: Hashable,
    tables: Mapping[str, TableSoFar],
    start: Callable[[], State],
    advance: Callable[[State, Seen], Value],
    choices: object,
) -> Value:
    """See `Recording.follow`."""
    follower: _Follower = memo.get(key) or memo.setdefault(key, _Follower())
    rows, nothing = {name: table.rows for name, table in tables.items()}, dict.fromkeys(tables, 0)
    with follower.lock:
        known = follower.progress
        if known and known.choices == choices and _are_of_one_run(known.tables, tables):
            state, seen = known.state, {name: table.rows for name, table in known.tables.items()}
            if seen == rows:
                unchanged: Value = known.value
                return unchanged
        else:
            state, seen = start(), nothing
        if all(seen[name] <= rows[name] for name in tables):
            follower.progress = known = None  # a state that fails halfway is of no use
            value = advance(state, seen)
            follower.progress = _Progress(tables, choices, state, value)
            return value
    return advance(start(), nothing)  # for a moment that has passed


def _are_of_one_run(some: Mapping[str, TableSoFar], others: Mapping[str, TableSoFar]) -> bool:
    return all(table.store is others[name].store or not (table and others[name]) for name, table in some.items())
