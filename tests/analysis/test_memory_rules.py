"""Leaks, shortages and stale pointers, in situations that no recording has."""

import struct

import pytest
from synthetic import MILLISECOND, PAGEABLE, Program, lines, verdicts

from gpuinspect.analysis.analyzer import Analyzer
from gpuinspect.trace.events import Flag, Op, Origin
from gpuinspect.trace.header import Manifest
from gpuinspect.trace.query.totals import summarize
from gpuinspect.trace.recording import Recording

MIB, GIB = 1 << 20, 1 << 30


def pile_up(program, count):
    """1 MiB every 125 ms from line 10, each used once."""
    buffers = []
    for _ in range(count):
        program.time += 125 * MILLISECOND
        buffers.append(program.allocate(MIB, line=10))
        program.launch("filter", buffers[-1])
    return buffers


def run_out(program, size, **fields):
    payload = struct.pack("<QQ", GIB, 16 * GIB)
    program.call(Op.ALLOCATE, "cudaMalloc", size=size, source=PAGEABLE, result=2, payload=payload, **fields)


def watch(program):
    analyzer, sent, chunks = Analyzer(), {}, {}

    def live_findings():
        for name, table in program.take_tables(sent).items():
            analyzer.add(name, table)
        for name, table in analyzer.take_changes(program.time).items():
            chunks.setdefault(name, []).append(table)
        return Recording(Manifest(), chunks, None, live=True).findings

    return live_findings


def test_a_growing_pile_is_a_live_warning_with_its_rate_until_it_is_freed():
    live_findings = watch(program := Program())
    buffers = pile_up(program, 8)
    assert live_findings() == []
    buffers += pile_up(program, 16)
    [leak] = live_findings()
    assert (leak.rule, leak.severity) == ("leak", "warning")
    assert "24 buffers (24 MiB, device), growing by 8 MiB a second" in leak.message
    program.time += 2000 * MILLISECOND
    for buffer in buffers:
        program.free(buffer)
    assert live_findings() == []


def test_a_large_pile_is_counted_less_often(monkeypatch):
    monkeypatch.setattr("gpuinspect.analysis.rules.leak._PAUSE_PER_BUFFER", 100 * MILLISECOND)
    live_findings = watch(program := Program())
    for added, shown in [(24, 24), (16, 24), (8, 48)]:
        pile_up(program, added)
        assert f": {shown} buffers" in live_findings()[0].message


def test_buffers_that_stay_in_use_are_only_left_at_exit():
    program = Program()
    for buffer in pile_up(program, 24):
        program.launch("replay", buffer)
    program.exit()
    assert verdicts(program.analyzed()) == [("note", "leak", 10)]


@pytest.mark.parametrize("how", ["crash", "stop", "fault"])
def test_memory_that_an_abrupt_end_leaves_is_no_leak(how):
    program = Program()
    pile_up(program, 5)
    if how == "fault":
        program.synchronize(result=700)
    if how != "crash":
        program.exit()
    findings = program.analyzed(stopped="stopped" if how == "stop" else "").findings
    assert [finding.rule for finding in findings] == (["kernel-fault"] if how == "fault" else [])


def test_out_of_memory_names_the_holders_on_that_gpu_and_silences_what_follows():
    program = Program()
    program.create_context(2, device=1)
    program.allocate(GIB, line=10)
    for _ in range(3):
        program.allocate(4 * GIB, line=11)
    program.launch("work", program.allocate(15 * GIB, line=12, context=2), context=2)
    run_out(program, 2 * GIB, line=20)
    program.copy(0, PAGEABLE, result=1)
    program.launch("fill", 0)
    program.synchronize(result=700)
    recording = program.analyzed()
    [finding] = recording.findings
    assert (finding.severity, finding.rule, lines(recording, finding)) == ("error", "out-of-memory", [20, 11, 10])
    assert "12 GiB from here" in finding.places[1].label
    assert finding.cause.startswith("1 GiB of 16 GiB was free. The process holds 13 GiB")


@pytest.mark.parametrize(("next_line", "severity"), [(20, "note"), (21, "error")])
def test_out_of_memory_is_a_note_if_the_same_call_then_succeeds(next_line, severity):
    program = Program()
    run_out(program, 2 * GIB, line=20)
    program.allocate(GIB, line=next_line)
    assert verdicts(program.analyzed()) == [(severity, "out-of-memory", 20)]


@pytest.mark.parametrize(
    ("size", "fails_again", "exit_code", "severity"),
    [
        (2 * GIB, False, 0, "note"),
        (2 * GIB, True, 0, "error"),
        (2 * GIB, False, 1, "error"),
        (2 * GIB, False, None, "error"),
        (2**64 - 4, False, 0, "error"),
    ],
)
def test_out_of_memory_is_a_note_if_a_fallback_carries_the_run_to_its_end(size, fails_again, exit_code, severity):
    program = Program()
    run_out(program, size, line=20)
    program.free(program.allocate(GIB, Origin.MANAGED, line=21))
    if fails_again:
        program.copy(0, PAGEABLE, result=1)
    program.exit(exit_code)
    assert verdicts(program.analyzed()) == [(severity, "out-of-memory", 20)]


