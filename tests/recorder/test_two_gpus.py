"""One process on two stand-in GPUs, and on a GPU that can reach all of the host's memory."""

import pytest

CORRECT = [
    "copy_after_event",
    "peer_kernel_after_event",
    "host_waits_for_other_gpus_event",
    "blocking_copy_between_default_streams",
]
FAULTY = {
    "copy_without_wait": "stream-race",
    "copy_after_wait_for_wrong_gpu": "stream-race",
    "read_after_wait_for_wrong_gpu": "unsynchronized-host-read",
    "kernel_without_peer_access": "kernel-fault",
    "event_of_other_gpu": "wrong-context",
    "kernel_on_malloc_memory": "kernel-fault",
}


@pytest.fixture(scope="module")
def outcomes(stand_in, record_scenarios):
    return record_scenarios(stand_in.program("two_gpus"), [*CORRECT, *FAULTY], STAND_IN_GPUS="2")


@pytest.mark.parametrize("name", CORRECT)
def test_work_that_is_ordered_across_gpus_is_quiet(outcomes, name):
    assert (outcomes[name].output, outcomes[name].exit_code, outcomes[name].findings) == ("42\n", 0, [])


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_on_its_line(outcomes, marks_of, name):
    [finding] = outcomes[name].problems
    assert (finding["rule"], marks_of(finding)) == (FAULTY[name], [name])


def test_a_kernel_may_use_malloc_memory_where_the_gpu_can_reach_it(stand_in, record):
    run = record(stand_in.program("two_gpus"), "kernel_on_malloc_memory", STAND_IN_PAGEABLE_ACCESS="1")
    assert (run.stdout, run.report["findings"], run.report["gaps"]) == ("42\n", [], [])
