"""Hangs, kills, and a full spool or disk: the trace opens, and says what is missing."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gpuinspect.trace.file.reader import TraceReader, read_trace


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_begun(trace):
    return trace.exists() and trace.stat().st_size


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_only_the_trace_is_left(trace, processes):
    wait_until(lambda: all(map(has_ended, processes)))
    wait_until(lambda: list(trace.parent.iterdir()) == [trace])  # the folder is also TMPDIR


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


@pytest.mark.parametrize("scenario", ["main_thread_exits", "hangs_ignoring_sigterm"])
def test_stop_ends_a_program_that_is_hard_to_end(stand_in, start_recording, scenario):
    recording = start_recording(stand_in.program("endings"), scenario, options=["--supervised"])
    wait_until(lambda: has_begun(recording.trace) and "spinning" in read_trace(recording.trace).output)
    run = recording.finish()
    ended_by = signal.SIGKILL if scenario == "hangs_ignoring_sigterm" else signal.SIGTERM
    assert (run.stdout, run.exit_code, run.report["exit_code"]) == ("", 0, 128 + ended_by)
    assert [call["call"] for call in run.report["open_calls"]] == ["cuCtxSynchronize"]


@pytest.mark.parametrize("scenario", ["hangs", "main_thread_exits"])
def test_sigterm_stops_the_program_and_explains_the_hang(stand_in, start_recording, marks_of, scenario):
    recording = start_recording(stand_in.program("endings"), scenario)
    recording.wait_for("spinning")
    recording.terminate()
    run = recording.finish()
    assert (run.exit_code, read_trace(run.trace).ending.stopped) == (-signal.SIGTERM, "stopped")
    assert_hang_is_explained(run, marks_of)


def test_sigterm_as_the_program_starts_stops_it(record):
    run = record("sh", "-c", "kill -TERM $PPID; exec sleep 60")
    assert run.exit_code == -signal.SIGTERM


def test_killed_program_leaves_its_calls(stand_in, start_recording):
    recording = start_recording(stand_in.program("endings"), "prints_its_pid")
    pid = int(recording.stdout.readline())
    processes = psutil.Process(recording.pid).children(recursive=True)
    os.kill(pid, signal.SIGKILL)
    run = recording.finish()
    assert_only_the_trace_is_left(recording.trace, processes)
    assert (run.exit_code, run.report["complete"]) == (-signal.SIGKILL, False)
    assert (run.report["summary"]["allocations"], run.report["findings"]) == (1, [])
    assert "incomplete" in run.stderr


def collector_of(recording):
    [collector] = [
        child
        for child in psutil.Process(recording.pid).children()
        if any(file.path == str(recording.trace) for file in child.open_files())
    ]
    return collector


@pytest.mark.parametrize("victim", ["record", "collector"])
def test_the_program_outlives_a_kill_and_the_findings_stay(stand_in, start_recording, marks_of, victim):
    script = '"$0" live "$1"; "$0" early_read; exit 7'
    cue = stand_in.folder / f"{victim} was killed"
    recording = start_recording("sh", "-c", script, stand_in.program("races"), cue)
    recording.wait_for("waiting")
    wait_until(lambda: has_begun(recording.trace) and read_trace(recording.trace).findings)
    processes, collector = psutil.Process(recording.pid).children(recursive=True), collector_of(recording)
    (recording if victim == "record" else collector).kill()
    wait_until(lambda: has_ended(collector))
    assert "runs on unrecorded" in recording.stderr.readline()
    cue.touch()
    run = recording.finish()
    assert (run.stdout.splitlines()[-1], run.stderr) == ("0 then 42", "")
    assert run.exit_code == (-signal.SIGKILL if victim == "record" else 7)
    assert (run.report["complete"], marks_of(*run.problems)) == (False, ["early_read"])
    assert_only_the_trace_is_left(run.trace, processes)


@pytest.mark.parametrize(
    "broken", ["collector._Collector._sample", "collector._Collector.__init__", "trace_file.TraceFile.finish"]
)
def test_the_program_outlives_an_exception_which_does_not_pass_for_a_clean_run(on_stand_in, tmp_path, broken):
    script = f"""import sys, gpuinspect.capture.collector, gpuinspect.cli