@pytest.mark.parametrize(("caller", "is_leak"), [("libtorch_cpu.so", True), ("libtorch_cuda.so", False)])
def test_a_users_operator_leaks_and_a_users_allocator_does_not(caller, is_leak):
    program = Program()
    pile_up(program, 24)
    for frame in [*program.rows["frames"]]:
        program.rows["frames"].append({**frame, "file": "", "line": None, "module": f"/{caller}", "owner": "library"})
    program.rows["frames"].sort(key=lambda frame: frame["stack"])
    program.exit()
    assert verdicts(program.analyzed()) == [("warning", "leak", 10)] * is_leak


def test_another_caller_of_an_allocating_helper_is_no_second_attempt():
    program = Program()
    run_out(program, 2 * GIB, line=20)
    program.allocate(MIB, line=21)
    failed, succeeded = program.rows["frames"][-2:]
    succeeded["line"] = 20
    program.rows["frames"] += [{**failed, "line": 30}, {**succeeded, "line": 31}]
    assert verdicts(program.analyzed()) == [("error", "out-of-memory", 20)]


def test_a_reused_address_belongs_to_its_new_buffer():
    program = Program()
    address = program.allocate(4096)
    program.free(address)
    program.allocate(1024, address=address, line=10)
    program.launch("fill", address)
    program.copy(address, PAGEABLE, 4096, result=1, line=11)
    recording = program.analyzed()
    [finding] = recording.findings
    assert (finding.rule, lines(recording, finding)) == ("out-of-bounds", [11, 10])


@pytest.mark.parametrize("allocated_again", [False, True])
def test_a_pointer_from_before_a_reset_is_dead_unless_it_is_allocated_again(allocated_again):
    program = Program()
    address = program.allocate()
    program.launch("fill", address)
    program.call(Op.CONTEXT_DESTROY, "cudaDeviceReset")
    program.create_context(2)
    if allocated_again:
        program.allocate(address=address, context=2)
    program.launch("fill", address, context=2, line=10)
    assert verdicts(program.analyzed()) == ([] if allocated_again else [("warning", "dead-context", 10)])


def test_an_address_may_be_given_out_before_its_free_returns():
    program = Program()
    address = program.allocate()
    program.free(address, flags=Flag.ENTRY)
    entered = program.time
    program.allocate(address=address, thread=2)
    program.free(address, start=entered)
    program.launch("fill", address, thread=2)
    recording = program.analyzed()
    assert recording.findings == []
    assert summarize(recording).peak_bytes["device"] == 1024


@pytest.mark.parametrize("ordered", [False, True])
def test_a_stream_ordered_free_must_wait_for_other_streams(ordered):
    program = Program()
    owner, user = program.create_stream(0x10), program.create_stream(0x20)
    address = program.allocate(origin=Origin.STREAM_ORDERED, flags=Flag.ASYNC, stream=owner)
    program.synchronize()
    program.copy(address, program.allocate(), stream=user)
    if ordered:
        program.call(Op.EVENT_RECORD, handle=7, stream=user)
        program.call(Op.STREAM_WAIT_EVENT, handle=7, stream=owner)
    program.free_async(address, owner)
    assert verdicts(program.analyzed()) == ([] if ordered else [("error", "use-after-free", program.line)])


def test_a_free_that_starts_cuda_is_not_blamed_for_a_missing_gpu():
    program = Program()
    program.free(0, result=100)
    [finding] = program.analyzed().findings
    assert (finding.rule, finding.cause) == ("failed-call", "No GPU is visible to the process.")


def test_a_free_during_capture_is_not_the_wrong_free():
    program = Program()
    program.free(program.allocate(), result=900)
    [finding] = program.analyzed().findings
    assert finding.rule == "failed-call"
    assert "during stream capture" in finding.cause


def test_processes_have_their_own_address_spaces():
    program = Program()
    address = program.allocate()
    program.process = 2
    program.create_context(1, device=1)
    program.allocate(address=address)
    program.free(address)
    program.free(address, result=1, line=10)
    program.process = 1
    program.launch("fill", address)
    recording = program.analyzed()
    assert verdicts(recording) == [("error", "double-free", 10)]
    assert recording.catalog.processes[recording.findings[0].process].pid == 200
    assert sorted(context.device for context in recording.contexts.values()) == [0, 1]


@pytest.mark.parametrize(("device", "expected"), [(0, [("note", "wrong-context", 10)]), (1, [])])
def test_another_contexts_memory_is_a_note_on_one_gpu_and_peer_access_on_two(device, expected):
    program = Program()
    address = program.allocate()
    program.launch("fill", address)
    program.synchronize()
    program.create_context(2, device)
    program.launch("sum", address, context=2, line=10)
    assert verdicts(program.analyzed()) == expected


def test_an_idle_context_beside_a_working_one_is_stray():
    program = Program()
    created = program.line
    program.create_context(2, device=1)
    program.launch("work", context=2)
    assert verdicts(program.analyzed()) == [("note", "stray-context", created)]
