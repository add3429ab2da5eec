"""Processes and managed threads, on real recordings."""

from dataclasses import replace

from altered import sample

from gpuinspect.trace.query.owners import managed_threads, process_uses

MIB = 1 << 20


def states(recording):
    return [managed.state for managed in managed_threads(recording)]


def test_ranks_come_in_order_without_their_launcher():
    recording = sample("mpi_halo")
    uses = process_uses(recording)
    assert [(use.process.rank, use.peak_device_bytes) for use in uses] == [(0, 32 * MIB), (1, 64 * MIB)]
    assert len({device.uuid for use in uses for device in use.devices}) == 1 < len(recording.catalog.processes) - 1


def test_two_contexts_on_one_gpu_are_one_device_and_host_memory_is_not_counted():
    [pipeline], [mapped] = (process_uses(sample(name)) for name in ("pipeline", "mapped_read_before_sync"))
    assert ([device.ordinal for device in pipeline.devices], mapped.peak_device_bytes) == ([0], 0)


def test_each_managed_thread_has_its_state_memory_and_traceback():
    threads = managed_threads(sample("managed_threads"))
    assert [(managed.thread.name, managed.state, managed.peak_device_bytes // MIB) for managed in threads] == [
        ("step-0", "finished", 16),
        ("step-1", "finished", 32),
        ("step-2", "finished", 48),
        ("step-3", "failed", 64),
    ]
    assert [bool(managed.traceback) for managed in threads] == [False, False, False, True]
    assert "IndexError" in threads[-1].traceback and all(len(managed.contexts) == 1 for managed in threads)
    assert managed_threads(sample("pipeline")) == []


def test_a_thread_runs_while_the_recording_does_and_is_stopped_if_that_ends_first():
    recording = sample("managed_threads")
    times = recording.columns("thread_states")["time"]
    halfway = recording.until(int(times.min() + times.max()) // 2)
    assert states(halfway) == ["running"] * 4
    assert states(replace(halfway, live=False)) == ["stopped"] * 4
