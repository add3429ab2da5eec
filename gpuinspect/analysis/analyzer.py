"""Takes a trace's tables as they grow, and gives back the rows that the analysis derives from them."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpuinspect.analysis.bulk import settle
from gpuinspect.analysis.bulk.stretch import divide
from gpuinspect.analysis.derived_tables import Ledger
from gpuinspect.analysis.explain.story_builder import Teller
from gpuinspect.analysis.kernel_code.signatures import Signatures
from gpuinspect.analysis.ordering import covers
from gpuinspect.analysis.pointers import Pointers
from gpuinspect.analysis.replay import Replay
from gpuinspect.analysis.state import ProcessState
from gpuinspect.gc_pause import collection_paused
from gpuinspect.trace.catalog import CATALOG_TABLES, Catalog
from gpuinspect.trace.events import Event, Op
from gpuinspect.wording import counted

# Raise this with every change that alters derived rows: traces made before it are then analysed again on opening.
ANALYSIS_VERSION = 4

_SKIMMED = (
    "the program outran the checks, so some kernels' arguments were passed over, and leaks and uninitialized reads "
    "were not looked for from then on"
)
_LONG_CALL = 250_000_000
_MOST_TIMED_CALLS = 100_000
MOST_AT_ONCE = 131_072  # events; the more there are, the more of them can be settled in bulk


class Analyzer:
    def __init__(self) -> None:
        self._catalog = Catalog()
        self._ledger = Ledger()
        self._signatures = Signatures(self._catalog)
        self._pointers = Pointers(self._signatures)
        self._running: dict[int, Replay] = {}
        self._ended: list[Replay] = []  # whose memory still shows as live
        self._shown_calls: dict[int, Event] = {}  # by thread
        self._stopping = self._skimming = False

    @collection_paused()
    def add(self, name: str, table: pa.Table) -> None:
        if name in CATALOG_TABLES:
            self._catalog.add(name, table)
        elif name == "events":
            bounds = np.flatnonzero(np.diff(table["process"].to_numpy().astype(np.int64), prepend=-1, append=-1))
            for begin, end in pairwise(bounds.tolist()):
                for offset in range(begin, end, MOST_AT_ONCE):
                    self._add_events(table[offset : min(end, offset + MOST_AT_ONCE)])
        elif name == "gpu_times":
            processes, calls = (table[column].to_numpy() for column in ("process", "correlation"))
            for process in np.unique(processes).tolist():
                state = self._replay(process).state
                state.timed_calls = np.append(state.timed_calls, calls[processes == process])[-_MOST_TIMED_CALLS:]

    def stopping(self) -> None:
        """gpuinspect is ending the program, which explains what it leaves behind."""
        self._stopping = True
        for replay in self._running.values():
            replay.state.stopped = True

    def skim(self, skimming: bool) -> None:
        """While it does, kernels' arguments are passed over, which is most of the work under a framework."""
        self._skimming = skimming

    def note_delay(self, time: int, is_behind: bool) -> None:
        text = "the checks have not caught up with the program yet, so its latest memory and findings are missing"
        self._ledger.remark("behind", time, text if is_behind else "", gap=True)

    def end_process(self, process: int) -> None:
        if replay := self._running.pop(process, None):
            known = self._catalog.processes.get(process)
            time = (known.end if known else None) or 0
            replay.review(time, final=True)
            self._write_progress(replay, time, final=True)
            self._ended.append(replay)

    @collection_paused()
    def take_changes(self, time: int) -> dict[str, pa.Table]:
        for replay in self._running.values():
            replay.review(time)
            self._write_progress(replay, time)
        self._release_ended_processes()
        return self._ledger.take_tables()

    def _replay(self, process: int) -> Replay:
        if process not in self._running:
            state = ProcessState(process, self._catalog, self._signatures, self._ledger)
            state.stopped = self._stopping
            self._running[process] = Replay(state, self._pointers)
        return self._running[process]

    def _add_events(self, table: pa.Table) -> None:
        """Of one process."""
        replay, ops = self._replay(table["process"][0].as_py()), table["op"].to_numpy()
        is_observed = (ops == Op.LAUNCH) & (table["value"].to_numpy() != 0)
        deep = bool(np.any(is_observed | (ops == Op.FOOTPRINT) | (ops == Op.KERNEL_ACCESS)))
        pointers = self._pointers
        pointers.skimming = self._skimming and not deep
        if pointers.skimming:
            replay.state.skimmed = True
            self._ledger.remark("skimmed", table["start"][0].as_py(), _SKIMMED, gap=True)
        for events, is_stretch in [(table, False)] if deep or replay.is_deep else divide(table):
            if is_stretch:
                replay.add(settle(replay.state, events, pointers), deep)
            elif events.num_rows:
                replay.add(pointers.decode(events, pointers.find(events)), deep)

    def _release_ended_processes(self) -> None:
        """What the last processes left allocated stays in view. That of earlier ones must not add to later peaks."""
        latest_start = (
            max((process.start for process in self._catalog.processes.values()), default=0) if self._ended else 0
        )
        for replay in list(self._ended):
            process = self._catalog.processes.get(replay.state.process)
            if process and process.end and process.end < latest_start:
                replay.lifetimes.end_process(process.end)
                self._ended.remove(replay)

    def _write_progress(self, replay: Replay, time: int, final: bool = False) -> None:
        state, rows = replay.state, self._ledger.rows
        for stream in filter(None, map(state.streams.get, state.ordering.advanced)):
            pending = next((work for work in stream.recent if not work.point.is_done), None)
            if stream.recent and (pending is not stream.recent[0] or len(stream.recent) < (stream.recent.maxlen or 0)):
                rows["stream_progress"].append((stream.id, pending.id - 1 if pending else stream.recent[-1].id, time))
        state.ordering.advanced.clear()

        for thread, shown in list(self._shown_calls.items()):
            # What a stop interrupted stays on record, even if the program then winds down in good order.
            if shown.process == state.process and state.open_calls.get(thread) is not shown and not state.stopped:
                rows["open_calls"].append((thread, 0, 0, shown.start, ""))
                del self._shown_calls[thread]
        for thread, call in state.open_calls.items():
            if thread not in self._shown_calls and (final or time - call.start > _LONG_CALL):
                self._shown_calls[thread] = call
                rows["open_calls"].append((thread, call.api, call.stack, call.start, _describe_wait(replay, thread)))


def _describe_wait(replay: Replay, thread: int) -> str:
    state, tell, frontier = replay.state, Teller(replay.state), replay.awaited_by(thread)
    awaited = [work for work in state.unfinished_work() if covers(frontier, work.point)]
    running = state.still_running(awaited)
    if not running:
        return "the driver; no GPU work of this process is known to hold it up"
    first = min(running, key=lambda work: work.id)
    others = f", and {counted(len(running) - 1, 'more operation')}" if len(running) > 1 else ""
    return f"{tell.name(first)} on {first.stream.phrase}, queued at {tell.line(first.event)}{others}"
