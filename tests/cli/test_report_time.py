"""Where the time went, in reports and in a diff, and reports of a part of the run."""

import json
from pathlib import Path

import pytest

WORKLOADS = Path(__file__).parents[1] / "recordings/workloads"
FORMAT_1, HASHED = (WORKLOADS / f"{name}.gputrace" for name in ("trouble_stalls", "hashed_trouble_stalls"))


def test_the_time_keys_work_on_format_1(cli):
    time = json.loads(cli("report", FORMAT_1, "--format", "json").out)["time"]
    waits = [
        (wait["location"]["line"], wait["call"], wait["count"], round(wait["seconds"], 2)) for wait in time["waits"]
    ]
    assert waits[:2] == [(8, "cudaMemcpyAsync", 86, 0.29), (10, "cudaStreamSynchronize", 688, 0.16)]
    upload = time["transfers"][0]
    assert [upload[key] for key in ("direction", "host_memory", "bytes")] == ["host-to-device", "pageable", 86 << 24]
    assert 0 < time["gpu_busy_fraction"] < 0.35 < time["gpu_busy_fraction_in_steps"] < 0.45


def test_a_deep_run_has_waits_and_no_gpu_times(cli):
    time = json.loads(cli("report", WORKLOADS / "sweep_torch_streams.deep.gputrace", "--format", "json").out)["time"]
    assert (time["gpu_busy_fraction"], time["idle_gaps"], time["transfers"][0]["seconds"]) == (None, None, None)
    assert time["waits"][0]["waited_for"] is None


@pytest.mark.parametrize("style", ["text", "html"])
def test_a_report_names_the_three_causes_with_their_times(cli, style):
    text = cli("report", HASHED, "--format", style).out
    for words in ("block the host: 82.4 ms", "16 times a step: 163 ms", "again and again: 182 ms", "H→D pageable"):
        assert words in text


def test_a_step_is_the_same_as_its_times(cli):
    def time_of(*limits):
        return json.loads(cli("report", FORMAT_1, "--format", "json", *limits).out)["time"]

    step = time_of("--step", 20)
    assert [wait["count"] for wait in step["waits"][:2]] == [2, 16]
    assert time_of("--from", f"{step['start_seconds'] * 1e3:.6f} ms", "--to", f"{step['end_seconds']:.9f}s") == step


@pytest.mark.parametrize("style", ["text", "json", "html"])
def test_one_finding_keeps_the_whole_runs_verdict(cli, style):
    text = cli("report", HASHED, "--format", style, "--finding", 2).out
    told = [rule for rule in ("pageable-async-copy", "hidden-synchronization", "repeated-upload") if rule in text]
    assert (len(told), "limited to finding 2 of 3" in text, "Found 3 notes" in text) == (1, True, True)


def test_a_stretch_before_an_error_still_fails_the_run(cli):
    result = cli("report", WORKLOADS / "roles_trouble_out_of_memory.gputrace", "--to", "1", "--error-exitcode", 5)
    assert (result.code, "leaves out 1 finding" in result.out, "error[out-of-memory]" in result.out) == (5, True, False)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (["--from", "99"], "past the end"),
        (["--from", "2", "--to", "1"], "later than"),
        (["--step", "44"], "43 steps"),
        (["--finding", "3"], "2 findings"),
        (["--step", "1", "--from", "0"], "only one of"),
        (["--from", "1,5"], "not a time"),
        (["--step", "0"], "from 1 on"),
    ],
)
def test_limits_that_make_no_sense_are_refused(cli, limits, reason):
    result = cli("report", FORMAT_1, *limits)
    assert (result.code, reason in result.err) == (2, True), result


def test_a_diff_compares_steps_waits_and_copies(cli):
    time = json.loads(cli("diff", FORMAT_1, HASHED, "--format", "json").out)["time"]
    assert (time["steps"], round(time["step_seconds"]["before"], 3)) == ({"before": 43, "after": 43}, 0.02)
    [fetch] = (wait for wait in time["waits"] if wait["location"]["line"] == 10)
    assert fetch["count"] == {"before": 688, "after": 688}
    assert time["transfers"][0]["bytes"] == {"before": 86 << 24, "after": 86 << 24}
    assert "Waits, by line" in cli("diff", FORMAT_1, HASHED).out
