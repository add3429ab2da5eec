"""A real pytest, with and without xdist, under the real recorder and against the stand-in driver."""

import html
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuinspect
from gpuinspect.opening import open_trace
from gpuinspect.trace.query.step_table import step_table

HERE, MIB = Path(__file__).parent, 1 << 20
SOURCE = (HERE / "suite.py").read_text()
LINES = {line.rpartition("# @")[2]: number for number, line in enumerate(SOURCE.splitlines(), 1) if "# @" in line}
FILE = "checks/test_suite.py"
ODD = 'test_reads[early <b>&"{0}](x) gr\\xf6\\xdfe' + "e" * 120 + "]"
LEAKS = {"TestLeaks::test_tensor[2]": 2 * MIB, "TestLeaks::test_tensor[3]": 3 * MIB, "TestLeaks::test_buffer": 5 * MIB}
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def short(name):
    return name.removeprefix(f"{FILE}::")


@pytest.fixture(scope="module")
def record_suite(stand_in, tmp_path_factory):
    def run(*command):
        folder = tmp_path_factory.mktemp("a suite")
        for name in ("libc10_cuda.so", "libtorch_cpu.so"):
            shutil.copy(stand_in.optional_library("libc10_cuda.so"), folder / name)
        shutil.copytree(HERE.parent / "python_hooks/stand_in", folder / "site-packages")
        (folder / "checks").mkdir()
        (folder / FILE).write_text(SOURCE)
        variables = {"TORCH_LIBRARIES": str(folder), "PYTHONPATH": f"{folder}/site-packages", **ALONE}
        words = [sys.executable, "-m", "gpuinspect", "record", "-o", "run.gputrace", "--", *command, "checks"]
        done = subprocess.run(words, cwd=folder, env=os.environ | stand_in.environment | variables, capture_output=True)
        assert b"1 failed, 18 passed, 1 skipped in" in done.stdout, (done.stdout + done.stderr).decode()
        return folder / "run.gputrace"

    return run


@pytest.fixture(scope="module")
def trace(record_suite):
    return record_suite(Path(sys.executable).with_name("pytest"), *PYTEST[3:])


@pytest.fixture(scope="module")
def report(trace):
    return gpuinspect.open_trace(trace).report


def problems(report):
    loud = [finding for finding in report["findings"] if finding["severity"] != "note"]
    return sorted((short(test), finding["rule"]) for finding in loud for test in finding["tests"] or ["no test"])


RACES = [(name, "unsynchronized-host-read") for name in ("test_reads[early]", ODD)]
PROBLEMS = sorted([*RACES, *((name, "leak") for name in LEAKS)])


def test_the_racy_and_the_leaking_tests_are_named_and_no_other(report):
    assert problems(report) == PROBLEMS
    assert report["gaps"] == []


def test_small_leaks_and_a_fixtures_memory_are_notes(report):
    notes = [own for own in report["findings"] if own["severity"] == "note" and own["rule"] == "leak"]
    assert "TestLeaks::test_little" in [short(own["test"] or "") for own in notes]
    assert not {own["test"] for own in notes} & {f"{FILE}::test_with_fixtures", f"{FILE}::TestLeaks::test_buffer"}


def test_each_test_has_its_memory(report):
    tests = {short(test["name"]): test for test in report["tests"]}
    figures = {name: (test["peak_bytes"] - test["before_bytes"], test["left_bytes"]) for name, test in tests.items()}
    assert len(tests) == 20
    assert figures["test_with_fixtures"] == (10 * MIB, 0)
    assert figures["test_fills_the_fixture"] == (MIB, MIB)
    assert figures["test_alike[3]"] == (MIB, 0)
    assert figures["test_starts_a_process"] == (7 * MIB, 0)
    assert {name: figures[name][1] for name in LEAKS} == LEAKS
    assert [tests[name]["outcome"] for name in (ODD, "test_skipped", "test_fails")] == ["passed", "skipped", "failed"]


def test_each_test_is_a_range_and_none_is_a_step(trace, report):
    names = gpuinspect.open_trace(trace).table("ranges")["name"].to_pylist()
    assert len(names) == 20 and f"{FILE}::test_alike[5]" in names
    assert report["memory"]["steps"] is None and not step_table(open_trace(trace))


