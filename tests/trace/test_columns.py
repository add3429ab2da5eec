"""Columns of large and growing tables."""

import random

import numpy as np
import pytest

from gpuinspect.errors import TraceError
from gpuinspect.trace.chunks import LARGE_ROWS, PackedChunk, pack
from gpuinspect.trace.file.reader import TraceReader, read_trace
from gpuinspect.trace.file.writer import TraceWriter, write_compact
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.recording import NO_TIME
from gpuinspect.trace.schema import from_columns


@pytest.mark.parametrize("seed", range(3))
def test_every_moment_of_a_growing_trace_keeps_its_own_rows(tmp_path, monkeypatch, seed):
    for module in ("chunks", "file.reader"):
        monkeypatch.setattr(f"gpuinspect.trace.{module}.LARGE_ROWS", 100)
    monkeypatch.setattr("gpuinspect.trace.columns._BATCH_ROWS", 100)
    chance, path = random.Random(seed), tmp_path / "run.gputrace"
    starts, ends, moments = [], {}, []

    def check(recording, starts, ends):
        assert recording.columns("events", "start")["start"].tolist() == starts
        assert list(zip(*recording.columns("blocks", "id", "end").values(), strict=True)) == sorted(ends.items())
        assert recording.table("blocks", "id")["id"].to_pylist() == sorted(ends)
        assert (recording.count("events"), recording.count("blocks")) == (len(starts), len(ends))
        assert recording.row("events", len(starts) - 1)["start"] == starts[-1]

    with path.open("wb") as file:
        writer = TraceWriter(file, Manifest())
        with TraceReader(path) as reader:
            for _ in range(80):
                count = chance.choice([*[1] * 20, 30, 150])
                new = [chance.choice([0, chance.randrange(10**9)]) for _ in range(count)]
                rows = [(chance.randrange(len(starts) + 5), chance.choice([None, 0, 7])) for _ in range(count)]
                writer.append("events", from_columns("events", {"start": new}))
                writer.append(
                    "blocks", from_columns("blocks", dict(zip(("id", "end"), zip(*rows, strict=True), strict=True)))
                )
                starts, ends = starts + new, ends | {key: NO_TIME if end is None else end for key, end in rows}
                reader.poll()
                moments.append((reader.recording(), starts, ends))
                if chance.random() < 0.5:
                    check(*moments[-1])
        writer.close(Ending())
    assert any(isinstance(chunk, PackedChunk) for chunk in moments[-1][0].chunks["events"])
    for moment in chance.sample(moments, 30):
        check(*moment)


def test_a_large_chunk_that_is_no_valid_table_gives_a_clear_error(tmp_path):
    table = from_columns("events", {"start": np.arange(LARGE_ROWS), "op": [None] * LARGE_ROWS})
    write_compact(path := tmp_path / "run.gputrace", Manifest(), [("events", pack("events", table))], Ending())
    recording = read_trace(path)
    assert recording.columns("events", "start")["start"][-1] == LARGE_ROWS - 1
    with pytest.raises(TraceError, match="events table is not valid"):
        recording.columns("events", "op")
