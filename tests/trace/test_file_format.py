"""Writing and reading .gputrace files: whole, growing, cut, damaged, and from other versions."""

import json
import random
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuinspect.analysis import ANALYSIS_VERSION
from gpuinspect.analysis.offline import analyze
from gpuinspect.errors import TraceError
from gpuinspect.opening import open_trace, refresh_trace
from gpuinspect.report.formats.as_json import build_report
from gpuinspect.report.formats.as_text import render_text
from gpuinspect.samples import find_sample
from gpuinspect.suppressions import apply_suppressions
from gpuinspect.trace.chunks import LARGE_ROWS, pack
from gpuinspect.trace.dropped import Dropped
from gpuinspect.trace.events import FIRST_EVENT, Op
from gpuinspect.trace.file.reader import TraceReader, read_trace
from gpuinspect.trace.file.writer import TraceWriter, write_compact
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.schema import FORMAT_VERSION, TABLES, from_columns, from_rows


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


@pytest.mark.skipif(sys.platform != "linux", reason="only there can a file be written before it has a name")
def test_a_killed_save_leaves_the_old_file_and_nothing_else(path):
    script = """import os, pathlib, sys
from gpuinspect.trace.file.writer import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(bytes(1 << 20)), file.flush(), os.kill(os.getpid(), 9)"""
    write_compact(path, Manifest(), [("output", output("old"))], Ending())
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert (read_trace(path).output, list(path.parent.iterdir())) == ("old", [path])


@pytest.mark.parametrize("nameless", [True, False])
def test_a_saved_file_is_private(path, monkeypatch, nameless):
    if not nameless:
        monkeypatch.delattr("os.O_TMPFILE", raising=False)
    path.write_text("old")
    write_compact(path, Manifest(), [], Ending())
    assert (path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (0o600, [path])


def rezip(source, target, method=zipfile.ZIP_STORED, folder="", keep=lambda name: True, order=list):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", method) as new:
        if folder:
            new.mkdir(folder)
            new.writestr(f"__MACOSX/{folder}._manifest.json", "an archiver's own")
        for name in filter(keep, order(old.namelist())):
            new.writestr(folder + name, old.read(name))


REZIPPED = [{}, {"order": sorted}, {"method": zipfile.ZIP_DEFLATED}, {"folder": "run/", "order": reversed}]


@pytest.mark.parametrize("how", REZIPPED)
def test_zipped_again_it_opens_whole(sample, whole, path, how):
    rezip(sample, path, **how)
    assert outcome(path, whole) == "whole"


@pytest.mark.parametrize("how", REZIPPED[::3])
def test_any_missing_member_is_noticed(sample, whole, path, how):
    with zipfile.ZipFile(sample) as archive:
        names = archive.namelist()
    for name in names:
        rezip(sample, path, keep=name.__ne__, **how)
        assert outcome(path, whole) == ("refused" if name == "manifest.json" else "partial"), name


def test_a_new_analysis_distrusts_what_follows_lost_events(path, tmp_path):
    original = open_trace(find_sample("pipeline").trace)
    events = original.table("events")
    with (chunked := tmp_path / "chunked.gputrace").open("wb") as file:
        writer = TraceWriter(file, original.manifest)
        for name in TABLES:
            for part in (events[:40], events[40:400], events[400:]) if name == "events" else [original.table(name)]:
                writer.append(name, part)
        writer.close(original.ending)
    with zipfile.ZipFile(chunked) as archive:
        middle = [name for name in archive.namelist() if name.startswith("events/")][1]
    rezip(chunked, path, keep=middle.__ne__)
    recording = analyze(read_trace(path))
    assert recording.row("events", 40)["op"] == Op.LOST
    assert {finding.rule for finding in recording.findings} == {"failed-call"}  # the copy that is out of bounds


def test_opening_runs_nothing(whole, path, tmp_path):
    """Not the recorded command, not a tool on the modules that it names, and no pickled type."""
    write_compact(path, replace(whole.manifest, analysis_version=0), tables_of(whole).items(), whole.ending)
    script = """import pathlib, sys
from gpuinspect.opening import open_trace
import gpuinspect.cli, gpuinspect.report.formats.as_text
started = ("subprocess.", "os.exec", "os.fork", "os.posix_spawn", "os.system", "pickle.", "socket.", "ctypes.dlopen")
is_ours = lambda event, words: event == "ctypes.dlopen" and ("libgpuinspect_core" in words[0] or "capstone" in words[0])
sys.addaudithook(lambda event, words: event.startswith(started) and not is_ours(event, words) and print("RAN", event))
sys.exit(gpuinspect.cli.main(["report", sys.argv[1]]))"""
    shown = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert "unsynchronized-host-read" in shown
    assert "RAN" not in shown


@pytest.mark.parametrize("frozen", sorted(Path(__file__).with_name("formats").glob("*.gputrace")), ids=lambda p: p.stem)
def test_a_trace_of_every_format_version_opens_whole(frozen):
    """These files are never recorded or written again."""
    recording = open_trace(frozen)
    assert (recording.manifest.version, recording.complete, recording.gaps) == (int(frozen.stem[-1]), True, [])
    assert [finding.rule for finding in recording.findings] == ["unsynchronized-host-read", "out-of-bounds"]
    assert recording.catalog.location(recording.findings[0].places[0].stack).line == 111
    with zipfile.ZipFile(frozen) as archive:
        members = [name for name in archive.namelist() if name.endswith(".parquet")]
        for name in [name for name, spec in TABLES.items() if not spec.derived]:
            parts = [pq.read_metadata(archive.open(member)) for member in members if member.startswith(f"{name}/")]
            assert recording.count(name) == sum(part.num_rows for part in parts)


def test_the_reference_lists_every_column_key_and_operation():
    page = (Path(__file__).parents[2] / "docs" / "trace-format.md").read_text(encoding="utf-8").replace("**", "")
    wanted = [f"| `{name}` | {', '.join(spec.schema.names)} |" for name, spec in TABLES.items()]
    wanted += [f"| {op.value} | `{op.name}` |" for op in Op if op >= FIRST_EVENT]
    wanted += [f"`{key}`" for header in (Manifest(), Ending(), Dropped()) for key in vars(header)]
    assert [text for text in wanted if text not in page] == []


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


@pytest.mark.parametrize("announced", [True, False])
def test_a_table_from_a_later_version_is_skipped_if_the_manifest_lists_it(path, announced):
    manifest = Manifest(tables=[*TABLES, *["tensors"] * announced])
    parts = [("output", output("a")), ("tensors", pack("tensors", pa.table({"id": [1]}))), ("output", output("b"))]
    with path.open("wb") as file:
        writer = TraceWriter(file, manifest)
        for name, chunk in parts:
            writer.append(name, chunk)
        writer.close(Ending())
    recording = read_trace(path)
    assert (recording.output, recording.complete) == ("ab", announced)


def test_large_chunks_of_format_1_get_todays_columns_and_types(path):
    ids = np.arange(LARGE_ROWS)
    work = from_columns("work", {"id": ids, "source": ids})
    narrow = work.drop_columns(["graph", "source"]).append_column("source", pa.array(ids, pa.uint32()))
    write_compact(path, Manifest(), [("work", pack("work", narrow))], Ending())
    recording = read_trace(path)
    assert recording.columns("work", "graph")["graph"].tolist() == [0] * LARGE_ROWS
    assert (recording.table("work"), recording.complete) == (work, True)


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
