"""One read of a word that a kernel has: the first turn of a polling loop, or a race?"""

import pytest
from synthetic import Program

from gpuinspect.trace.events import Origin

LOAD, SPIN = bytes.fromhex("8b07"), bytes.fromhex("8b0785c074fa")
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
