"""Kernel faults, hangs and lost events, in situations that no recording has."""

from synthetic import MILLISECOND, PAGEABLE, Program, lines, verdicts

from gpuinspect.report.formats.as_text import render_text
from gpuinspect.suppressions import apply_suppressions
from gpuinspect.trace.events import Flag, Op, Origin

ILLEGAL_ADDRESS = 700


def test_sticky_repeats_fold_into_the_launch():
    program = Program()
    address = program.allocate()
    program.launch("innocent", address)
    program.synchronize()
    program.launch("guilty", address, line=10)
    program.synchronize(result=ILLEGAL_ADDRESS)
    program.copy(PAGEABLE, address, result=ILLEGAL_ADDRESS)
    program.free(address, result=ILLEGAL_ADDRESS)
    program.exit()
    recording = program.analyzed()
    assert verdicts(recording) == [("error", "kernel-fault", 10)]
    assert recording.findings[0].count == 3


def test_the_suspects_are_the_kernels_in_flight_in_that_context():
    program = Program()
    program.create_context(2, device=1)
    address = program.allocate()
    program.report_gpu_time(program.launch("finished", address))
    program.launch("elsewhere", context=2)
    for _ in range(3):
        program.launch("first", address, line=10)
        program.launch("second", address, line=11)
    program.synchronize(result=ILLEGAL_ADDRESS, line=12)
    recording = program.analyzed()
    [finding] = recording.findings
    assert lines(recording, finding) == [10, 11, 12]
    assert "One of 2 kernels" in finding.cause
    assert "CUDA_LAUNCH_BLOCKING=1" in finding.cause


def test_a_null_argument_that_a_kernel_has_survived_does_not_convict_it():
    program = Program()
    address = program.allocate()
    program.launch("add_optional_bias", address, 0)
    program.synchronize()
    program.launch("add_optional_bias", address, 0)
    program.launch("guilty", 0, line=10)
    program.synchronize(result=ILLEGAL_ADDRESS)
    assert verdicts(program.analyzed()) == [("error", "kernel-fault", 10)]


def test_a_fault_with_a_freed_argument_is_a_use_after_free():
    program = Program()
    address = program.allocate()
    program.free(address)
    program.launch("fill", address, line=10)
    program.synchronize(result=ILLEGAL_ADDRESS)
    assert verdicts(program.analyzed()) == [("error", "use-after-free", 10)]


def test_a_fault_is_reported_though_a_copy_in_flight_has_since_had_its_buffer_freed_in_order():
    program = Program()
    stream, staging = program.create_stream(0x10), program.allocate(origin=Origin.PINNED)
    address = program.allocate(origin=Origin.STREAM_ORDERED, flags=Flag.ASYNC, stream=stream)
    program.copy(address, staging, stream=stream)
    program.launch("guilty", address, stream=stream, line=10)
    program.free_async(address, stream)
    program.synchronize(result=ILLEGAL_ADDRESS)
    assert verdicts(program.analyzed()) == [("error", "kernel-fault", 10)]


def test_reading_the_result_after_a_wait_that_returned_the_fault_is_no_race():
    program = Program()
    stream, address, result = program.create_stream(0x10), program.allocate(), program.allocate(origin=Origin.PINNED)
    program.launch("guilty", address, stream=stream, line=10)
    program.copy(result, address, stream=stream)
    program.synchronize(result=ILLEGAL_ADDRESS)
    program.touch(result)
    assert verdicts(program.analyzed()) == [("error", "kernel-fault", 10)]


def test_a_hang_names_each_open_call_and_what_it_waits_for():
    program = Program()
    stream = program.create_stream(0x10, non_blocking=True)
    program.report_gpu_time(program.launch("finished", stream=stream))
    program.launch("spin", stream=stream, line=10)
    program.call(Op.SYNC_STREAM, "cudaStreamSynchronize", stream=stream, flags=Flag.ENTRY, line=11)
    program.synchronize(thread=2, flags=Flag.ENTRY, line=12)
    program.call(Op.SYNC_EVENT, thread=3, flags=Flag.ENTRY)
    program.call(Op.SYNC_EVENT, thread=3)
    program.time += 5000 * MILLISECOND
    recording = program.analyzed(stopped="timed out")
    text = render_text(recording, apply_suppressions(recording, []))
    awaited = "waiting for spin<<<1, 256>>> on stream 1, queued at main.cu:10\n"
    assert f"thread main is in cudaStreamSynchronize at main.cu:11, {awaited}" in text
    assert f"thread 2 is in cudaDeviceSynchronize at main.cu:12, {awaited}" in text
    assert len(recording.open_calls) == 2
    assert recording.work["unfinished"].tolist() == [False, True]
    assert not recording.complete


def test_after_lost_events_only_what_needs_no_history_is_reported():
    program = Program()
    first, second = program.create_stream(0x10), program.create_stream(0x20)
    address, staging, freed = program.allocate(), program.allocate(origin=Origin.PINNED), program.allocate()
    program.free(freed)
    program.copy(address, staging, stream=first)
    program.call(Op.LOST)  # a wait and an allocation may be among them
    program.touch(staging, write=True)
    program.copy(staging, address, stream=second)
    program.launch("fill", freed)
    program.call(Op.SET_DEVICE, "cudaSetDevice", value=3, size=1, result=101, line=10)
    program.exit()
    assert verdicts(program.analyzed()) == [("error", "invalid-device", 10)]


def test_order_that_cannot_be_seen_is_a_gap_and_never_a_race():
    program = Program()
    first, second = program.create_stream(0x10), program.create_stream(0x20)
    address, staging = program.allocate(), program.allocate(origin=Origin.PINNED)
    program.copy(address, staging, stream=first)
    program.call(Op.STREAM_WAIT_UNKNOWN, "cuStreamWaitValue32", stream=second)
    program.copy(staging, address, stream=second)
    recording = program.analyzed()
    assert recording.findings == []
    assert any("some races could not be checked" in gap for gap in recording.gaps)
