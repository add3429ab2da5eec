"""Which lanes get a row of the timeline, and in what order, as the user folds and pins them."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpuinspect.wording import counted
from gpuinspect_ui.model.lanes import Lane, Spans

Key = tuple[str, int | str]  # names a row across snapshots
_MOST_THREADS = 6  # of a process that are shown at first, besides those of findings
_QUIET_SHARE = 0.2  # of the busiest thread's calls
_MOST_SUMMED_LAYERS = 24


@dataclass(frozen=True)
class Row:
    key: Key
    kind: Literal["heading", "quiet", "lane", "ranges"]
    label: str
    lane: int | None = None  # the one that it draws in full
    hidden: tuple[int, ...] = ()  # the lanes that are folded into it
    is_folded: bool | None = None  # None if it has nothing to fold
    is_pinned: bool = False


@dataclass(frozen=True)
class _Member:
    """A stream, or a thread with the lanes of its ranges."""

    key: Key
    lanes: list[int]


def _groups(lanes: Sequence[Lane]) -> Iterator[tuple[int, list[_Member]]]:
    """Each heading's lane, with its members."""
    headings = [index for index, lane in enumerate(lanes) if lane.is_heading]
    for heading, end in zip(headings, [*headings[1:], len(lanes)], strict=False):
        members: list[_Member] = []
        for index in range(heading + 1, end):
            if (lane := lanes[index]).is_ranges:
                members[-1].lanes.append(index)
            else:
                members.append(_Member(("thread", lane.thread) if lane.thread else ("stream", lane.stream), [index]))
        yield heading, members


def _quiet_threads(lanes: Sequence[Lane], members: list[_Member], notable: Collection[int]) -> set[Key]:
    threads = {member.key: lanes[member.lanes[0]] for member in members if lanes[member.lanes[0]].thread}
    if len(threads) <= _MOST_THREADS:
        return set()
    calls = Counter({key: sum(len(spans.starts) for spans in lane.layers) for key, lane in threads.items()})
    busiest = calls.most_common(_MOST_THREADS)
    busy = {key for key, count in busiest if count >= _QUIET_SHARE * busiest[0][1]}
    quiet = {key for key, lane in threads.items() if key not in busy and lane.thread not in notable}
    return quiet if len(quiet) > 1 else set()


def _lanes_of(members: list[_Member]) -> tuple[int, ...]:
    return tuple(index for member in members for index in member.lanes)


def summed_layers(lanes: Sequence[Lane], row: Row) -> list[Spans]:
    """What a folded row shows. It must stay cheap to paint, so the longest layers stand for all."""
    layers = (spans for index in row.hidden if not lanes[index].is_ranges for spans in lanes[index].layers)
    return heapq.nlargest(_MOST_SUMMED_LAYERS, layers, key=lambda spans: len(spans.starts))


class Arrangement:
    """What the user has folded and pinned."""

    def __init__(self) -> None:
        self._folded: dict[Key, bool] = {}
        self._pinned: list[Key] = []
        self._revealed: set[int] = set()  # threads

    def toggle_fold(self, row: Row) -> None:
        self._folded[row.key] = not row.is_folded

    def toggle_pin(self, row: Row) -> None:
        if row.key in self._pinned:
            self._pinned.remove(row.key)
        else:
            self._pinned.append(row.key)

    def reveal(self, row: Row, lane: Lane) -> None:
        """Takes a lane out of the row that it is folded into."""
        self._revealed.add(lane.thread)
        if row.kind != "quiet":
            self._folded[row.key] = False

    def rows(self, lanes: Sequence[Lane], notable: Collection[int] = ()) -> list[Row]:
        """The pinned ones come first. `notable` threads are never taken for quiet."""
        rows: list[Row] = []
        pinned: dict[Key, list[Row]] = {}
        labels, notable = Counter(lane.label for lane in lanes), {*notable, *self._revealed}
        for heading, members in _groups(lanes):
            title = lanes[heading].label
            quiet = _quiet_threads(lanes, members, notable)
            for member in (member for member in members if member.key in self._pinned):
                first, *ranges = (replace(row, is_pinned=True) for row in self._member_rows(lanes, member))
                label = first.label if labels[first.label] == 1 else f"{title}: {first.label}"
                pinned[member.key] = [replace(first, label=label), *ranges]
            members = [member for member in members if member.key not in pinned]
            if self._folded.get(key := ("heading", title)):
                rows.append(Row(key, "heading", title, heading, _lanes_of(members), True))
            elif members:
                rows.append(Row(key, "heading", title, heading, (), False))
                rows += [row for each in members if each.key not in quiet for row in self._member_rows(lanes, each)]
                rows += self._quiet_rows(lanes, title, [member for member in members if member.key in quiet])
        return [*(row for key in self._pinned for row in pinned.get(key, ())), *rows]

    def _quiet_rows(self, lanes: Sequence[Lane], title: str, members: list[_Member]) -> list[Row]:
        key, label = ("quiet", title), counted(len(members), "other thread")
        if not members:
            return []
        if self._folded.get(key, True):
            return [Row(key, "quiet", label, None, _lanes_of(members), True)]
        unfolded = [row for member in members for row in self._member_rows(lanes, member, folds_ranges=True)]
        return [Row(key, "quiet", label, None, (), False), *unfolded]

    def _member_rows(self, lanes: Sequence[Lane], member: _Member, folds_ranges: bool = False) -> list[Row]:
        own, *ranges = member.lanes
        row = Row(member.key, "lane", lanes[own].label, own, (), False if ranges else None)
        if ranges and self._folded.get(member.key, folds_ranges):
            return [replace(row, hidden=tuple(ranges), is_folded=True)]
        return [row, *(Row(member.key, "ranges", lanes[index].label, index) for index in ranges)]
