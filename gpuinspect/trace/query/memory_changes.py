"""Every allocation and every free in order of time, from which all peaks and memory charts are made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Columns, Integers, Mask, Rows, combinations, distinct, find_sorted, taken
from gpuinspect.trace.growing import GrowingArray, Revision
from gpuinspect.trace.memo import Seen
from gpuinspect.trace.query.buffers import BUFFER_TABLES, buffer_columns
from gpuinspect.trace.recording import NO_TIME, Recording


class Account(NamedTuple):
    """All that memory is ever filtered or summed by."""

    process: int
    context: int
    thread: int
    kind: int
    pool: int
    is_block: bool

    @property
    def is_segment(self) -> bool:
        return bool(self.pool) and not self.is_block


@dataclass(frozen=True, eq=False)
class Changes:
    """At one instant frees come first, but none before its own allocation."""

    name: str
    times: Integers
    amounts: Integers  # negative for a free
    codes: NDArray[np.int32]  # into the accounts
    accounts: tuple[Account, ...]  # later moments only add to them
    allocated: Integers  # by each account, in all
    revision: Revision


@dataclass(frozen=True)
class MemoryChanges:
    driver: Changes  # of what the driver handed out
    held: Changes  # of memory as the program sees it: pool blocks, and the allocations that are no pool's segments
    allocations: int
    blocks: int


def buffer_lifetimes(recording: Recording) -> Columns:
    """The columns of all buffers that changes are made from."""
    return buffer_columns(recording, *Account._fields[:-1], "size", "start", "end").rows


@dataclass(frozen=True)
class _News:
    """Some buffers, of which each is new, newly freed, both or neither."""

    buffers: Columns
    made: Mask
    freed: Mask

    @cached_property
    def accounts(self) -> tuple[list[Account], NDArray[np.int32]]:
        """With each buffer's index among them."""
        found, codes = combinations(*(self.buffers[name] for name in Account._fields))
        return list(map(Account._make, found)), codes


class _ChangeLog:
    def __init__(self, name: str, includes: Callable[[Account], bool]) -> None:
        self._name, self._includes = name, includes
        self._arrays = GrowingArray(np.int64), GrowingArray(np.int64), GrowingArray(np.int32)
        self._accounts: dict[Account, int] = {}
        self._allocated = np.zeros(0, np.int64)
        self._revision = Revision()

    def add(self, news: _News) -> Changes:
        known, (accounts, codes) = self._accounts, news.accounts
        numbers = [known.setdefault(account, len(known)) if self._includes(account) else -1 for account in accounts]
        codes = np.array(numbers, np.int32)[codes]
        made, freed = (np.flatnonzero(rows & (codes >= 0)) for rows in (news.made, news.freed))
        first = self._merge(news.buffers, codes, made, freed) if len(made) or len(freed) else len(self._arrays[0])
        self._revision = self._revision.after_change(first)
        times, amounts, codes = (array.view() for array in self._arrays)
        return Changes(self._name, times, amounts, codes, tuple(known), self._allocated, self._revision)

    def _merge(self, buffers: Columns, codes: NDArray[np.int32], made: Rows, freed: Rows) -> int:
        """Returns the first place that changed. With millions of rows every array counts, so one serves in turn."""
        ends = buffers["start"].take(freed)
        ends += 1
        np.maximum(ends, buffers["end"].take(freed), out=ends)
        starts = buffers["start"].take(made)
        first = int(np.searchsorted(self._arrays[0].view(), min(times.min() for times in (ends, starts) if len(times))))
        later_times, later_amounts, later_codes = (array.view()[first:].copy() for array in self._arrays)
        unsorted = np.concatenate([ends, later_times, starts])
        del ends, starts
        frees, later, allocations = np.split(unsorted, [len(freed), len(unsorted) - len(made)])
        order = np.argsort(unsorted, kind="stable")
        self._arrays[0].write_from(first, unsorted.take(order))

        sizes, made_codes = buffers["size"].view(np.int64), codes.take(made)
        np.negative(sizes.take(freed, out=frees, mode="clip"), out=frees)
        later[:] = later_amounts
        sizes.take(made, out=allocations, mode="clip")
        self._arrays[1].write_from(first, unsorted.take(order))
        self._arrays[2].write_from(first, np.concatenate([codes.take(freed), later_codes, made_codes]).take(order))
        self._allocated = np.pad(self._allocated, (0, len(self._accounts) - len(self._allocated)))
        np.add.at(self._allocated, made_codes, allocations)
        return first


class _Follower:
    def __init__(self) -> None:
        self._start_again()

    def _start_again(self) -> None:
        self._driver = _ChangeLog("driver", lambda account: not account.is_block)
        self._held = _ChangeLog("held", lambda account: not account.is_segment)
        self._earlier: Columns | None = None
        self._blocks = 0

    def advance(self, recording: Recording, seen: Seen) -> MemoryChanges:
        buffers = buffer_lifetimes(recording)
        if not (news := self._news(recording, buffers, seen)):
            self._start_again()
            news = _News(buffers, np.ones(len(buffers["id"]), np.bool_), buffers["end"] != NO_TIME)
        self._earlier = buffers
        self._blocks += int(np.count_nonzero(news.made & news.buffers["is_block"]))
        allocations = len(buffers["id"]) - self._blocks
        return MemoryChanges(self._driver.add(news), self._held.add(news), allocations, self._blocks)

    def _news(self, recording: Recording, buffers: Columns, seen: Seen) -> _News | None:
        """None if a known buffer has changed in another way than by being freed, which is rare."""
        if self._earlier is None:
            return None
        ids = distinct(np.concatenate([recording.written(name).peek(["id"], seen[name])["id"] for name in seen]))
        touched, earlier_rows = taken(buffers, find_sorted(buffers["id"], ids)), find_sorted(self._earlier["id"], ids)
        known = earlier_rows >= 0
        now, before = taken(touched, known), taken(self._earlier, earlier_rows[known])
        was_freed = before["end"] != NO_TIME
        now["end"], before["end"] = now["end"][was_freed], before["end"][was_freed]
        if not all(np.array_equal(now[column], before[column]) for column in now):
            return None
        freed = touched["end"] != NO_TIME
        freed[known] &= ~was_freed
        return _News(touched, ~known, freed)


def memory_changes(recording: Recording) -> MemoryChanges:
    return recording.follow("memory changes", BUFFER_TABLES, _Follower, _Follower.advance)
