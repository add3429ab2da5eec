from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import MILLISECOND, PAGEABLE
from timed import MIB, TimedProgram

from gpuinspect.opening import open_trace
from gpuinspect.trace.events import LEGACY_STREAM, Op
from gpuinspect.trace.intervals import Intervals
from gpuinspect.trace.query.time_use import TimeUse
from gpuinspect.trace.query.waits import waits_of
from gpuinspect.trace.schema import Direction, Kind

STRETCHES = st.tuples(st.integers(0, 50), st.integers(0, 50)).map(sorted)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(STRETCHES, max_size=8), STRETCHES)
def test_intervals_cover_what_a_set_of_moments_does(stretches, asked):
    intervals = Intervals.of(*np.array(stretches, np.int64).reshape(-1, 2).T)
    covered = {moment for stretch in stretches for moment in range(*stretch)} & set(range(*asked))
    assert intervals.within(tuple(asked)) == len(covered)
    gaps = {moment for gap in zip(*intervals.gaps(tuple(asked)), strict=True) for moment in range(*gap)}
    assert gaps == set(range(*asked)) - covered


def test_which_calls_are_waits():
    program = TimedProgram()
    other = program.allocate(MIB)
    program.copy(program.device, PAGEABLE, MIB, LEGACY_STREAM, line=10)
    program.copy(PAGEABLE, program.device, 4, LEGACY_STREAM, line=11)
    program.copy(program.pinned, program.device, 4, line=12)
    program.wait(13)
    program.copy(program.device, PAGEABLE, 1024, LEGACY_STREAM, line=20)
    program.copy(program.device, program.pinned, MIB, LEGACY_STREAM, line=21)
    program.copy(other, program.device, line=22)
    program.call(Op.SYNC_STREAM, "cudaStreamQuery", flags=4, stream=LEGACY_STREAM, line=23)
    program.free(0, line=24)
    program.free(other, line=14)
    recording = program.analyzed()
    assert [recording.catalog.location(stack).line for stack in waits_of(recording)["stack"]] == [10, 11, 12, 13, 14]


@pytest.fixture(scope="module")
def loop():
    program = TimedProgram()
    for step in range(10):
        program.upload(2, 10)
        program.kernel("forward", 3, 11)
        program.kernel("loss", 1, 12)
        program.wait(13)
        program.think(9 if step == 4 else 4)
    program.kernel("last", 0.001, 14)
    return program.analyzed()


def test_the_gpus_time_the_waits_and_the_transfers(loop):
    use = TimeUse(loop)
    [gpu], (sync, copy), [transfer] = use.gpus, use.waits, use.transfers
    assert [round(time / MILLISECOND) for time in (gpu.busy, gpu.copying, gpu.idle, use.threads[0][1])] == [
        40,
        20,
        45,
        60,
    ]
    assert (sync.count, round(sync.time / MILLISECOND), sync.awaited) == (10, 40, [("forward", 0.75), ("loss", 0.25)])
    assert copy.awaited == [("H→D copy", 1.0)]
    assert (transfer.direction, transfer.host_memory, transfer.size) == (
        Direction.HOST_TO_DEVICE,
        Kind.PAGEABLE,
        160 * MIB,
    )
    assert (transfer.bandwidth, transfer.overlap) == (16 * MIB * 500, 0)


def test_the_longest_gap_says_between_which_lines_it_lies(loop):
    gap, _ = TimeUse(loop).idle_gaps(2)
    lines = [loop.catalog.location(stack).line for stack in (gap.stack_before, gap.stack_after)]
    assert (round((gap.end - gap.start) / MILLISECOND), lines) == (9, [12, 10])


def test_a_stretch_cuts_the_waits_at_its_edges(loop):
    begin, end = TimeUse(loop).waits[0].longest
    use = TimeUse(loop, (begin + MILLISECOND, begin + 2 * MILLISECOND))
    assert ([(wait.count, wait.time) for wait in use.waits], use.busy_fraction) == ([(1, MILLISECOND)], 1)
    assert TimeUse(loop, (end + 10**10, end + 10**11)).waits == []


def test_without_gpu_times_the_share_is_unknown_and_not_zero():
    program = TimedProgram(has_gpu_times=False)
    program.upload(2, 10)
    use = TimeUse(program.analyzed())
    assert (use.busy_fraction, use.transfers[0].time, use.idle_gaps(3)) == (None, None, [])


def test_a_library_line_has_its_call_paths():
    use = TimeUse(open_trace(Path(__file__).parents[1] / "recordings/workloads/hf_trainer.gputrace"))
    wait = use.waits[1]
    assert len(wait.paths) > 1
    assert (sum(path.count for path in wait.paths), sum(path.time for path in wait.paths)) == (wait.count, wait.time)


def test_an_upload_that_returns_before_its_copy_ends_still_waited_for_that_copy():
    program = TimedProgram()
    for _ in range(10):
        program.upload(2, 10)
        program.think(4)
    recording = program.analyzed()
    late = recording.table("gpu_times")
    late = late.set_column(late.column_names.index("end"), "end", [late["end"].to_numpy() + MILLISECOND // 10])
    [copy] = TimeUse(replace(recording, chunks={**recording.chunks, "gpu_times": (late,)}, memo={})).waits
    assert copy.awaited == [("H→D copy", 1.0)]
