"""The hashes by which the analysis tells that an upload's bytes are unchanged."""

import numpy as np
import pytest

from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.file.reader import read_trace


def fingerprints(run):
    events = read_trace(run.trace).columns("events", "op", "flags", "handle")
    return events["handle"][(events["op"] == Op.COPY) & (events["flags"] & Flag.ENTRY == 0)]


@pytest.mark.parametrize("memory", ["pageable", "page_locked"])
def test_a_sample_that_comes_back_is_read_whole_and_shows_a_changed_byte(stand_in, record, memory):
    found = fingerprints(record(stand_in.program("uploads"), memory))
    samples, wholes = found.astype(np.uint32), found >> 32
    assert len(set(samples.tolist()) - {0}) == 1
    assert (np.flatnonzero(wholes) + 1).tolist() == [4, 5, 16, 17]
    assert wholes[3] == wholes[4] != wholes[15] == wholes[16]


def test_bytes_that_the_gpu_has_yet_to_write_are_not_read(stand_in, record):
    run = record(stand_in.program("uploads"), "in_flight")
    assert (run.exit_code, run.problems, fingerprints(run).any()) == (0, [], False)


def test_a_sample_depends_on_the_bytes_and_not_on_how_they_were_read(stand_in, record):
    pageable, pinned, shifted = fingerprints(record(stand_in.program("uploads"), "each_kind")).tolist()
    assert 0 != pageable == pinned != shifted != 0
