"""Near misses of the rules about handles, captures, IPC and partial copies. Their faults are also real recordings."""

from types import SimpleNamespace

import numpy as np
import pytest
from synthetic import PAGEABLE, Program, verdicts

from gpuinspect.analysis.kernel_code.conflicts import find_conflict
from gpuinspect.analysis.kernel_code.facts import Touched, Use
from gpuinspect.analysis.kernel_code.knowledge import KernelUse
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


@pytest.mark.parametrize(
    ("offset", "writes", "severity"), [(0, True, "warning"), (512, True, "note"), (0, False, "note")]
)
def test_work_on_a_chosen_stream_is_suspect_only_if_it_writes_where_the_graph_works(offset, writes, severity):
    program = Program()
    values = program.allocate()
    host = program.allocate(origin=Origin.PINNED)
    stream, beside = (program.create_stream(handle, non_blocking=True) for handle in (0x100, 0x200))
    program.launch("fill", values, stream=beside)
    program.call(Op.CAPTURE_BEGIN, "cudaStreamBeginCapture", stream=stream)
    program.launch("scale", values, stream=stream, flags=CAPTURED)
    program.copy(*((values + offset, host) if writes else (host, values + offset)), 512, stream=beside)
    program.call(Op.CAPTURE_END, "cudaStreamEndCapture", stream=stream)
    assert [verdict[:2] for verdict in verdicts(program.analyzed())] == [(severity, "launch-escapes-capture")]


@pytest.mark.parametrize(
    ("runs", "share", "conflicts"),
    [
        ([(0, 4096)], 1.0, True),
        ([(0, 512), (3584, 4096)], 1.0, False),  # the first and the last row
        ([(0, 512), (3584, 4096)], 0.25, True),  # two blocks of eight
        ([(0, 128), (3968, 4096)], 0.25, False),
    ],
)
def test_unknown_bytes_meet_only_a_use_of_the_whole_buffer(runs, share, conflicts):
    buffer = SimpleNamespace(address=0, size=4096, end=4096)
    known = KernelUse(Use.WRITE, {Use.WRITE: Touched(*np.array(runs, np.uint64).T)}, sampled_share=share)
    assert bool(find_conflict(KernelUse(Use.WRITE, {}), known, buffer, (True, True))) == conflicts
