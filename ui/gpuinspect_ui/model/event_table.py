"""The table of events, one by one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Rows
from gpuinspect.trace.cuda_errors import describe
from gpuinspect.trace.query.event_list.index import EventIndex
from gpuinspect.trace.query.event_list.lookups import look_up
from gpuinspect.trace.query.event_list.sites import EventKind, Site
from gpuinspect.trace.recording import NO_TIME
from gpuinspect.wording import format_duration
from gpuinspect_ui.model.event_arguments import ArgumentCache
from gpuinspect_ui.model.owners import context_label, thread_label
from gpuinspect_ui.model.table import Column, Table

READ_ON_DEMAND = ("Grid", "Block", "Shared", "Arguments")  # and so not sorted by


@dataclass(frozen=True)
class EventTable(Table):
    """Its rows are positions in the index."""

    index: EventIndex
    arguments: ArgumentCache
    is_in_order: bool

    def position_at(self, row: int) -> int:
        return int(self.rows[row])

    def row_at(self, position: int) -> int | None:
        if not len(self.rows):
            return None
        row = int(np.searchsorted(self.rows, position) if self.is_in_order else np.argmax(self.rows == position))
        return row if row < len(self.rows) and self.rows[row] == position else None


class SiteColumn(Column):
    """Its values are sites, which are few, so it is they that are sorted."""

    def sort_keys(self, rows: Rows) -> Rows:
        texts = [self.text(site).casefold() for site in range(int(self.values.max(initial=-1)) + 1)]
        ranks = np.unique(texts, return_inverse=True)[1]
        return look_up(ranks.astype(np.min_scalar_type(len(texts))), look_up(self.values, rows))


def duration_text(duration: int) -> str:
    return "" if duration == NO_TIME else format_duration(duration)


def _result(site: Site) -> str:
    return "" if site.result is None else describe(site.result) if site.result else "ok"


def event_columns(index: EventIndex, arguments: ArgumentCache) -> list[Column]:
    recording, positions = index.recording, np.arange(len(index), dtype=np.int32)

    def of_site(title: str, text: Callable[[Site], str]) -> Column:
        return SiteColumn(title, index.site, lambda site: text(index.sites[site]))

    def of_arguments(title: str, numeric: bool = True) -> Column:
        def text(position: int) -> str:
            known = arguments.get(position)
            return (
                known.facts[title] if known else "…" * (not numeric and index.site_at(position).kind != EventKind.RANGE)
            )

        return Column(title, positions, text, numeric, searched=False)

    def context(site: Site) -> str:
        return context_label(recording, site.context).replace("context ", "") if site.context else ""

    columns = [
        Column("Start", index.start, lambda time: f"{time / 1e9:.6f} s", numeric=True),
        of_site("Kind", lambda site: site.kind.label),
        of_site("Name", lambda site: site.name),
        Column("Duration", index.duration, duration_text, numeric=True),
        of_site("Line", lambda site: recording.catalog.place(site.stack) if site.stack else ""),
        of_arguments("Arguments", numeric=False),
        *map(of_arguments, ("Grid", "Block", "Shared")),
        of_site("Result", _result),
        of_site("Stream", lambda site: getattr(recording.streams.get(site.stream), "name", "")),
        of_site("Thread", lambda site: thread_label(recording, site.thread) if site.thread else ""),
        of_site("Context", context),
    ]
    # Another tool's file has no arguments.
    return [column for column in columns if not (recording.manifest.source and column.title in READ_ON_DEMAND)]
