"""Live and peak bytes of groups of buffers, at any moment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Integers
from gpuinspect.trace.growing import Revision
from gpuinspect.trace.query.buffers import BUFFER_TABLES
from gpuinspect.trace.query.memory_changes import Changes
from gpuinspect.trace.recording import Recording

_INTERVAL = 1 << 16  # allocations and frees


@dataclass(frozen=True)
class Usage:
    live: int = 0
    peak: int = 0

    def then(self, later: Usage) -> Usage:
        return Usage(self.live + later.live, max(self.peak, self.live + later.peak))


Grouping = tuple[str, ...]  # fields of an account
Usages = dict[Grouping, dict[tuple[int, ...], Usage]]  # for each grouping, by the values of its fields


def _usage_of_groups(amounts: Integers, codes: NDArray[np.int32], group_of_code: NDArray[np.intp]) -> list[Usage]:
    """Every group has some of the amounts."""
    count, firsts = int(group_of_code.max()) + 1, np.zeros(1, np.intp)
    if count > 1:
        members = group_of_code.astype(np.min_scalar_type(count)).take(codes)
        order = np.argsort(members, kind="stable")
        amounts, firsts = (
            amounts.take(order),
            np.searchsorted(members, np.arange(count, dtype=members.dtype), sorter=order),
        )
    totals = np.cumsum(amounts)
    bases = np.append(totals[firsts] - amounts[firsts], totals[-1])
    return list(map(Usage, np.diff(bases).tolist(), (np.maximum.reduceat(totals, firsts) - bases[:-1]).tolist()))


def _extended(usages: Usages, changes: Changes, begin: int, end: int) -> Usages:
    codes, amounts = changes.codes[begin:end], changes.amounts[begin:end]
    if not len(codes):
        return usages
    present = np.flatnonzero(np.bincount(codes))
    accounts = [changes.accounts[code] for code in present.tolist()]
    extended: Usages = {}
    by_division: dict[tuple[int, ...], list[Usage]] = {}  # most groupings divide the accounts alike
    for fields, earlier in usages.items():
        keys: dict[tuple[int, ...], int] = {}
        division = tuple(keys.setdefault(tuple(getattr(each, name) for name in fields), len(keys)) for each in accounts)
        if division not in by_division:
            group_of_code = np.zeros(present[-1] + 1, np.intp)
            group_of_code[present] = division
            by_division[division] = _usage_of_groups(amounts, codes, group_of_code)
        added = zip(keys, by_division[division], strict=True)
        extended[fields] = earlier | {key: earlier.get(key, Usage()).then(usage) for key, usage in added}
    return extended


@dataclass(frozen=True)
class UsageHistory:
    """Totals are kept at intervals, so that both a new moment and the time cursor cost little."""

    _changes: Changes
    _checkpoints: Sequence[Usages]

    def at(self, moment: int | None = None) -> Usages:
        """None stands for the end."""
        times = self._changes.times
        count = len(times) if moment is None else int(np.searchsorted(times, moment, "right"))
        return _extended(self._checkpoints[count // _INTERVAL], self._changes, count - count % _INTERVAL, count)


class _Checkpoints:
    def __init__(self, groupings: Sequence[Grouping]) -> None:
        self._usages: list[Usages] = [{fields: {} for fields in groupings}]
        self._revision = Revision()

    def advance(self, changes: Changes) -> UsageHistory:
        del self._usages[changes.revision.first_change_since(self._revision) // _INTERVAL + 1 :]
        for end in range(len(self._usages) * _INTERVAL, len(changes.times) + 1, _INTERVAL):
            self._usages.append(_extended(self._usages[-1], changes, end - _INTERVAL, end))
        self._revision = changes.revision
        return UsageHistory(changes, tuple(self._usages))


def usage_history(recording: Recording, changes: Changes, *groupings: Grouping) -> UsageHistory:
    def advance(checkpoints: _Checkpoints, *_: object) -> UsageHistory:
        return checkpoints.advance(changes)

    return recording.follow(
        ("usage", changes.name, groupings), BUFFER_TABLES, partial(_Checkpoints, groupings), advance
    )


def peaks(recording: Recording, changes: Changes, *fields: str) -> dict[tuple[int, ...], int]:
    """By the values of those fields of an account."""
    return {key: usage.peak for key, usage in usage_history(recording, changes, fields).at()[fields].items()}
