"""Lets the analysis fall behind a busy program, so that emptying the spools never has to wait for it."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from gpuinspect.analysis.analyzer import Analyzer
from gpuinspect.capture.trace_file import TraceFile
from gpuinspect.trace.chunks import Chunk, unpack
from gpuinspect.trace.schema import from_rows
from gpuinspect.wording import format_duration

# In events. Past the first, launches are only skimmed; past the second, the spools have to wait after all.
SKIM_ABOVE, WAIT_ABOVE = 2_000_000, 4_000_000
_SKIM_ABOVE_WHEN_STOPPING = _WORTH_SAYING = 200_000
_MOST_JOINED = 50_000  # more would keep the spools waiting
_NOTICEABLE_NANOSECONDS = 2_000_000_000


class _Step(NamedTuple):
    time: int  # of the recording, when it was queued
    table: str
    content: Chunk | Callable[[Analyzer], object]


class Backlog:
    def __init__(self, trace: TraceFile, now: Callable[[], int]) -> None:
        self._trace, self._now = trace, now
        self._analyzer: Analyzer | None = Analyzer()
        self._steps: deque[_Step] = deque()
        self._events = 0
        self._skim_above = SKIM_ABOVE

    def __bool__(self) -> bool:
        return bool(self._steps)

    def add(self, name: str, chunk: Chunk) -> None:
        self._queue(chunk, name)

    def end_process(self, process: int) -> None:
        self._queue(lambda analyzer: analyzer.end_process(process))

    def stopping(self) -> None:
        self._skim_above = min(self._skim_above, _SKIM_ABOVE_WHEN_STOPPING)
        self._queue(Analyzer.stopping)

    def work(self, seconds: float) -> None:
        """For about that long, and then writes what came of it."""
        analyzer, deadline = self._analyzer, time.monotonic() + seconds
        if not analyzer:
            return
        try:
            while self._steps and (time.monotonic() < deadline or self._events > WAIT_ABOVE):
                analyzer.skim(self._events > self._skim_above)
                self._take_steps(analyzer)
            reached = self._steps[0].time if self._steps else self._now()
            analyzer.note_delay(reached, self._now() - reached > _NOTICEABLE_NANOSECONDS)
            changes = analyzer.take_changes(reached)
        except Exception as error:
            # A program can overwrite its spool with anything. If that defeats the analysis, the recording goes on.
            self._analyzer = None
            self._steps.clear()
            text = f"nothing after {format_duration(self._now())} was checked: the analysis failed with {error!r:.200}"
            changes = {"gaps": from_rows("gaps", [(0, text, True)])}
        for name, table in changes.items():
            self._trace.append(name, table)

    def finish(self, quietly: bool) -> None:
        if self._events > _WORTH_SAYING and not quietly:
            print(f"gpuinspect: the program has ended; checking its last {self._events:,} events", file=sys.stderr)
        while self._steps:
            self.work(0.5)
            self._trace.keep_small()

    def _queue(self, content: Chunk | Callable[[Analyzer], object], table: str = "") -> None:
        if self._analyzer:
            self._steps.append(_Step(self._now(), table, content))
            self._events += content.num_rows if table == "events" and not callable(content) else 0

    def _take_steps(self, analyzer: Analyzer) -> None:
        """Events that have piled up go in together, which is quicker. Other tables may overtake them."""
        events: list[pa.Table] = []
        floor = self._events - _MOST_JOINED
        while self._steps and self._events > floor and not (events and callable(self._steps[0].content)):
            _, table, content = self._steps.popleft()
            if callable(content):
                content(analyzer)
            elif table == "events":
                events.append(unpack(content))
                self._events -= content.num_rows
            else:
                analyzer.add(table, unpack(content))
        if events:
            analyzer.add("events", pa.concat_tables(events).sort_by("process") if events[1:] else events[0])
