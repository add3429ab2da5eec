"""However the program was built, the race is found and placed as well as its symbols allow."""

import shutil
import subprocess
from pathlib import Path

import pytest
from setuptools.errors import CompileError


def test_optimized_and_fortified(stand_in, record_scenarios, marks_of):
    names = ["early_read", "system_call_read", "stdio_write"]
    outcomes = record_scenarios(stand_in.program("races", "-g -O2 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"), names)
    assert [marks_of(*outcomes[name].problems) for name in names] == [[name] for name in names]


@pytest.mark.parametrize(("stripping", "function"), [("--strip-debug", "early_read()"), ("--strip-all", None)])
def test_without_lines(stand_in, record, tmp_path, stripping, function):
    program = shutil.copy(stand_in.program("races"), tmp_path / "with space")
    subprocess.run(["strip", stripping, program], check=True)
    run = record(program, "early_read")
    [location] = [finding["location"] for finding in run.problems]
    assert (location["line"], location["function"], Path(location["module"])) == (None, function, program)
    assert location["offset"]
    assert run.stderr.count("Build with -g") == 1


def test_address_sanitizer_and_the_guard_both_work(stand_in, record_scenarios, marks_of):
    try:
        # With a fixed address, since older sanitizers clash with the randomization of newer kernels.
        program = stand_in.program("races", "-g -fsanitize=address -no-pie")
    except CompileError:
        pytest.skip("this compiler has no AddressSanitizer")
    outcomes = record_scenarios(program, ["early_read", "system_call_read", "wild_read"])
    for name, output in ("early_read", "0 then 42\n"), ("system_call_read", "64\n"):
        assert (outcomes[name].output, outcomes[name].exit_code) == (output, 0)
        assert marks_of(*outcomes[name].problems) == [name]
    assert "AddressSanitizer: SEGV" in outcomes["wild_read"].output