def test_under_xdist(record_suite):
    report = gpuinspect.open_trace(record_suite(*PYTEST, "-p", "xdist", "-n", "2")).report
    assert problems(report) == PROBLEMS
    assert len(report["tests"]) == 20 and len({test["pid"] for test in report["tests"]}) == 2


def test_text_and_html_name_the_tests(trace, command):
    text, page = (command("report", trace, "--format", style)[1] for style in ("text", "html"))
    assert f"  test: {FILE}::TestLeaks::test_buffer\n" in text
    assert "Device memory in 20 tests (18 passed, 1 skipped, 1 failed)" in text
    assert f"{FILE}::{ODD}" in html.unescape(page) and "early <b>" not in page


def test_junit_fails_those_tests_on_their_lines(trace, command, valid_junit):
    cases = valid_junit(command("report", trace, "--format", "junit")[1])
    failed = {name: own.get("message") for name, case in cases.items() if (own := case.find("failure")) is not None}
    assert set(failed) == {"test_fails", *(name.rpartition("::")[2] for name, _ in PROBLEMS)}
    assert failed[ODD].startswith(f"{FILE}:{LINES['read']}: ")
    assert failed["test_tensor[3]"].startswith(f"{FILE}:{LINES['tensor']}: warning[leak]")
    assert cases["test_buffer"].get("classname") == "checks.test_suite.TestLeaks"
    assert cases["test_skipped"].find("skipped") is not None


@pytest.mark.parametrize("mask", ["--mask", "--no-mask"])
def test_sarif_has_relative_paths_and_the_tests(trace, command, valid_sarif, mask):
    results = valid_sarif(command("report", trace, "--format", "sarif", mask)[1])["results"]
    [race] = [result for result in results if result["ruleId"] == "unsynchronized-host-read"]
    place = race["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == (FILE, LINES["read"])
    assert list(map(short, race["properties"]["tests"])) == ["test_reads[early]", ODD]
    assert "{{0}}\\](x)" in race["message"]["text"]


def test_leaks_can_be_suppressed_and_compared(trace, command, tmp_path):
    (tmp_path / "known.toml").write_text('[[suppress]]\nrule = "leak"\nfunction = "*test_tensor"')
    report = json.loads(command("report", trace, "--format", "json", "--suppress", tmp_path / "known.toml")[1])
    assert [short(own["test"]) for own in report["suppressed"]] == [*LEAKS][:2]
    assert "a test leaves memory allocated" in command("diff", trace, trace, "--format", "html")[1]


def test_a_test_that_crashes_is_named_and_does_not_pass(record, tmp_path, command, valid_junit):
    (tmp_path / "test_crash.py").write_text(
        "import ctypes\n"
        "def test_before(): pass\n"
        "def test_crash():\n"
        "    cuda = ctypes.CDLL('libcuda.so.1')\n"
        "    cuda.cuInit(0), cuda.cuCtxCreate_v4(ctypes.byref(ctypes.c_void_p()), None, 0, 0)\n"
        "    ctypes.string_at(0)\n"
    )
    run = record(*PYTEST, **ALONE)
    assert [test["outcome"] for test in run.report["tests"]] == ["passed", "unfinished"]
    assert run.report["verdict"]["failures"][0]["test"] == "test_crash.py::test_crash"
    cases = valid_junit(command("report", run.trace, "--format", "junit")[1])
    assert [case[0].tag for case in cases.values()] == ["system-out", "failure", "error"]


def test_a_suite_without_cuda_does_not_pass(record, tmp_path, command, valid_junit, valid_sarif):
    (tmp_path / "test_plain.py").write_text("def test_plain(): pass")
    run = record(*PYTEST, options=["--error-exitcode", "9", "--max-memory", "1GiB"], **ALONE)
    assert run.exit_code == 9 and "--max-memory could not be checked" in run.stderr
    assert run.report["tests"][0]["peak_bytes"] is None
    cases = valid_junit(command("report", run.trace, "--format", "junit")[1])
    assert [case[0].tag for case in cases.values()] == ["skipped", "error"]
    sarif = valid_sarif(command("report", run.trace, "--format", "sarif")[1])
    assert [result["level"] for result in sarif["results"]] == ["error"]
    assert not sarif["invocations"][0]["executionSuccessful"]
