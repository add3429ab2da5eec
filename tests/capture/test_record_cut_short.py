"""Hangs, kills and a full spool: the trace opens, and says what is missing."""

import os
import signal
import time

import psutil
import pytest

from gpuinspect.trace.reader import read_trace


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_hang_is_explained(run, marks_of):
    [call] = run.report["open_calls"]
    assert (call["call"], marks_of(call)) == ("cuCtxSynchronize", ["hangs"])
    assert "spin" in call["waits_for"]
    assert call["waits_for"] in run.stderr
    assert run.problems == []


def test_timeout_explains_the_hang(stand_in, record, marks_of):
    run = record(stand_in.program("endings"), "hangs", options=["--timeout", "2"])
    assert (run.stdout, run.exit_code) == ("spinning\n", 128 + signal.SIGTERM)
    assert_hang_is_explained(run, marks_of)


@pytest.mark.parametrize(
    ("scenario", "ended_by"),
    [("hangs", signal.SIGTERM), ("main_thread_exits", signal.SIGTERM), ("hangs_ignoring_sigterm", signal.SIGKILL)],
)
def test_sigterm_stops_the_program_and_explains_the_hang(stand_in, start_recording, marks_of, scenario, ended_by):
    recording = start_recording(stand_in.program("endings"), scenario)
    recording.wait_for("spinning")
    recording.terminate()
    run = recording.finish()
    assert run.exit_code == 128 + ended_by
    assert_hang_is_explained(run, marks_of)


def test_supervised_run_stops_when_its_input_closes(stand_in, start_recording):
    recording = start_recording(stand_in.program("endings"), "hangs", options=["--supervised"])
    wait_until(
        lambda: (
            recording.trace.exists() and recording.trace.stat().st_size and read_trace(recording.trace).observed_cuda
        )
    )
    run = recording.finish()
    assert (run.stdout, run.exit_code, run.report["exit_code"]) == ("", 0, 128 + signal.SIGTERM)


def test_killed_program_leaves_its_calls(stand_in, start_recording):
    recording = start_recording(stand_in.program("endings"), "prints_its_pid")
    os.kill(int(recording.stdout.readline()), signal.SIGKILL)
    run = recording.finish()
    assert (run.exit_code, run.report["complete"]) == (128 + signal.SIGKILL, False)
    assert (run.report["summary"]["allocations"], run.report["findings"]) == (1, [])
    assert "incomplete" in run.stderr


def test_killed_collector_leaves_its_findings_and_no_program(stand_in, start_recording, marks_of):
    recording = start_recording(stand_in.program("races"), "live")
    recording.wait_for("waiting")
    wait_until(lambda: recording.trace.stat().st_size and read_trace(recording.trace).findings)
    children = psutil.Process(recording.pid).children()
    recording.kill()
    run = recording.finish()
    assert (run.report["complete"], marks_of(*run.problems)) == (False, ["early_read"])

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, children)))


@pytest.mark.parametrize("slots", ["64", "1024"])
def test_full_spool_is_a_gap_and_no_finding(stand_in, record, slots):
    run = record(stand_in.program("endings"), "busy", GPUINSPECT_SPOOL_SLOTS=slots)
    assert (run.stdout, run.exit_code, run.problems) == ("4498500\n", 0, [])
    assert any("records were lost" in gap for gap in run.report["gaps"])


def test_program_runs_on_when_there_is_no_room_for_a_spool(stand_in, record):
    run = record(stand_in.program("races"), "early_read", GPUINSPECT_SPOOL_SLOTS="1")
    assert (run.stdout, run.exit_code) == ("0 then 42\n", 0)
    assert "Nothing was checked" in run.stderr
    assert any("no room" in gap for gap in run.report["gaps"])
