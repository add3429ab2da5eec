"""`gpuinspect.open_trace`, as a notebook or a test would use it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.compute as pc
import pytest

import gpuinspect
from gpuinspect.cli import main
from gpuinspect.report.tables import TABLE_BUILDERS
from gpuinspect.samples import SAMPLES, find_sample

DOCS = Path(__file__).parents[1] / "docs"


def opened(name, **options):
    return gpuinspect.open_trace(str(find_sample(name).trace), **options)


def test_a_trace_says_what_the_command_says(capsys):
    trace, path = opened("pipeline"), str(find_sample("pipeline").trace)
    main(["report", path])
    assert str(trace) == capsys.readouterr().out
    main(["report", path, "--format", "json"])
    report = json.loads(capsys.readouterr().out)
    assert (trace.report, trace.findings, trace.summary) == (report, report["findings"], report["summary"])
    assert isinstance(trace, gpuinspect.Trace) and (trace.complete, trace.gaps) == (True, [])


@pytest.mark.parametrize("name", [sample.name for sample in SAMPLES])
def test_the_tables_agree_with_the_summary(name):
    trace = opened(name)
    for table in ("allocations", "blocks", "kernels", "transfers"):
        assert trace.table(table).num_rows == trace.summary[table]
    assert (pc.sum(trace.table("transfers")["bytes"]).as_py() or 0) == trace.summary["transferred_bytes"]
    assert {table: trace.table(table).schema for table in TABLE_BUILDERS} == {
        table: opened("null_out_parameter").table(table).schema for table in TABLE_BUILDERS
    }


def test_rows_have_names_and_the_users_lines():
    trace, lines = (
        opened("mapped_read_before_sync"),
        find_sample("mapped_read_before_sync").source.read_text().split("\n"),
    )
    [allocation], [kernel] = (trace.table(name).to_pylist() for name in ("allocations", "kernels"))
    assert allocation.items() >= {"kind": "mapped", "bytes": 4, "pool": None, "thread": "main", "rank": None}.items()
    assert allocation["call"] in lines[allocation["line"] - 1] and "answer<<<" in lines[kernel["line"] - 1]
    assert allocation["start_ns"] < kernel["call_ns"] < kernel["start_ns"] < kernel["end_ns"]


def test_blocks_lie_inside_their_segments_and_ranges_have_names():
    trace = opened("torch_training")
    segments = {row["id"]: row for row in trace.table("allocations").to_pylist()}
    for block in trace.table("blocks").to_pylist():
        segment = segments[block["segment"]]
        assert block["pool"] == segment["pool"] == "PyTorch"
        assert 0 <= block["address"] - segment["address"] <= segment["bytes"] - block["bytes"]
    assert {"forward", "backward"} <= set(trace.table("ranges")["name"].to_pylist())


def test_changing_a_result_leaves_the_trace_as_it_was():
    trace = opened("pipeline")
    trace.findings[0].clear()
    trace.summary["peak_bytes"].clear()
    trace.report.clear()
    assert trace.findings[0]["rule"] and trace.summary["peak_bytes"]


@pytest.mark.parametrize("given", [str, Path, lambda path: [path]], ids=["text", "path", "list"])
def test_suppressions_set_findings_aside(tmp_path, given):
    (tmp_path / "known.toml").write_text('[[suppress]]\nrule = "out-of-bounds"\n')
    trace = opened("pipeline", suppress=given(tmp_path / "known.toml"))
    assert [finding["rule"] for finding in trace.findings] == ["unsynchronized-host-read"]
    assert [finding["rule"] for finding in trace.report["suppressed"]] == ["out-of-bounds"]


def test_a_cut_trace_opens_and_says_so(tmp_path):
    data = find_sample("pipeline").trace.read_bytes()
    (tmp_path / "cut").write_bytes(data[: len(data) // 2])
    trace = gpuinspect.open_trace(tmp_path / "cut")
    assert not trace.complete and trace.gaps and "incomplete" in repr(trace)


def test_mistakes_raise_the_public_error(tmp_path):
    with pytest.raises(gpuinspect.GpuInspectError, match="missing"):
        gpuinspect.open_trace(tmp_path / "missing")
    with pytest.raises(gpuinspect.GpuInspectError, match="the tables are allocations"):
        opened("pipeline").table("nothing")


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, gpuinspect; sys.exit(bool({'numpy', 'pyarrow', 'PySide6'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def documented(page):
    return set(re.findall(r"`(\w+)`", (DOCS / page).read_text(encoding="utf-8")))


def keys(value):
    if isinstance(value, dict):
        inner = (item for key, item in value.items() if key != "peak_block_bytes")  # whose keys are pools' names
        return set(value).union(*map(keys, inner))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


def test_every_column_and_json_key_is_documented():
    traces = [opened(name) for name in ("pipeline", "managed_threads", "mpi_halo")]
    assert {column for name in TABLE_BUILDERS for column in traces[0].table(name).column_names} <= documented("api.md")
    assert keys([trace.report for trace in traces]) <= documented("reports.md")
