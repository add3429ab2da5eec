import csv
import gzip
import io
import json
import random
from collections import Counter
from pathlib import Path

import pytest
from altered import renamed, sample
from foreign import FIXTURES, PID, PROCESS, made_up_nsys_export

from gpuinspect.opening import open_trace
from gpuinspect.report.export import chrome_trace
from gpuinspect.report.export.by_name import export
from gpuinspect.report.tables import TABLE_BUILDERS
from gpuinspect.samples import SAMPLES, find_sample
from gpuinspect.suppressions import apply_suppressions
from gpuinspect.trace.query.totals import summarize

RECORDINGS = Path(__file__).parents[1] / "recordings"
PIPELINE = find_sample("pipeline").trace
TRACES = [
    *(found.trace for found in SAMPLES),
    *RECORDINGS.glob("clean_graph_*"),
    *RECORDINGS.glob("misaligned_*"),
    RECORDINGS / "clean_per_thread_streams.ok.gputrace",
    RECORDINGS / "clean_batch_copy.ok.gputrace",
    FIXTURES / "profile.json.gz",
    FIXTURES / "snapshot_expandable_oom.pickle",
]
SAME = {
    "transfers": ("bytes", "direction", "source_kind", "destination_kind", "stream", "start_ns", "end_ns"),
    "kernels": ("name", "stream", "start_ns", "end_ns", "thread", "context", "pid"),
}


def work(recording):
    tables = {name: TABLE_BUILDERS[name](recording).select(columns).to_pylist() for name, columns in SAME.items()}
    return {name: Counter(tuple(row.values()) for row in rows) for name, rows in tables.items()}


def csv_rows(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))


@pytest.mark.parametrize("trace", TRACES, ids=lambda trace: trace.name)
def test_json_reads_back_with_the_same_copies_and_kernels(cli, trace):
    assert cli("export", trace, "-o", "out.json") == (0, "", "")
    original, again = open_trace(trace), open_trace(Path("out.json"))
    assert work(again) == work(original)
    assert again.complete == original.complete


def test_nsys_reads_back_gzipped(cli, tmp_path):
    source = made_up_nsys_export(tmp_path / "made-up.sqlite")
    assert cli("export", source, "-o", "OUT.JSON.GZ").code == 0
    assert json.loads(gzip.decompress(Path("OUT.JSON.GZ").read_bytes()))["traceEvents"]
    assert work(open_trace(Path("OUT.JSON.GZ"))) == work(open_trace(source))


def test_json_has_lanes_flows_counters_and_findings(cli, monkeypatch):
    monkeypatch.setattr(chrome_trace, "_ROWS_AT_ONCE", 100)
    cli("export", PIPELINE, "-o", "out.json")
    events, recording = json.loads(Path("out.json").read_text())["traceEvents"], open_trace(PIPELINE)
    phases = {phase: [event for event in events if event["ph"] == phase] for phase in "MXsfCi"}
    lanes = {(event["pid"], event["tid"]) for event in phases["M"] if event["name"] == "thread_name"}
    slices = {(event["pid"], event["tid"], event["ts"]) for event in phases["X"]}
    assert {place[:2] for place in slices} <= lanes
    assert {(event["pid"], event["tid"], event["ts"]) for event in phases["s"] + phases["f"]} <= slices
    ids = recording.work["id"].tolist()
    assert sorted(event["id"] for event in phases["s"]) == sorted(event["id"] for event in phases["f"]) == ids
    device = [event["args"]["bytes"] for event in phases["C"] if event["name"] == "device memory"]
    assert max(device) == summarize(recording).peak_bytes["device"]
    assert [event["args"]["rule"] for event in phases["i"]] == [finding.rule for finding in recording.findings]


def test_csv_adds_up_to_the_summary(cli):
    assert cli("export", PIPELINE, "-o", "out.csv").code == 0
    rows, recording = csv_rows(Path("out.csv").read_bytes()), open_trace(PIPELINE)
    summary, kinds = summarize(recording), Counter(row["type"] for row in rows)
    assert kinds.pop("event") and kinds == {
        "finding": len(recording.findings),
        "allocation": summary.allocations,
        "transfer": summary.transfers,
    }
    assert sum(int(row["bytes"]) for row in rows if row["type"] == "transfer") == summary.transferred_bytes
    addresses = [int(row["address"], 16) for row in rows if row["type"] == "allocation"]
    assert addresses == recording.allocations["address"].tolist()


