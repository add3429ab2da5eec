"""Turns a trace's events into allocations, work and findings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuinspect.analysis.analyzer import ANALYSIS_VERSION, Analyzer
from gpuinspect.trace.catalog import CATALOG_TABLES
from gpuinspect.trace.merge import merge
from gpuinspect.trace.reader import OUTDATED, read_trace
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import TABLES, from_rows
from gpuinspect.trace.writer import CHUNK_ROWS, write_compact


def analyze(recording: Recording) -> Recording:
    """The same recording, with everything derived worked out afresh."""
    analyzer = Analyzer()
    if recording.ending and recording.ending.stopped:
        analyzer.stopping()
    for name in (*CATALOG_TABLES, "gpu_times"):
        analyzer.add(name, recording.table(name))
    chunks = {name: [] if spec.derived else list(recording.chunks.get(name, ())) for name, spec in TABLES.items()}

    def keep_changes(time: int) -> None:
        for name, table in analyzer.take_changes(time).items():
            chunks[name].append(table)

    events = recording.table("events")
    for offset in range(0, events.num_rows, CHUNK_ROWS):
        part = events.slice(offset, CHUNK_ROWS)
        analyzer.add("events", part)
        keep_changes(part["start"][-1].as_py())
    for process in recording.catalog.processes:
        analyzer.end_process(process)
    keep_changes(recording.duration)
    manifest = replace(recording.manifest, analysis_version=ANALYSIS_VERSION)
    damage = tuple(text for text in recording.damage if text != OUTDATED)
    return replace(recording, manifest=manifest, chunks=chunks, damage=damage)


def _read(paths: Sequence[Path]) -> Recording:
    recordings = [read_trace(path) for path in {path.resolve(): path for path in paths}.values()]
    return merge(recordings) if len(recordings) > 1 else recordings[0]


def open_trace(path: Path, *more: Path) -> Recording:
    """Reads a trace or merges several, and brings the findings up to date if an older gpuinspect made them."""
    recording = _read([path, *more])
    return analyze(recording) if recording.manifest.analysis_version < ANALYSIS_VERSION else recording


def refresh_trace(source: Path, target: Path, *more_sources: Path) -> None:
    """Writes what `open_trace` would give."""
    recording = analyze(_read([source, *more_sources]))
    tables = {name: recording.table(name) for name in TABLES}
    damage = [(0, text, True) for text in recording.damage]
    write_compact(target, recording.manifest, [*tables.items(), ("gaps", from_rows("gaps", damage))], recording.ending)
