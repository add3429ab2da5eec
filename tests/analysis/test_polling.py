"""One read of a word that a kernel has: the first turn of a polling loop, or a race?"""

import pytest
from synthetic import Program

from gpuinspect.trace.events import Flag, Origin

LOAD, SPIN = bytes.fromhex("8b07"), bytes.fromhex("8b0785c074fa")
SUM, PRODUCT = bytes.fromhex("8b000145fc"), bytes.fromhex("8b000faf45fc")
OLD, NEW = bytes(4), b"\1\0\0\0"


@pytest.mark.parametrize(
    ("code", "seen", "declared", "source", "is_polling"),
    [
        (SPIN, OLD, "int*", "", True),
        (LOAD, NEW, "int*", "  while (!*flag) usleep(10);", True),
        (LOAD, NEW, "int volatile*", "if (*flag) break;", True),
        (LOAD, OLD, "cuda::__4::atomic<int, 0>*", "while (*busy) yield();", True),
        (LOAD, OLD, "int*", "} while (*changed);", False),
        (LOAD, OLD, "int volatile*", "seen = *flag;", False),
        (LOAD, NEW, "int*", "seen = *flag;  // while it runs; do we need a sync?", False),
        (LOAD, NEW, "int*", "/* for (;;) */ while_waiting(*flag);", False),
        (SUM, NEW, "int*", "while (n--) sum += *value;", False),
        (LOAD, NEW, "atomic_counts*", "seen = *flag;", False),
    ],
)
def test_polling_is_told_by_code_types_and_values(code, seen, declared, source, is_polling):
    program = Program()
    flag = program.allocate(4, Origin.PINNED)
    program.launch("answer", flag, declared=declared)
    program.touch(flag, code=code, seen=seen, line=10)
    program.rows["sources"].append({"file": "main.cu", "line": 10, "text": source})
    [finding] = program.analyzed().findings
    assert ("polls" in finding.message, finding.severity == "note") == (is_polling, is_polling)


@pytest.mark.parametrize(("code", "severity"), [(LOAD, "note"), (PRODUCT, "error")])
def test_many_reads_of_one_word_are_no_polling_if_it_is_computed_with(code, severity):
    program = Program()
    scale = program.allocate(4, Origin.PINNED)
    program.launch("answer", scale)
    for _ in range(16):
        program.touch(scale, code=code, seen=NEW, line=10)
    assert [finding.severity for finding in program.analyzed().findings] == [severity]


def test_a_race_on_a_managed_variable_calls_it_that():
    program = Program()
    variable = program.allocate(4, Origin.SYMBOL, flags=Flag.MAPPED)
    program.launch("answer", variable)
    program.touch(variable, seen=NEW)
    [finding] = program.analyzed().findings
    assert (finding.severity, finding.rule) == ("error", "unsynchronized-host-read")
    assert "reads byte 0 of a managed variable" in finding.places[0].label
