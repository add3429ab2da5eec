"""Turns a trace's events into allocations, work and findings."""

from __future__ import annotations

from dataclasses import replace

from gpuinspect.analysis.analyzer import ANALYSIS_VERSION, Analyzer
from gpuinspect.trace.catalog import CATALOG_TABLES
from gpuinspect.trace.chunks import unpack
from gpuinspect.trace.file.reader import OUTDATED
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import TABLES

__all__ = ["ANALYSIS_VERSION", "Analyzer", "analyze"]


def analyze(recording: Recording) -> Recording:
    """The same recording, with everything derived worked out afresh."""
    if recording.manifest.source or recording.dropped:  # the rules need events that it lacks
        return replace(recording, manifest=replace(recording.manifest, analysis_version=ANALYSIS_VERSION))
    analyzer = Analyzer()
    if recording.ending and recording.ending.stopped:
        analyzer.stopping()
    for name in (*CATALOG_TABLES, "gpu_times"):
        analyzer.add(name, recording.table(name))
    chunks = {name: [] if spec.derived else list(recording.chunks.get(name, ())) for name, spec in TABLES.items()}

    def keep_changes(time: int) -> None:
        for name, table in analyzer.take_changes(time).items():
            chunks[name].append(table)

    for events in map(unpack, recording.chunks.get("events", ())):
        if events.num_rows:
            analyzer.add("events", events)
            keep_changes(events["start"][-1].as_py())
    for process in recording.catalog.processes:
        analyzer.end_process(process)
    keep_changes(recording.duration)
    manifest = replace(recording.manifest, analysis_version=ANALYSIS_VERSION)
    damage = tuple(text for text in recording.damage if text != OUTDATED)
    return replace(recording, manifest=manifest, chunks=chunks, damage=damage)
