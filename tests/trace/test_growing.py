"""What is extended as a trace grows equals what is computed at once, and earlier results stay as they were."""

import random
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from gpuinspect.trace.columns import ColumnStore, TableSoFar
from gpuinspect.trace.events import Op
from gpuinspect.trace.gpu_times import match_gpu_times
from gpuinspect.trace.growing import GrowingArray
from gpuinspect.trace.header import Manifest
from gpuinspect.trace.query.memory_changes import memory_changes
from gpuinspect.trace.query.steps import LiveBytes
from gpuinspect.trace.query.totals import live_bytes
from gpuinspect.trace.query.usage import peaks
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import from_columns


class Run:
    """The moments of a live recording, as a reader makes them."""

    def __init__(self):
        self._chunks, self._stores, self._memo = defaultdict(list), {}, {}

    def then(self, **tables):
        for name, rows in tables.items():
            if rows:
                self._chunks[name].append(from_columns(name, {key: [row[key] for row in rows] for key in rows[0]}))
                self._stores.setdefault(name, ColumnStore(name))
        chunks = {name: TableSoFar(own, self._stores[name]) for name, own in self._chunks.items()}
        return Recording(Manifest(), chunks, None, live=True, memo=self._memo)


@pytest.mark.parametrize("seed", range(5))
def test_views_of_a_growing_array_never_change(seed):
    chance, array, expected, kept = random.Random(seed), GrowingArray(np.int64), [], []
    for _ in range(400):
        values = [chance.randrange(1000) for _ in range(chance.randrange(6))]
        if chance.random() < 0.7 or len(expected) < 6:
            first = max(0, len(expected) - chance.choice([0, 0, 0, 1, 3]))
            array.write_from(first, np.array(values, np.int64))
            expected[first:] = values
        else:
            rows = chance.sample(range(len(expected)), len(values))
            array.put(np.array(rows, np.intp), np.array(values, np.int64))
            for row, value in zip(rows, values, strict=True):
                expected[row] = value
        assert array.view().tolist() == expected
        kept = [entry for entry in kept if chance.random() < 0.7]
        kept += [(array.view()[1:], expected[1:])] * (chance.random() < 0.7)
        assert all(view.tolist() == then for view, then in kept)


def test_a_growing_array_that_is_changed_while_it_is_shown_takes_turns_between_two_copies():
    array, addresses = GrowingArray(np.int64), []
    array.write_from(0, np.arange(1000))
    for step in range(100):
        shown = array.view()
        array.write_from(len(array) - 2, np.full(3, step))
        addresses.append(shown.ctypes.data)
    assert len(set(addresses[1:])) == 2


@pytest.mark.parametrize("seed", range(6))
def test_times_that_arrive_late_and_in_pieces_are_paired_as_at_the_end(monkeypatch, seed):
    monkeypatch.setattr("gpuinspect.trace.gpu_times._STRIDE", 4)
    chance, due, correlations, run, count = random.Random(seed), defaultdict(list), {1: 0, 2: seed * 50}, Run(), 0
    for step in range(60):
        for process in chance.choices([1, 2], k=chance.randrange(5)):
            correlations[process] += 1
            for _ in range(chance.choice([1, 1, 1, 3])):
                call = {
                    "process": process,
                    "correlation": correlations[process],
                    "op": chance.choice([Op.COPY, Op.LAUNCH]),
                }
                due[step + chance.choice([0, 0, 0, 1]), "work"].append({**call, "stream": process})
                for start in chance.sample(range(10**9), chance.choice([1, 1, 1, 1, 0, 2])):
                    due[step + chance.choice([0, 1, 2, 20]), "times"].append({**call, "start": start, "end": start + 9})
        work = [{**row, "id": (count := count + 2)} for row in due[step, "work"]]
        progress = [{"stream": 1, "finished_work": count}] * (step % 7 == 0)
        recording = run.then(work=work, gpu_times=due[step, "times"], stream_progress=progress)
        rows, times = recording.columns("work"), recording.work_times
        start, end = match_gpu_times(rows, recording.columns("gpu_times"))
        assert (times.start.tolist(), times.end.tolist()) == (start.tolist(), end.tolist())
        waited = (rows["stream"] == 1) & (rows["id"] <= recording.columns("stream_progress")["finished_work"][0])
        assert recording.work["unfinished"].tolist() == ((end < 0) & ~waited).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_memory_of_processes_that_overtake_each_other_adds_up_at_every_moment(monkeypatch, seed):
    monkeypatch.setattr("gpuinspect.trace.query.usage._INTERVAL", 16)
    monkeypatch.setattr("gpuinspect.trace.query.steps._FAN", 3)
    chance, due, run, series = random.Random(seed), defaultdict(list), Run(), LiveBytes()
    for key in range(1, 400):
        process, name = chance.choice([1, 2]), chance.choice(["allocations", "blocks"])
        row = {"id": key, "process": process, "size": chance.randrange(1000), "start": key // 3, "end": None, "pool": 0}
        end = row["start"] + chance.choice([1, 2, 5, 40, 500])
        changes = [(row["start"], row), (end, {**row, "end": end})][chance.random() < 0.3 :]
        changes += [(end + 9, {**row, "end": end, "pool": 1})] * (chance.random() < 0.02)  # it turns out a segment
        for time, state in changes:
            due[time // 4 + 2 * process, name].append(state)
    for step in range(45):
        recording = run.then(allocations=due[step, "allocations"], blocks=due[step, "blocks"])
        held, memory = recording.holdings, memory_changes(recording)
        assert (memory.allocations, memory.blocks) == (recording.count("allocations"), recording.count("blocks"))
        expected = {(key,): live_bytes(held, held["process"] == key)[1].max() for key in set(held["process"])}
        assert peaks(recording, memory.held, "process") == expected

        steps = series.advance(memory.held, lambda account: account.process == 1)
        times, totals = live_bytes(held, held["process"] == 1)
        assert steps.peak == totals.max(initial=0)
        assert not steps.peak or steps.peak_time == times[totals.argmax()]
        levels = np.append(0, totals)[np.searchsorted(times, np.arange(201), "right")]
        edges = np.arange(0, 201, 50)
        assert steps.highest_between(edges).tolist() == [levels[a : b + 1].max() for a, b in pairwise(edges)]
