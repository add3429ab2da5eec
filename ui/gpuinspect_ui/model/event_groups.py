"""The table of events, summed by name or by line. Kinds stay apart, since host time and GPU time do not add up."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from gpuinspect.trace.arrays import Integers, Rows
from gpuinspect.trace.query.event_list.index import EventIndex
from gpuinspect.trace.query.event_list.lookups import look_up
from gpuinspect.trace.query.event_list.sites import EventKind, Site
from gpuinspect.trace.recording import NO_TIME
from gpuinspect_ui.model.event_table import EventTable, duration_text
from gpuinspect_ui.model.query import EventGroup
from gpuinspect_ui.model.table import Column


@dataclass(frozen=True, eq=False)
class Grouping:
    groups: list[EventGroup]
    of_site: Integers


@dataclass(frozen=True)
class GroupTable(EventTable):
    """Its rows are groups, and its keys the position of each one's longest member."""

    grouping: Grouping

    def position_at(self, row: int) -> int:
        return self.key(row)

    def row_at(self, position: int) -> int | None:
        found = np.flatnonzero(self.rows == self.grouping.of_site[self.index.site[position]])
        return int(found[0]) if len(found) else None

    def group_at(self, row: int) -> EventGroup:
        return self.grouping.groups[int(self.rows[row])]


def group_sites(index: EventIndex, by: str) -> Grouping:
    catalog = index.recording.catalog

    @cache
    def line(stack: int) -> tuple[str, str]:
        location = catalog.location(stack)
        return (catalog.place(stack), location.file) if location else ("no line", "")

    def group(site: Site) -> EventGroup:
        return EventGroup(by, site.kind, *((site.name, site.full_name) if by == "name" else line(site.stack)))

    numbers: dict[EventGroup, int] = {}
    of_site = index.of_sites(lambda site: numbers.setdefault(group(site), len(numbers)))
    return Grouping(list(numbers), of_site)


def sum_groups(index: EventIndex, grouping: Grouping, positions: Rows) -> tuple[list[Column], Rows, Integers]:
    """The columns, the groups that have members with the longest total first, and each one's longest member."""
    groups, size = grouping.groups, len(grouping.groups)
    numbers, durations = look_up(grouping.of_site, look_up(index.site, positions)), look_up(index.duration, positions)
    counts = np.bincount(numbers, minlength=size)
    timed = counts - np.bincount(numbers[durations == NO_TIME], minlength=size)
    totals, longest, examples = np.zeros(size, np.int64), np.full(size, NO_TIME), np.zeros(size, np.int64)
    np.add.at(totals, numbers, durations.clip(min=0))
    np.maximum.at(longest, numbers, durations)
    leaders = np.flatnonzero(durations == longest[numbers])[::-1]
    examples[numbers[leaders]] = positions[leaders]
    totals[timed == 0] = NO_TIME
    catalog, every, by_name = index.recording.catalog, np.arange(size), bool(groups) and groups[0].by == "name"

    def source(number: int) -> str:
        return catalog.source_line(catalog.location(index.site_at(int(examples[number])).stack)).strip()

    columns = [
        Column("Name" if by_name else "Line", every, lambda number: groups[number].label),
        Column("Kind", every, lambda number: EventKind(groups[number].kind).label),
        Column("Count", counts, "{:,}".format, numeric=True),
        Column("Total", totals, duration_text, numeric=True),
        Column("Mean", totals // timed.clip(min=1), duration_text, numeric=True),
        Column("Longest", longest, duration_text, numeric=True),
        Column("Full name", every, lambda number: groups[number].detail)
        if by_name
        else Column("Source", every, source),
    ]
    order = np.lexsort((-counts, -totals))
    return columns, order[counts[order] > 0], examples
