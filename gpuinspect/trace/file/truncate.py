"""Drops the oldest part of a long recording, and keeps its findings, totals, peaks and the outline of its memory.

The outline is made of real rows: the allocations that were alive when memory was highest in each interval. So whatever
adds up allocations still gets every peak right, and never too much in between.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.chunks import Chunk, unpack
from gpuinspect.trace.columns import NO_TIME, Columns
from gpuinspect.trace.dropped import FINAL_ANALYSIS, Dropped
from gpuinspect.trace.events import Op
from gpuinspect.trace.findings import Finding
from gpuinspect.trace.query.totals import live_bytes
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import TABLES

# The recorded tables that can grow without end. The cap holds for each.
CAPPED_TABLES = ("events", "ranges", "samples", "thread_states")
_MOST_INTERVALS = 4096
_OUTLINE_SHARE = 0.1  # of the cap, in rows

Mask = NDArray[np.bool_]
Times = NDArray[np.int64]


def drop_oldest(recording: Recording, most: int) -> Recording:
    """Leaves at most `most` events."""
    cuts = [_cut(_times(recording, name), most) for name in CAPPED_TABLES if recording.count(name) > most]
    if not cuts:
        return recording
    earlier = recording.dropped or Dropped()
    until = max(earlier.until, *cuts)
    findings = recording.stored_findings
    work = recording.columns("work", "id", "op", "size", "correlation", "source", "destination")
    cited = np.isin(work["id"], [place.work for finding in findings for place in finding.places if place.work > 0])
    kept = {name: _times(recording, name) >= until for name in (*CAPPED_TABLES, "gpu_times", "work", "edges")}
    kept["work"] |= cited
    kept["gpu_times"] |= np.isin(
        recording.columns("gpu_times", "correlation")["correlation"], work["correlation"][cited]
    )
    kept["thread_states"][
        _highest(recording.columns("thread_states")["thread"], _times(recording, "thread_states"))
    ] = True

    interval, outline = _outline(recording, until, earlier.interval, int(most * _OUTLINE_SHARE))
    kept["samples"][_sample_outline(recording, until, max(interval, 4 * until // most))] = True
    buffers = _cited_buffers(findings, work, cited)
    chunks = {**recording.chunks, **{name: _rows(recording, name, rows) for name, rows in kept.items()}}
    chunks["uses"] = _without(recording, "uses", "work", work["id"][~kept["work"]])
    gone = {}
    for name, rows in outline.items():
        ids = recording.columns(name, "id")["id"]
        gone[name] = ids[~rows & ~np.isin(ids, buffers)]
        chunks[name] = _without(recording, name, "id", gone[name])

    copies = ~kept["work"] & (work["op"] == Op.COPY)
    dropped = Dropped(
        until=until,
        interval=interval,
        events=earlier.events + int(np.count_nonzero(~kept["events"])),
        allocations=earlier.allocations + len(gone["allocations"]),
        blocks=earlier.blocks + len(gone["blocks"]),
        kernels=earlier.kernels + int(np.count_nonzero(~kept["work"] & (work["op"] == Op.LAUNCH))),
        transfers=earlier.transfers + int(np.count_nonzero(copies)),
        transferred_bytes=min(earlier.transferred_bytes + int(work["size"][copies].sum()), 2**63 - 1),
        processes=tuple(recording.processes),
    )
    manifest = replace(recording.manifest, analysis_version=FINAL_ANALYSIS)
    return replace(recording, manifest=manifest, chunks=chunks, dropped=dropped, memo={})


def _times(recording: Recording, name: str) -> Times:
    return recording.columns(name, TABLES[name].time)[TABLES[name].time]


def _cut(times: Times, most: int) -> int:
    return int(np.partition(times, -most - 1)[-most - 1]) + 1


def _cited_buffers(findings: list[Finding], work: Columns, cited: Mask) -> list[int]:
    return [
        *(finding.buffer for finding in findings),
        *work["source"][cited].tolist(),
        *work["destination"][cited].tolist(),
    ]


def _rows(recording: Recording, name: str, kept: Mask) -> list[Chunk]:
    """Chunks that lose no row stay packed."""
    chunks: list[Chunk] = []
    offset = 0
    for chunk in recording.chunks.get(name, ()):
        own, offset = kept[offset : offset + chunk.num_rows], offset + chunk.num_rows
        if own.any():
            chunks.append(chunk if own.all() else unpack(chunk).filter(pa.array(own)))
    return chunks


def _without(recording: Recording, name: str, column: str, ids: NDArray[Any]) -> list[Chunk]:
    """Superseded rows go too."""
    chunks = recording.chunks.get(name, ())
    if not len(ids) or not chunks:
        return list(chunks)
    kept = [~np.isin(chunk.select([column])[column].to_numpy(), ids) for chunk in chunks]
    return _rows(recording, name, np.concatenate(kept))


def _highest(groups: NDArray[Any], values: NDArray[Any]) -> NDArray[np.intp]:
    """The first row with the highest value in each group."""
    order = np.argsort(groups, kind="stable")
    groups, values = groups[order], values[order]
    if not len(order):
        return order
    firsts = np.flatnonzero(np.append(True, groups[1:] != groups[:-1]))
    tops = np.flatnonzero(values == np.repeat(np.maximum.reduceat(values, firsts), np.diff([*firsts, len(values)])))
    return order[tops[np.searchsorted(tops, firsts)]]


def _curves(rows: Columns, *columns: str) -> list[tuple[Times, Times]]:
    """Live bytes over time, for each combination of the columns' values."""
    order = np.lexsort([rows[column] for column in columns]) if columns else np.arange(len(rows["size"]))
    changes = np.any([np.diff(rows[column][order]) != 0 for column in columns], axis=0) if columns else []
    return [
        live_bytes({column: rows[column][group] for column in ("start", "end", "size")}, np.ones(len(group), np.bool_))
        for group in np.split(order, np.flatnonzero(changes) + 1)
    ]