gpuinspect.capture.{broken} = lambda *_: 1 / 0
sys.exit(gpuinspect.cli.main())"""
    words = ["record", "-o", tmp_path / "run.gputrace", "--error-exitcode", "9", "--", "sh", "-c", "sleep 1; echo ran"]
    run = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (9, "ran\n")
    [warning] = run.stderr.splitlines()
    assert "the recording failed (ZeroDivisionError" in warning


def test_killed_window_ends_the_program_and_its_trace_is_whole(on_stand_in, tmp_path):
    pytest.importorskip("PySide6")
    command = [sys.executable, "-m", "gpuinspect", "run", "--", on_stand_in.program("races"), "live"]
    folders = dict.fromkeys(["TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"], str(tmp_path))
    with subprocess.Popen(command, env={**os.environ, **folders, "QT_QPA_PLATFORM": "offscreen"}) as window:
        try:
            wait_until(lambda: any(path.stat().st_size for path in tmp_path.rglob("*.gputrace")))
            with TraceReader(next(tmp_path.rglob("*.gputrace"))) as reader:
                wait_until(lambda: reader.poll() and reader.recording().findings)
                processes = psutil.Process(window.pid).children(recursive=True)
                window.kill()
                wait_until(lambda: all(map(has_ended, processes)))
                reader.poll()
                assert reader.ending.stopped == "stopped"
        finally:
            window.kill()


def test_ctrl_c_at_a_terminal_ends_the_program_and_explains_the_hang(on_stand_in, tmp_path):
    trace, (terminal, its_end) = tmp_path / "run.gputrace", pty.openpty()
    command = [sys.executable, "-m", "gpuinspect", "record", "-o", trace, "--", on_stand_in.program("endings"), "hangs"]

    def take_terminal():
        os.login_tty(its_end)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it

    with (
        subprocess.Popen(
            command, env={**os.environ, "TMPDIR": str(tmp_path)}, preexec_fn=take_terminal, close_fds=False
        ) as collector,
        open(terminal, "r+b", buffering=0) as screen,
    ):
        os.close(its_end)
        assert b"spinning" in screen.readline()
        processes = psutil.Process(collector.pid).children(recursive=True)
        screen.write(b"\x03")
        assert collector.wait(30) == -signal.SIGINT
    recording = read_trace(trace)
    assert (recording.ending.stopped, len(recording.open_calls), recording.findings) == ("interrupted", 1, [])
    assert_only_the_trace_is_left(trace, processes)


def test_full_disk_ends_the_trace_but_not_the_program(stand_in, start_recording):
    recording = start_recording(stand_in.program("load"), "on_cue", "2000")
    recording.wait_for("ready")
    wait_until(lambda: recording.trace.stat().st_size and read_trace(recording.trace).observed_cuda)
    collector = collector_of(recording)
    collector.rlimit(psutil.RLIMIT_FSIZE, (recording.trace.stat().st_size + 5000,) * 2)
    processes = psutil.Process(recording.pid).children(recursive=True)
    run = recording.finish("\n\n")
    assert (run.stdout, run.exit_code, run.report["complete"]) == ("done\n", 0, False)
    assert run.stderr.count("the program runs on") == 1
    assert (run.report["summary"]["contexts"], run.problems) == (1, [])
    assert_only_the_trace_is_left(run.trace, processes)


def test_frozen_collector_does_not_stall_the_program(stand_in, start_recording, tmp_path):
    script = '"$0" on_cue 2000 && touch ended'
    recording = start_recording("sh", "-c", script, stand_in.program("load"), GPUINSPECT_SPOOL_SLOTS="1024")
    recording.wait_for("ready")
    (collector := collector_of(recording)).suspend()
    print("\n", file=recording.stdin, flush=True)
    wait_until((tmp_path / "ended").exists)
    collector.resume()
    run = recording.finish()
    assert (run.stdout, run.exit_code, run.problems) == ("done\n", 0, [])
    assert any("records were lost" in gap for gap in run.report["gaps"])


def test_spools_and_the_trace_are_private(stand_in, start_recording, tmp_path):
    (tmp_path / "0.gputrace").touch(0o644)
    script = 'umask 0; stat -c %a "$GPUINSPECT_SPOOL"; exec "$0" prints_its_pid'
    recording = start_recording("sh", "-c", script, stand_in.program("endings"))
    assert recording.stdout.readline() == "700\n"
    files = Path(f"/proc/{int(recording.stdout.readline())}/fd").iterdir()
    assert [file.stat().st_mode & 0o777 for file in files if ".spool" in os.readlink(file)] == [0o600]
    wait_until(lambda: recording.trace.stat().st_size)
    assert recording.trace.stat().st_mode & 0o777 == 0o600
    assert recording.finish("\n").trace.stat().st_mode & 0o777 == 0o600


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
