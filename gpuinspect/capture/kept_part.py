"""Finds where --keep-from and --keep-until fall in the run so far, and drops what lies outside them."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuinspect.capture.launch.bounds import AWAITED_RANGE, Bound
from gpuinspect.trace.arrays import Integers
from gpuinspect.trace.dropped import Dropped
from gpuinspect.trace.events import Op
from gpuinspect.trace.file.truncate import cut_leaving, drop_outside
from gpuinspect.trace.query.step_table import step_table
from gpuinspect.trace.recording import Recording

_LEAST_RECENT, _MOST_RECENT = 50_000, 500_000  # rows that stay outside the kept part while the run goes on
_RECENT_STEPS = 6  # enough to find the loop in again
_UNSETTLED_STEPS = 2  # the last one found may not be over, and its predecessor ends where it begins


@dataclass(frozen=True)
class KeptPart:
    first: Bound | None
    last: Bound | None
    spool_folder: Path
    clock_origin: int

    def is_open_ended(self, dropped: Dropped | None) -> bool:
        """Whether all that is still to come will be kept."""
        if self.last or not dropped or dropped.began is None:
            return False
        return dropped.until >= dropped.began

    def apply(self, recording: Recording, most: int) -> Recording:
        """Until the run has ended, its latest moments stay: a bound among them may still be on its way."""
        known = recording.dropped or Dropped()
        is_final = recording.ending is not None
        steps = step_table(recording)
        edges = np.append(steps.rows["start"], steps.rows["end"][-1]) if steps else np.zeros(0, np.int64)
        settled = edges if is_final else edges[:-_UNSETTLED_STEPS]
        began, since = known.began, known.since
        if began is None:
            began = self._beginning(recording, settled)
        if began is not None and since is None and self.last:
            since = _end(self.last, recording, settled, began)

        awaited = self.first if began is None else self.last if since is None else None
        recent = _past_the_end(recording, edges) if is_final else _recent(recording, edges, awaited, most)
        recent = max(recent, known.resumed)
        until = max(known.until, recent if began is None else min(began, recent))
        if began is not None:
            is_open = since is None and not is_final
            until = max(until, _analysed_cut(recording, most) if is_open else cut_leaving(recording, most, since))
        if not (until or is_final or since is not None):
            return recording
        flags = replace(known, keep_from=str(self.first or ""), keep_until=str(self.last or ""))
        plan = replace(flags, began=began, until=until, since=since, resumed=max(recent, until), is_final=is_final)
        return drop_outside(recording, plan, most)

    def _beginning(self, recording: Recording, edges: Integers) -> int | None:
        if not (bound := self.first):
            return 0
        if bound.kind == "time":
            return bound.number if bound.number <= recording.duration else None
        if bound.kind == "step":
            return int(edges[bound.number - 1]) if bound.number < len(edges) else None
        starts = _occurrences(bound, recording)[0].tolist()
        if bound.kind == "range":
            with contextlib.suppress(OSError, ValueError):  # the program can write there
                starts.append(min(int(os.readlink(self.spool_folder / AWAITED_RANGE)) - self.clock_origin, 2**62))
        return max(0, min(starts)) if starts else None


def _analysed_cut(recording: Recording, rows: int) -> int:
    """Events are written a batch ahead of their work, in which a step may lie."""
    analysed = max(recording.extent("work", "start"), default=0)
    return max(cut_leaving(recording, rows, analysed), cut_leaving(recording, rows + _MOST_RECENT))


def _recent(recording: Recording, edges: Integers, awaited: Bound | None, most: int) -> int:
    """Between two steps if that can be, so that the count of steps stays exact."""
    # Steps that are dropped before their loop has shown itself would never be counted.
    earliest = _analysed_cut(recording, most if awaited and awaited.kind == "step" else min(most, _MOST_RECENT))
    edges = edges[:-_RECENT_STEPS]
    return int(edges[edges <= cut_leaving(recording, min(most // 5, _LEAST_RECENT))].max(initial=earliest))


def _past_the_end(recording: Recording, edges: Integers) -> int:
    lasts = [time for name in ("events", "ranges", "gpu_times") for time in recording.extent(name, "end")]
    return 1 + max([int(edges.max(initial=recording.duration)), *lasts, *recording.extent("samples", "time")])


def _end(bound: Bound, recording: Recording, edges: Integers, began: int) -> int | None:
    """Never before the beginning."""
    if bound.kind == "time":
        return max(bound.number, began) if bound.number <= recording.duration else None
    if bound.kind == "step":
        return max(int(edges[bound.number]), began) if bound.number < len(edges) else None
    starts, ends = _occurrences(bound, recording)
    # A call or a mark that began the part does not end it too.
    later = ends[(starts if bound.kind == "call" else ends) > began]
    return int(later.min()) + 1 if len(later) else None


def _occurrences(bound: Bound, recording: Recording) -> tuple[Integers, Integers]:
    """The starts and the ends of a call or a range, in every process."""
    texts = (bound.name,) if bound.kind == "range" else (f"cu{bound.name}", f"cuda{bound.name}")
    names = [name for name, text in recording.catalog.names.items() if text in texts]
    if not names:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    if bound.kind == "range":
        rows = recording.columns("ranges", "name", "start", "end")
        found = np.isin(rows["name"], names)
    else:
        rows = recording.columns("events", "api", "op", "start", "end")
        found = np.isin(rows["api"], names) & (rows["op"] == Op.OTHER_CALL)
    return rows["start"][found], rows["end"][found]
