"""Whatever keeps a program from being checked gets one clear message, and never passes for a clean result."""

import shutil
import subprocess
import sys

import pytest


def assert_refused(run, cause):
    assert (run.exit_code, run.stdout) == (2, "")
    [line] = run.stderr.splitlines()
    assert cause in line
    assert not run.trace.exists()


def assert_unchecked(run, cause):
    assert run.stderr.count(cause) == 1
    assert "Nothing was checked" in run.stderr
    assert "No findings" not in run.stderr
    assert any(cause in gap for gap in run.report["gaps"])


def test_no_driver(record, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # hides a real one too
    assert_refused(record("echo", "ran", LD_LIBRARY_PATH=str(tmp_path)), "no NVIDIA driver")


def test_driver_too_old(record):
    assert_refused(record("echo", "ran", STAND_IN_DRIVER_VERSION="11080"), "too old")


def test_another_tool_is_injected(record):
    assert_refused(record("echo", "ran", CUDA_INJECTION64_PATH="other.so"), "another tool")


@pytest.mark.usefixtures("on_stand_in")
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="--deep may work here")
@pytest.mark.parametrize("words", [["record"], ["run"], ["run", "--cwd", "/"]])
def test_a_deep_run_that_cannot_work_is_refused_before_its_output_or_a_window(tmp_path, words):
    command = [sys.executable, "-m", "gpuinspect", *words, "--deep", "-o", "missing/trace", "--", "echo", "ran"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert "--deep does not work here" in result.stderr


def test_command_not_found(record):
    assert_refused(record("no-such-program"), "no-such-program: no such program")


def test_command_that_cannot_be_executed(record, tmp_path):
    (tmp_path / "garbage").write_bytes(b"\0\1\2")
    (tmp_path / "garbage").chmod(0o755)
    assert_refused(record("./garbage"), "cannot run ./garbage")


@pytest.mark.usefixtures("on_stand_in")
@pytest.mark.parametrize("output", ["missing/trace.gputrace", "."])
def test_unwritable_output_is_refused_before_the_run(tmp_path, output):
    command = [sys.executable, "-m", "gpuinspect", "record", "-o", output, "--", "echo", "ran"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert f"cannot write {output}" in result.stderr


def test_cupti_is_missing_in_the_program(stand_in, record, tmp_path):
    (tmp_path / "libcupti.so.12").touch()  # hides a real one; the stand-in's is too new for this driver
    hidden = [
        "GPUINSPECT_CUPTI_PATH=",
        f"LD_LIBRARY_PATH={tmp_path}:{stand_in.folder}",
        "STAND_IN_DRIVER_VERSION=12080",
    ]
    run = record("env", *hidden, stand_in.program("races"), "early_read")
    assert (run.stdout, run.exit_code) == ("0 then 42\n", 0)
    assert_unchecked(run, "CUPTI was not found")


def test_cupti_is_taken(stand_in, record):
    run = record(stand_in.program("races"), "early_read", STAND_IN_CUPTI_TAKEN="1")
    assert (run.stdout, run.exit_code) == ("0 then 42\n", 0)
    assert_unchecked(run, "another tool already uses CUPTI")


def test_program_never_uses_cuda(record):
    run = record("echo", "ran")
    assert (run.stdout, run.exit_code) == ("ran\n", 0)
    assert_unchecked(run, "CUDA")