def test_csv_has_the_events_of_the_api(cli):
    cli("export", PIPELINE, "-o", "out.csv")
    rows = [row for row in csv_rows(Path("out.csv").read_bytes()) if row["type"] == "event"]
    events = TABLE_BUILDERS["events"](open_trace(PIPELINE)).to_pylist()
    for name in ("kind", "name", "start_ns", "duration_ns", "grid_x", "result", "arguments", "line", "thread"):
        assert [row[name] for row in rows] == ["" if event[name] is None else str(event[name]) for event in events]
    assert [row["buffers"].split() for row in rows] == [[*map(str, event["buffers"])] for event in events]


def test_a_call_named_like_a_formula_stays_text(tmp_path):
    recording = renamed(sample("pipeline"), "cudaLaunchKernel", '=HYPERLINK("x")')
    export(recording, tmp_path / "out.csv", apply_suppressions(recording, ()))
    names = {row["name"] for row in csv_rows((tmp_path / "out.csv").read_bytes())}
    assert '\'=HYPERLINK("x")' in names and not [name for name in names if name.startswith("=")]


def test_csv_has_blocks_gaps_and_suppressed_findings(cli):
    Path("quiet.toml").write_text('[[suppress]]\nrule = "out-of-memory"')
    cli("export", FIXTURES / "snapshot_expandable_oom.pickle", "-o", "out.csv", "--suppress", "quiet.toml")
    assert {row["type"] for row in csv_rows(Path("out.csv").read_bytes())} == {
        "suppressed",
        "gap",
        "allocation",
        "block",
        "event",
    }


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a\n=1", 'a;"=1', "a;=1"])
def test_no_cell_is_a_formula(name, tmp_path):
    recording = renamed(sample("pipeline"), "loader", name)
    export(recording, tmp_path / "out.csv", apply_suppressions(recording, ()))
    text = (tmp_path / "out.csv").read_text("utf-8-sig")
    assert name.strip()[-1] + '",' in text
    for separator in ",;":
        cells = [cell for line in text.splitlines() for cell in line.split(separator)]
        assert not [cell for cell in cells if cell.strip('" \t').startswith(("=", "+", "-", "@"))]


def test_refusals_lose_nothing(cli):
    assert ".json" in cli("export", PIPELINE, "-o", "out.xlsx").refusal()
    assert "cannot write" in cli("export", PIPELINE, "-o", "missing/out.csv").refusal()
    cli("export", PIPELINE, "-o", "out.json")
    before = Path("out.json").read_bytes()
    assert "itself" in cli("export", "out.json", "-o", "out.json").refusal()
    Path("junk").write_text("junk")
    assert "not a gpuinspect trace" in cli("export", "junk", "-o", "out.json").refusal()
    assert Path("out.json").read_bytes() == before


def test_an_interrupted_export_leaves_the_old_file(cli, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("out.json").write_text("old")
    monkeypatch.setattr(chrome_trace, "live_bytes", interrupt)
    assert cli("export", PIPELINE, "-o", "out.json").code == 130
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.json": "old"}


def test_slices_that_overlap_get_tracks_of_their_own(cli, tmp_path):
    chance = random.Random(1)
    spans = [(start := chance.randrange(0, 12_000, 10), start + chance.randrange(0, 1500, 10)) for _ in range(120)]
    rows = [
        f"INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES ({start}, {end}, 1, 1, 7, 0, {PROCESS}, 1, 2);"
        f"INSERT INTO NVTX_EVENTS VALUES ({start}, {end}, 60, {PROCESS | PID}, 'range', NULL);"
        for start, end in spans
    ]
    source = made_up_nsys_export(tmp_path / "made-up.sqlite", "".join(rows))
    assert cli("export", source, "-o", "out.json").code == 0
    events = json.loads(Path("out.json").read_text())["traceEvents"]
    slices = [
        ((event["pid"], event["tid"]), round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000))
        for event in events
        if event["ph"] == "X"
    ]
    assert {lane for lane, _, _ in slices} <= {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"}
    assert not [(a, b) for a in slices for b in slices if a[0] == b[0] and a[1] < b[1] < a[2] < b[2]]
    assert sum(event["name"] == "range" for event in events) == len(spans)
    assert work(open_trace(Path("out.json"))) == work(open_trace(source))
