"""A correct program behaves under the guard exactly as it does alone, and gets no warning."""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

SCENARIOS = {
    program: re.findall(r"^SCENARIO\w*\((\w+)\)", (Path(__file__).parent / f"programs/{program}.cpp").read_text(), re.M)
    for program in ("neighbours", "signals")
}


@pytest.fixture(scope="module")
def outcomes(stand_in, record_scenarios):
    return functools.cache(lambda program: record_scenarios(stand_in.program(program), SCENARIOS[program]))


@pytest.mark.parametrize(("program", "name"), [(program, name) for program in SCENARIOS for name in SCENARIOS[program]])
def test_correct_program_is_unchanged_and_quiet(stand_in, outcomes, program, name):
    command = [stand_in.program(program), name]
    alone = subprocess.check_output(command, env={**os.environ, **stand_in.environment}, text=True)
    outcome = outcomes(program)[name]
    assert (outcome.output, outcome.exit_code) == (alone, 0)
    assert outcome.problems == []
