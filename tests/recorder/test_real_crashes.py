"""A real crash still ends the program with its own signal."""

from signal import SIGABRT, SIGSEGV, SIGTRAP

import pytest

CRASHES = {
    "null_pointer": SIGSEGV,
    "stack_overflow": SIGSEGV,
    "read_only_memory": SIGSEGV,
    "own_protection_of_pinned_memory": SIGSEGV,
    "jump_into_guarded_page": SIGSEGV,
    "fault_while_blocked": SIGSEGV,
    "handler_raises_again": SIGSEGV,
    "breakpoint": SIGTRAP,
    "aborts": SIGABRT,
    "device_address": SIGSEGV,
    "inside_a_call": SIGSEGV,
}
EXPLAINED = {"device_address": "host-access-to-device-memory", "inside_a_call": "null-out-parameter"}


@pytest.fixture(scope="module")
def outcomes(stand_in, record_scenarios):
    return record_scenarios(stand_in.program("endings"), CRASHES)


@pytest.mark.parametrize("name", CRASHES)
def test_crash_keeps_its_signal_and_is_blamed_on_cuda_only_if_due(outcomes, marks_of, name):
    outcome = outcomes[name]
    assert outcome.exit_code == 128 + CRASHES[name]
    found = [(finding["rule"], *marks_of(finding)) for finding in outcome.problems]
    assert found == ([(EXPLAINED[name], name)] if name in EXPLAINED else [])


def test_the_programs_crash_handler_runs_once(outcomes):
    assert outcomes["handler_raises_again"].output == "last words\n"


def test_crash_inside_a_call_names_the_call(outcomes):
    [finding] = outcomes["inside_a_call"].problems
    assert "cuMemAlloc" in finding["message"] + finding["label"]
