"""The recorder sees registered memory being freed, and destroyed streams being used."""

import pytest

FAULTS = {
    **dict.fromkeys(
        ("freed", "deleted_with_registered_middle", "moved_by_realloc", "unmapped"), "freed-while-registered"
    ),
    **dict.fromkeys(("stream_used", "stream_destroyed_twice", "crash_before_tools_are_told"), "destroyed-handle"),
}
NEAR_MISSES = ["unregistered_first", "neighbours_freed", "context_destroyed_first", "own_crash_beside_destroyed_stream"]
NEAR_MISSES += ["alternate_stack_freed_before_exit"]


@pytest.fixture(scope="module")
def outcomes(stand_in, record_scenarios):
    return record_scenarios(stand_in.program("lifetimes"), [*FAULTS, *NEAR_MISSES])


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_one_finding_on_its_line(outcomes, marks_of, name):
    assert [(finding["rule"], marks_of(finding)[0]) for finding in outcomes[name].problems] == [(FAULTS[name], name)]


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_quiet(outcomes, name):
    assert (outcomes[name].problems, outcomes[name].output) == ([], "")
    assert bool(outcomes[name].exit_code) == ("crash" in name)


def test_an_allocator_may_unmap_with_its_lock_held(stand_in, record_scenarios):
    names = ["freed_while_registered", "freed_after_its_context", "new_thread_frees_other_memory"]
    outcomes = record_scenarios(stand_in.program("own_allocator"), names)
    assert [(outcomes[name].exit_code, len(outcomes[name].problems)) for name in names] == [(0, 1), (0, 0), (0, 0)]
