"""Near misses of the rules about handles, captures, IPC and partial copies. Their faults are also real recordings."""

import pytest
from synthetic import PAGEABLE, Program, verdicts

from gpuinspect.trace.events import Flag, HandleKind, Op, Origin

CAPTURED = Flag.VOID | Flag.CAPTURED | Flag.ASYNC
KEY = 0xABCDEF


def rules_of(program):
    program.exit(0)
    return [rule for _, rule, _ in verdicts(program.analyzed())]


@pytest.mark.parametrize(
    ("sizes", "declared", "expected"),
    [
        ([256], "float*", ["partial-copy"]),
        ([256, 1024], "float*", []),  # a look at the start, and then all of it
        ([512], "float*", []),  # half of it
        ([256], "char*", []),
        ([4], "float*", []),
    ],
)
def test_a_copy_of_a_part_counts_only_if_it_is_the_number_of_elements(sizes, declared, expected):
    program = Program()
    values = program.allocate(1024)
    program.launch("fill", values, declared=declared)
    for size in sizes:
        program.copy(PAGEABLE, values, size)
    program.free(values)
    assert rules_of(program) == expected


@pytest.mark.parametrize(
    ("shares_buffer", "thread", "is_after", "expected"),
    [(True, 1, False, ["launch-escapes-capture"]), (False, 1, False, []), (True, 2, False, []), (True, 1, True, [])],
)
def test_work_escapes_only_during_the_capture_on_its_thread_and_buffers(shares_buffer, thread, is_after, expected):
    program = Program()
    first, second = program.allocate(), program.allocate()
    stream = program.create_stream(0x100, non_blocking=True)
    program.call(Op.CAPTURE_BEGIN, "cudaStreamBeginCapture", stream=stream)
    program.launch("scale", first, stream=stream, flags=CAPTURED)
    steps = [
        lambda: program.launch("shift", first if shares_buffer else second, thread=thread),
        lambda: program.call(Op.CAPTURE_END, "cudaStreamEndCapture", stream=stream),
    ]
    for step in reversed(steps) if is_after else steps:
        step()
    program.synchronize()
    program.free(first)
    program.free(second)
    assert rules_of(program) == expected


@pytest.mark.parametrize(
    ("count", "destroys", "reuses", "expected"),
    [(40, False, False, ["leak"]), (40, True, False, []), (40, False, True, []), (4, False, False, [])],
)
def test_events_pile_up_only_if_many_are_dropped(count, destroys, reuses, expected):
    program = Program()
    handles = range(0x1000, 0x1000 + count)
    for handle in handles:
        program.call(Op.EVENT_RESET, "cudaEventCreate", line=5, handle=handle)
        program.launch("step", line=4)
        program.call(Op.EVENT_RECORD, "cudaEventRecord", line=6, handle=handle, stream=1)
        if destroys:
            program.call(Op.HANDLE_DESTROY, "cudaEventDestroy", line=7, handle=handle, value=HandleKind.EVENT)
    for handle in handles if reuses else ():
        program.call(Op.EVENT_RECORD, "cudaEventRecord", line=8, handle=handle, stream=1)
    assert rules_of(program) == expected


@pytest.mark.parametrize(("frees_first", "expected"), [(True, ["ipc-exporter-gone"]), (False, [])])
def test_imported_memory_may_be_used_until_its_exporter_frees_it(frees_first, expected):
    program = Program()
    owned = program.allocate()
    program.call(Op.EXPORT, "cudaIpcGetMemHandle", address=owned, handle=KEY)
    program.process = 2
    program.create_context(1)
    imported = program.allocate(origin=Origin.IMPORTED, handle=KEY)
    steps = [(2, lambda: program.copy(PAGEABLE, imported)), (1, lambda: program.free(owned))]
    for program.process, step in reversed(steps) if frees_first else steps:
        step()
    program.process = 2
    program.free(imported, value=Origin.IMPORTED)
    program.exit(0)
    program.process = 1
    assert rules_of(program) == expected


@pytest.mark.parametrize(("by_library", "expected"), [(False, ["call-after-shutdown"]), (True, [])])
def test_a_late_call_counts_only_if_the_user_made_it(by_library, expected):
    program = Program()
    fields = {"stack": program.stack("/usr/local/cuda/lib64/libcublas.so.13")} if by_library else {}
    program.call(Op.OTHER_CALL, "cudaFree", result=4, **fields)
    assert rules_of(program) == expected