def _peak_times(curves: list[tuple[Times, Times]], until: int, interval: int) -> Times:
    peaks = [np.zeros(0, np.int64)]
    for times, totals in curves:
        early = times[: np.searchsorted(times, until)]
        peaks.append(early[_highest(early // interval, totals[: len(early)])])
    return np.concatenate(peaks)


def _outline(recording: Recording, until: int, interval: int, most_rows: int) -> tuple[int, dict[str, Mask]]:
    """The allocations and blocks to keep. Intervals only ever double, so their peaks are among those kept before."""
    tables = {"allocations": recording.allocations, "blocks": recording.blocks}
    old = {name: np.flatnonzero((rows["end"] != NO_TIME) & (rows["end"] < until)) for name, rows in tables.items()}
    charted, owned = [], []
    for rows in tables.values():
        begun = np.flatnonzero(rows["start"] < until)
        early = {column: values[begun] for column, values in rows.items()}
        charted += _curves(early) + _curves(early, "kind")
        owned += _curves(early, "pool")
        for owner in ("process", "context", "thread"):
            owned += _curves(early, owner) + _curves(early, owner, "kind")
    overall = _peak_times(owned, until, until)
    while until > interval * _MOST_INTERVALS:
        interval *= 2
    while True:
        instants = np.unique(np.concatenate([overall, _peak_times(charted, until, interval)]))
        alive = {
            name: np.searchsorted(instants, rows["start"][old[name]])
            < np.searchsorted(instants, rows["end"][old[name]])
            for name, rows in tables.items()
        }
        if interval >= until or sum(map(np.count_nonzero, alive.values())) <= most_rows:
            break
        interval *= 2
    kept = {name: np.ones(len(rows["id"]), np.bool_) for name, rows in tables.items()}
    for name, rows_kept in kept.items():
        rows_kept[old[name]] = alive[name]
    return interval, kept


def _sample_outline(recording: Recording, until: int, interval: int) -> NDArray[np.intp]:
    """For each GPU: its first sample, which tells what other programs held, and the highest in each interval."""
    samples = recording.columns("samples", "time", "used", "program_used", "uuid")
    gpus = np.unique(samples["uuid"], return_inverse=True)[1]
    groups = gpus * (until // interval + 2) + samples["time"].clip(0, until) // interval
    highest = [_highest(groups, samples[column]) for column in ("used", "program_used")]
    return np.concatenate([_highest(gpus, -samples["time"]), *highest])
