"""The table of tests, in words that the reports share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gpuinspect.trace.query.suite_memory import CaseMemory
from gpuinspect.wording import counted, format_bytes

TEST_HEADS = ["Test", "Outcome", "Before", "Peak", "Left"]


def row_of_test(memory: CaseMemory) -> list[str]:
    sizes = ("unknown" if size is None else format_bytes(size) for size in (memory.before, memory.peak, memory.left))
    return [memory.case.name, memory.case.state, *sizes]


def describe_tests(tests: Sequence[CaseMemory]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(own.case.state for own in tests).most_common())
    return f"Device memory in {counted(len(tests), 'test')} ({states})"
