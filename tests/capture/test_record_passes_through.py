"""The recorded program keeps its streams and its exit code, and its children are followed."""

import pytest

from gpuinspect.trace.events import Op
from gpuinspect.trace.file.reader import TraceReader, read_trace


def test_streams_and_exit_code(start_recording):
    run = start_recording("sh", "-c", "cat; echo complaint >&2; exit 7").finish("first\nsecond")
    assert (run.stdout, run.exit_code) == ("first\nsecond", 7)
    assert run.stderr.startswith("complaint\n")


def test_findings_go_to_stderr_and_leave_the_exit_code(stand_in, record):
    run = record(stand_in.program("races"), "early_read")
    assert (run.stdout, run.exit_code) == ("0 then 42\n", 0)
    assert "error[unsynchronized-host-read]" in run.stderr
    assert (run.report["complete"], run.report["gaps"], run.report["open_calls"]) == (True, [], [])


@pytest.mark.parametrize(("suppressed_rule", "exit_code"), [("leak", 9), ("unsynchronized-host-read", 0)])
def test_error_exitcode_counts_what_is_not_suppressed(stand_in, record, tmp_path, suppressed_rule, exit_code):
    file = tmp_path / "suppressions.toml"
    file.write_text(f'[[suppress]]\nrule = "{suppressed_rule}"\n')
    run = record(stand_in.program("races"), "early_read", options=["--error-exitcode", "9", "--suppress", str(file)])
    assert run.exit_code == exit_code


def test_totals_and_gpu_times(stand_in, record):
    run = record(stand_in.program("races"), "live", "/")
    summary = run.report["summary"]
    assert [summary[key] for key in ("contexts", "allocations", "kernels", "transfers")] == [1, 3, 1, 1]
    assert summary["peak_bytes"] == {"device": 1 << 20, "pinned": 1 << 20, "mapped": 4, "managed": 0}
    with TraceReader(run.trace) as reader:
        spans = [row for name, table in reader.chunks() if name == "gpu_times" for row in table.to_pylist()]
    assert [span["op"] for span in spans] == [Op.MEMSET, Op.COPY, Op.LAUNCH]
    assert all(0 < span["start"] <= span["end"] < read_trace(run.trace).duration for span in spans)


def test_children_that_start_cuda_are_followed(stand_in, record):
    run = record(stand_in.program("endings"), "fork_before_cuda")
    assert [run.report["summary"][key] for key in ("processes", "contexts", "allocations")] == [2, 2, 2]
    assert (run.problems, run.report["complete"]) == ([], True)


def test_child_that_outlives_the_program_is_followed(stand_in, record, marks_of):
    run = record("sh", "-c", '"$0" early_read &', stand_in.program("races"))
    assert (run.stdout, marks_of(*run.problems)) == ("0 then 42\n", ["early_read"])


def test_cuda_after_fork_is_found_in_the_child(stand_in, record, marks_of):
    run = record(stand_in.program("endings"), "cuda_after_fork")
    assert (run.stdout, run.report["complete"]) == ("3\n", True)
    assert [(finding["rule"], *marks_of(finding)) for finding in run.problems] == [
        ("cuda-after-fork", "cuda_after_fork")
    ]


def test_program_that_replaces_itself_is_followed(stand_in, record):
    run = record(stand_in.program("endings"), "replaces_itself")
    assert (run.exit_code, run.problems, run.report["summary"]["allocations"]) == (0, [], 3)
