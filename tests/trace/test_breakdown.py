"""The parts of NVML's figure, on real recordings."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from altered import sample, with_tables

from gpuinspect.samples import SAMPLES
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.query.breakdown import PART_LABELS, breakdowns
from gpuinspect.trace.recording import NO_TIME
from gpuinspect.trace.schema import Kind

GIB = 1 << 30
PATHS = [*(each.trace for each in SAMPLES), *sorted((Path(__file__).parents[1] / "recordings").glob("*.ok.gputrace"))]


def live(rows, time, pooled):
    alive = (rows["start"] <= time) & ((rows["end"] == NO_TIME) | (rows["end"] > time))
    return rows["size"][alive & (rows["kind"] == Kind.DEVICE) & ((rows["pool"] != 0) == pooled)].sum()


def with_samples(recording, **columns):
    table = recording.table("samples")
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, values)
    return with_tables(recording, samples=table)


def test_the_parts_are_what_was_alive_and_add_up_to_the_sample():
    checked = 0
    for recording in map(read_trace, PATHS):
        sampled = {row["time"]: row["used"] for row in recording.table("samples").to_pylist()}
        for gpu in (gpu for time in (None, recording.duration // 2) for gpu in breakdowns(recording, time)):
            parts, checked = gpu.parts, checked + 1
            assert list(parts) == list(PART_LABELS) and min(parts.values()) >= 0
            assert parts["other_processes"] < gpu.used, "the sample was taken with the program off the GPU"
            assert sum(parts.values()) == gpu.used == sampled[gpu.time] <= gpu.total
            assert parts["other_allocations"] == live(recording.allocations, gpu.time, pooled=False)
            assert parts["blocks_in_use"] == live(recording.blocks, gpu.time, pooled=True)
            assert parts["blocks_in_use"] + parts["cached_by_pools"] == live(
                recording.allocations, gpu.time, pooled=True
            )
    assert checked > len(SAMPLES)


def test_the_moment_is_the_peak_or_the_one_asked_for():
    recording = sample("pipeline")
    [peak], [early] = breakdowns(recording), breakdowns(recording, 10**9)
    assert peak.parts["other_allocations"] == max(
        live(recording.allocations, time, False) for time in recording.allocations["start"]
    )
    assert early.time <= 10**9 and early.used < peak.used
    assert breakdowns(recording, -1) == []


@pytest.mark.parametrize("listed", [True, False])
def test_a_neighbours_memory_is_not_called_overhead(listed):
    recording = sample("pipeline")
    samples, [alone] = recording.table("samples"), breakdowns(recording)
    own = samples["used"] if listed else pa.nulls(samples.num_rows, pa.int64())  # in a container NVML lists no pid
    [shared] = breakdowns(with_samples(recording, used=pc.add(samples["used"], 5 * GIB), program_used=own))
    assert shared.parts == {**alone.parts, "other_processes": 5 * GIB} and shared.estimated != listed


def test_without_samples_there_is_no_answer():
    recording = sample("pipeline")
    assert breakdowns(replace(recording, chunks={**recording.chunks, "samples": []})) == []
