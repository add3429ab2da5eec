"""Writing and reading .gputrace files: whole, growing, cut, damaged, and from other versions."""

import json
import random
import zipfile
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from gpuinspect.analysis import ANALYSIS_VERSION
from gpuinspect.errors import TraceError
from gpuinspect.opening import open_trace, refresh_trace
from gpuinspect.report.as_json import build_report
from gpuinspect.report.as_text import render_text
from gpuinspect.samples import find_sample
from gpuinspect.suppressions import apply_suppressions
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.reader import TraceReader, read_trace
from gpuinspect.trace.schema import FORMAT_VERSION, TABLES, from_rows
from gpuinspect.trace.writer import TraceWriter, write_compact


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A real recording, as this version writes it."""
    path = tmp_path_factory.mktemp("sample") / "sample.gputrace"
    refresh_trace(find_sample("mapped_read_before_sync").trace, path)
    return path


@pytest.fixture(scope="module")
def whole(sample):
    return read_trace(sample)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gputrace"


def tables_of(recording):
    return {name: recording.table(name) for name in TABLES}


def output(text):
    return from_rows("output", [(0, 1, text)])


def test_a_trace_reads_back_as_it_was_written(whole, path):
    write_compact(path, whole.manifest, tables_of(whole).items(), whole.ending)
    copy = read_trace(path)
    assert (copy.manifest, copy.ending, copy.complete) == (whole.manifest, whole.ending, True)
    assert tables_of(copy) == tables_of(whole)


def test_unzipped_it_is_plain_parquet_and_json(sample, whole, tmp_path):
    with zipfile.ZipFile(sample) as archive:
        archive.extractall(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["format"] == "gputrace"
    for name in ("events", "allocations", "findings"):
        assert pq.read_table(tmp_path / name).to_pylist() == whole.table(name).to_pylist() != []


def test_a_growing_file_shows_each_chunk_once_it_is_whole(path, tmp_path):
    with path.open("wb") as file:
        writer = TraceWriter(file, Manifest())
        ends = [file.tell()]
        for text in "abc":
            writer.append("output", output(text))
            ends.append(file.tell())
        writer.close(Ending())
    data, growing = path.read_bytes(), tmp_path / "growing.gputrace"
    growing.write_bytes(data[: ends[0]])
    with TraceReader(growing) as reader, growing.open("ab", buffering=0) as file:
        for offset in range(ends[0], len(data), 97):
            file.write(data[offset : offset + 97])
            reader.poll()
            recording = reader.recording(live=True)
            assert recording.output == "abc"[: sum(end <= offset + 97 for end in ends[1:])]
            assert recording.interruptions == []
        assert recording.complete
        assert not reader.poll()


def test_a_later_row_supersedes_an_earlier_one(path):
    remarks = [from_rows("remarks", [(key, 0, False, text)]) for key, text in ((1, "old"), (2, "other"), (1, "new"))]
    with path.open("wb") as file:
        writer = TraceWriter(file, Manifest())
        for table in remarks:
            writer.append("remarks", table)
        writer.close(Ending())
    assert read_trace(path).remarks == ["new", "other"]


def test_a_failed_rewrite_leaves_the_old_file(path):
    def failing():
        yield "output", output("new")
        raise OSError("no space")

    write_compact(path, Manifest(), [("output", output("old"))], Ending())
    with pytest.raises(OSError, match="no space"):
        write_compact(path, Manifest(), failing(), Ending())
    assert read_trace(path).output == "old"
    assert list(path.parent.iterdir()) == [path]


def outcome(path, whole):
    """Opens a harmed file, which must either hold everything or say that it does not."""
    try:
        recording = open_trace(path)
    except TraceError as error:
        assert str(path) in str(error)
        assert "\n" not in str(error)
        return "refused"
    verdict = apply_suppressions(recording, [])
    if build_report(recording, verdict)["complete"]:
        assert tables_of(read_trace(path)) == tables_of(whole)
        return "whole"
    assert recording.gaps
    assert render_text(recording, verdict).endswith("The trace is incomplete.\n")
    return "partial"


def test_a_cut_file_opens_in_part_and_says_so(sample, whole, path):
    data, outcomes = sample.read_bytes(), set()
    for size in [0, 1, 50, len(data) - 1, *random.Random(1).sample(range(len(data)), 40)]:
        path.write_bytes(data[:size])
        outcomes.add(outcome(path, whole))
    assert outcomes == {"refused", "partial", "whole"}


def test_a_flipped_bit_is_never_missed(sample, whole, path):
    data, chance, outcomes = sample.read_bytes(), random.Random(2), set()
    with zipfile.ZipFile(sample) as archive:
        # Headers and names are outside the checksums.
        headers = [member.header_offset + chance.randrange(50) for member in archive.infolist() for _ in range(3)]
    for offset in [0, len(data) - 1, *headers, *chance.sample(range(len(data)), 30)]:
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1 << chance.randrange(8)]) + data[offset + 1 :])
        outcomes.add(outcome(path, whole))
    assert outcomes == {"refused", "partial", "whole"}


def test_a_damaged_chunk_costs_only_that_chunk(sample, whole, path):
    with zipfile.ZipFile(sample) as archive:
        start = next(member.header_offset for member in archive.infolist() if member.filename.startswith("sources/"))
    data = bytearray(sample.read_bytes())
    data[start + 100] ^= 1
    path.write_bytes(data)
    recording = read_trace(path)
    assert [name for name in TABLES if recording.table(name) != whole.table(name)] == ["sources"]
    assert recording.interruptions == ["1 part of the file could not be read"]


def test_a_newer_format_asks_for_an_upgrade(path):
    write_compact(path, Manifest(version=FORMAT_VERSION + 1), [], Ending())
    with pytest.raises(TraceError, match="upgrade gpuinspect"):
        read_trace(path)


@pytest.mark.parametrize(("age", "rules"), [(1, ["unsynchronized-host-read"]), (0, []), (-1, [])])
def test_only_an_older_analysis_is_done_again(whole, path, age, rules):
    recorded = [(name, table) for name, table in tables_of(whole).items() if not TABLES[name].derived]
    write_compact(path, replace(whole.manifest, analysis_version=ANALYSIS_VERSION - age), recorded, whole.ending)
    assert [finding.rule for finding in open_trace(path).findings] == rules


def test_an_older_analysis_with_other_columns_is_no_damage(whole, path):
    tables = {**tables_of(whole), "allocations": whole.table("allocations").drop_columns("remark")}
    write_compact(path, replace(whole.manifest, analysis_version=ANALYSIS_VERSION - 1), tables.items(), whole.ending)
    assert not read_trace(path).complete
    reopened = open_trace(path)
    assert reopened.complete
    assert reopened.table("allocations") == whole.table("allocations")
