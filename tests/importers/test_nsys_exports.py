"""The databases here are made up from the documented layout; Nsight Systems did not write them."""

import gzip

import pytest
from foreign import PID, PROCESS, WORKER, made_up_nsys_export, opened

from gpuinspect.opening import open_trace
from gpuinspect.report.tables import TABLE_BUILDERS
from gpuinspect.trace.query.totals import summarize

KERNELS, COPIES, CALLS = (f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "MEMCPY", "RUNTIME"))
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i AS start, i AS end FROM n"


@pytest.fixture
def export(tmp_path):
    return lambda changes="": open_trace(made_up_nsys_export(tmp_path / "why? 100% #é.db", changes))


def rows(recording, table, *columns):
    return [tuple(row[name] for name in columns) for row in TABLE_BUILDERS[table](recording).to_pylist()]


def test_work_in_the_order_of_its_calls(export):
    recording = export()
    columns = "direction", "source_kind", "destination_kind", "bytes", "thread", "stream", "call_ns", "start_ns"
    assert rows(recording, "transfers", *columns) == [
        ("host-to-device", "pinned", "device", 4096, f"loader ({WORKER})", "stream 13", 1000, 1200),
        ("device-to-host", "device", "pageable", 16, "main", "stream 7", 4000, 4200),
    ]
    assert rows(recording, "kernels", "name", "call", "device") == [("scale(float *)", "cudaLaunchKernel", 1)]
    assert rows(recording, "ranges", "name", "depth") == [("outer", 0), ("inner", 1)]
    assert [process.label for process in recording.processes.values()] == [f"app (pid {PID})"]
    assert (recording.count("events"), recording.complete, recording.findings) == (5, True, [])


def test_allocations_get_their_call_and_one_from_before_the_profile_counts(export):
    assert rows(export(), "allocations", "kind", "bytes", "start_ns", "end_ns", "call", "function") == [
        ("device", 4096, 50, 8050, "cudaMalloc", "main"),
        ("pinned", 512, 0, 7000, None, None),
    ]


def test_the_files_own_enums_win_and_unified_copies_are_managed(export):
    recording = export("""CREATE TABLE ENUM_CUDA_MEMCPY_OPER (id, name);
        INSERT INTO ENUM_CUDA_MEMCPY_OPER VALUES (1, 'CUDA_MEMCPY_KIND_UVM_DTOH'), (2, 'CUDA_MEMCPY_KIND_PTOP')""")
    expected = [("device-to-host", "managed"), ("device-to-device", "device")]
    assert rows(recording, "transfers", "direction", "source_kind") == expected


def test_failed_calls_are_findings(export):
    results = ", ".join(f"(9500, 9600, {PROCESS | PID}, 0, 3, {code}, NULL)" for code in (2, 2, 600, 1, 700, 700))
    found = [(f.rule, f.severity, f.count) for f in export(f"INSERT INTO {CALLS} VALUES {results}").findings]
    assert found == [("failed-call", "error", 2), ("out-of-memory", "warning", 2), ("failed-call", "warning", 1)]


@pytest.mark.parametrize(
    ("changes", "words", "complete", "kernels"),
    [
        ("DROP TABLE CUDA_GPU_MEMORY_USAGE_EVENTS", "--cuda-memory-usage=true", True, 1),
        (f"DROP TABLE {CALLS}", "no CUDA calls", True, 1),
        (f"DROP TABLE {KERNELS}; CREATE VIEW {KERNELS} AS {ENDLESS}", "no kernels", True, 0),
        (f"ALTER TABLE {COPIES} DROP COLUMN srcKind", "which kinds of memory 1 of", True, 1),
        (f"ALTER TABLE {COPIES} DROP COLUMN bytes", "no column bytes", False, 1),
        (f"UPDATE {COPIES} SET bytes = 'many' WHERE bytes = 16", "1 malformed copy record", False, 1),
        (f"UPDATE {KERNELS} SET end = start - 1", "1 malformed kernel record", False, 0),
        ("UPDATE META_DATA_EXPORT SET value = '4'", "newer", False, 1),
        ("CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT 1 AS start", "--cuda-graph-trace=node", True, 1),
    ],
)
def test_what_is_missing_is_said(export, changes, words, complete, kernels):
    recording = export(changes)
    assert any(words in gap for gap in recording.gaps), recording.gaps
    assert (recording.complete, summarize(recording).kernels) == (complete, kernels)


def test_the_file_is_left_alone_even_in_wal_mode(tmp_path):
    path = made_up_nsys_export(tmp_path / "export", "PRAGMA journal_mode = WAL;")
    before = path.read_bytes()
    summary = summarize(open_trace(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
    assert summarize(opened(tmp_path, gzip.compress(before))) == summary


def test_a_cut_file_keeps_its_first_rows(tmp_path):
    doubling = f"INSERT INTO {KERNELS} SELECT * FROM {KERNELS};" * 10
    data = made_up_nsys_export(tmp_path / "export", doubling).read_bytes()
    recording = opened(tmp_path, data[: len(data) * 3 // 4])
    assert 0 < summarize(recording).kernels < 1024
    assert "cut short" in recording.interruptions[0]


def test_a_cut_through_the_list_of_tables_keeps_the_first_tables(tmp_path):
    later_tables = "".join(f"CREATE TABLE OTHER_{number} ({'x' * 200});" for number in range(40))
    data = made_up_nsys_export(tmp_path / "export", later_tables).read_bytes()
    recording = opened(tmp_path, data[: len(data) // 2])
    assert summarize(recording).kernels == 1 and not recording.complete
    assert "the list of tables is cut too" in recording.interruptions[1]
