"""Accesses outside shared and local memory."""

import pytest
from synthetic import Program, verdicts

from gpuinspect.trace.cuda_errors import ILLEGAL_ADDRESS
from gpuinspect.trace.events import DIMENSIONS, ON_CHIP_BOUNDS, POSITION, Flag, Op, ProbeKind

RESERVED, THREAD = 1024, POSITION.pack(3, 0, 0, 7, 0, 0)


def overrun(offset, static=0, dynamic=0, reach=0, kernel="k", flags=Flag.WRITE, fault=0, **access):
    program = Program()
    program.launch(kernel, value=1)
    line = program.line
    program.rows["events"][-1]["payload"] = DIMENSIONS.pack(4, 1, 1, 64, 1, 1, dynamic)
    bounds = ON_CHIP_BOUNDS.pack(RESERVED, RESERVED + static + dynamic, reach and RESERVED + reach)
    access = {"value": ProbeKind.OUTSIDE_SHARED, "address": RESERVED + offset, "payload": THREAD + bounds, **access}
    program.call(Op.KERNEL_ACCESS, "", handle=1, flags=flags, size=4, **access)
    program.call(Op.FOOTPRINT, "", handle=1, value=fault, flags=(Flag.FAULTED | Flag.UNFINISHED) * bool(fault))
    program.synchronize(result=fault)
    return program.analyzed(), line


def test_the_story_has_the_thread_the_bytes_and_the_size_that_was_asked_for():
    recording, line = overrun(176, static=16, dynamic=160, reach=208)
    assert verdicts(recording) == [("error", "out-of-bounds", line)]
    [finding] = recording.findings
    assert "4 bytes at byte 176 of shared memory, of which the block has 176 bytes" in finding.places[0].label
    assert "block 3, thread 7" in finding.places[0].label
    assert "asks for 160 bytes" in finding.cause
    assert "at least 192 bytes" in finding.fix


@pytest.mark.parametrize(
    ("launch", "advice"),
    [
        ({"offset": 64, "dynamic": 64, "reach": 256}, "in bytes, not in elements"),
        ({"offset": 400, "static": 400, "reach": 404}, "__shared__ array's size"),
        ({"offset": 0, "reach": 256}, "at least 256 bytes"),
        ({"offset": -4, "static": 400}, "lowest index"),
        ({"offset": (1 << 24) - 2 * RESERVED, "static": 400}, "lowest index"),
        ({"offset": 64, "static": 64, "value": ProbeKind.OUTSIDE_LOCAL}, "local array"),
    ],
)
def test_the_fix_suits_the_mistake(launch, advice):
    [finding] = overrun(**launch)[0].findings
    assert advice in finding.fix


def test_an_overrun_explains_the_fault_that_it_causes():
    recording, line = overrun(4096, dynamic=64, fault=ILLEGAL_ADDRESS)
    assert verdicts(recording) == [("error", "out-of-bounds", line)]
    assert "the GPU faults" in recording.findings[0].places[0].label


@pytest.mark.parametrize(
    ("kernel", "flags", "count"),
    [("void cutlass::Kernel<int>", 0, 0), ("void cutlass::Kernel<int>", Flag.WRITE, 1), ("k", 0, 1)],
)
def test_only_a_library_may_read_past_the_end(kernel, flags, count):
    assert len(overrun(64, dynamic=64, kernel=kernel, flags=flags)[0].findings) == count


def test_an_access_without_its_bounds_is_passed_over():
    recording, _ = overrun(64, dynamic=64, payload=THREAD)
    assert (recording.findings, recording.interruptions) == ([], [])
