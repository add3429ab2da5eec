"""A CUPTI or a recorder that is older than the program's CUDA may cost findings, but never invents one."""

import re
from pathlib import Path

import pytest

RUNTIME_SOURCE = Path(__file__).with_name("stand_in") / "runtime.cpp"


@pytest.fixture
def record_wait(stand_in, record):
    """Records a correct program. With `preloaded` or `limit`, CUPTI 12 is loaded already or is the newest allowed."""

    def run(runtime, is_static=False, preloaded=False, limit=13, **variables):
        library = f"libcudart.so.{runtime}"
        flags = f"-DMAJOR={runtime} {RUNTIME_SOURCE}" if is_static else stand_in.optional_library(library)
        settings = [f"GPUINSPECT_CUDA_MAJOR={limit}", *(f"{name}={value}" for name, value in variables.items())]
        settings += [f"LD_PRELOAD=$LD_PRELOAD:{stand_in.optional_library('libcupti.so.12')}"] * preloaded
        script = f"{' '.join(settings)} exec {stand_in.program('newer_waits', f'-g {flags}')} through_the_runtime"
        done = record("sh", "-c", script, **stand_in.environment_with("libcupti.so.12", library))
        assert (done.stdout, done.exit_code, done.report["findings"]) == ("7\n", 0, [])
        return done

    return run


@pytest.mark.parametrize("is_static", [False, True], ids=["shared", "static"])
def test_a_preloaded_cupti_that_is_older_than_the_runtime_is_passed_over(record_wait, is_static):
    assert record_wait(13, is_static, preloaded=True).report["gaps"] == []


def test_a_framework_keeps_the_cupti_that_came_with_its_runtime(record_wait):
    run = record_wait(12, preloaded=True, LD_DEBUG="files")
    assert run.report["gaps"] == []
    assert re.findall(r"calling init: .*libcupti\.so\.(\d+)", run.stderr) == ["12"]


@pytest.mark.parametrize(("architecture", "major"), [("70", "12"), ("90", "13")])
def test_a_gpu_before_turing_gets_cupti_12(stand_in, record, architecture, major):
    libraries = stand_in.environment_with("libcupti.so.12", "libnvidia-ml.so.1")
    command = "env", "LD_DEBUG=files", stand_in.program("races"), "early_read"
    run = record(*command, STAND_IN_ARCHITECTURES=architecture, **libraries)
    assert re.findall(r"calling init: .*libcupti\.so\.(\d+)", run.stderr) == [major]


def test_an_old_cupti_serves_an_old_runtime_that_is_linked_statically(record_wait):
    assert record_wait(12, is_static=True, limit=12).report["gaps"] == []


def test_a_wait_that_cupti_does_not_report_is_a_gap(record_wait):
    run = record_wait(13, is_static=True, limit=12)
    [gap] = run.report["gaps"]
    assert "not checked" in gap and "cuCtxSynchronize_v2" in gap
    assert not run.report["complete"]


def test_only_an_old_cupti_to_be_had_is_a_gap(record_wait, stand_in, tmp_path):
    (tmp_path / "libcupti.so.13").touch()  # hides the good ones
    search_path = stand_in.environment_with("libcupti.so.12", "libcudart.so.13")["LD_LIBRARY_PATH"]
    run = record_wait(13, GPUINSPECT_CUPTI_PATH="", LD_LIBRARY_PATH=f"{tmp_path}:{search_path}")
    [gap] = run.report["gaps"]
    assert "CUPTI 12 does not report all calls of CUDA 13" in gap


def test_a_wait_that_the_recorder_does_not_know_is_a_gap(stand_in, record):
    program = stand_in.program("newer_waits", f"-g {stand_in.optional_library('libcudart.so.13')}")
    run = record(program, "through_an_unknown_call", **stand_in.environment_with("libcudart.so.13"))
    assert (run.stdout, run.report["findings"], run.report["complete"]) == ("7\n", [], False)
    [gap] = run.report["gaps"]
    assert "cuCtxSynchronize" in gap and "not checked" in gap
