"""Long runs, crowds, floods of output and overwritten spools."""

import os
import random
import subprocess
import sys
import threading
import time
import zipfile

import psutil
import pytest
from spool_records import HEADER_BYTES, RECORD

from gpuinspect import recorder
from gpuinspect.capture.launch.kept_output import KEPT_AT_END, KEPT_AT_START
from gpuinspect.capture.trace_file import TraceFile
from gpuinspect.trace.file.reader import TraceReader, read_trace
from gpuinspect.trace.file.truncate import drop_oldest
from gpuinspect.trace.header import Ending, Manifest
from gpuinspect.trace.query.totals import summarize
from gpuinspect.trace.schema import from_columns


def test_a_capped_run_keeps_its_findings_and_totals_and_a_reader_follows_it(stand_in, start_recording, marks_of):
    rounds = 6000
    recording = start_recording(stand_in.program("load"), "steady", rounds, 3000, options=["--max-events", "2000"])
    recording.wait_for("0")
    while not recording.trace.stat().st_size:
        time.sleep(0.02)
    seen = []
    with TraceReader(recording.trace) as reader:
        while not reader.ending:
            time.sleep(0.02)
            if reader.poll():
                moment = reader.recording(live=True)
                assert moment.interruptions == []
                seen.append((summarize(moment).kernels, bool(moment.dropped)))
    assert seen == sorted(seen)
    assert seen[-1] == (rounds + 2, True)

    run = recording.finish()
    summary = run.report["summary"]
    assert [summary[key] for key in ("allocations", "kernels", "transfers")] == [rounds + 3, rounds + 2, rounds + 1]
    assert (summary["transferred_bytes"], summary["peak_bytes"]["device"]) == (64 * (rounds + 1), (64 << 20) + 400)
    assert (marks_of(*run.problems), run.report["complete"]) == (["steady_read"], True)
    assert "were checked and then dropped" in run.stderr
    saved = read_trace(run.trace)
    assert 1500 < saved.count("events") <= 2000
    assert max(map(saved.count, ("allocations", "work", "gpu_times", "uses"))) < 1000
    assert list(run.trace.parent.iterdir()) == [run.trace]


def test_a_quiet_run_is_compacted_while_it_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuinspect.capture.trace_file._MOST_NEW_CHUNKS", 20)
    trace = TraceFile(path := tmp_path / "run.gputrace")
    trace.begin(Manifest(started_ns=1))
    with path.open("rb") as first_file, TraceReader(path) as reader:
        for tick in range(100):
            trace.append("samples", from_columns("samples", {"time": [tick]}))
            trace.keep_small()
            reader.poll()
            assert reader.recording().columns("samples")["time"].tolist() == list(range(tick + 1))
        deadline = time.monotonic() + 20  # on a slow disk, the rewrite takes longer than all those rounds
        while os.path.samestat(path.stat(), os.fstat(first_file.fileno())):
            assert time.monotonic() < deadline
            time.sleep(0.01)
            trace.keep_small()
    trace.finish(Ending())
    trace.close()
    with zipfile.ZipFile(path) as archive:
        assert len(archive.namelist()) < 20  # a rewrite adds a chunk each time that it catches up
    assert read_trace(path).count("samples") == 100


@pytest.mark.parametrize(("later", "rewrites"), [(100, 1), (900, 2)])
def test_the_end_does_not_wait_for_a_rewrite_that_would_not_suffice(tmp_path, monkeypatch, later, rewrites):
    """The first rewrite is held until the last is done, or else until the end waits for it."""
    trace, begun, go_on = TraceFile(path := tmp_path / "run.gputrace", 1000), [], threading.Event()

    def held(recording, most, check):
        begun.append(most)
        assert most == 1000 or go_on.wait(20)
        return drop_oldest(recording, most, check)

    monkeypatch.setattr("gpuinspect.capture.trace_file.drop_oldest", held)
    trace.begin(Manifest())
    for times in (range(1100), range(1100, 1100 + later)):
        trace.append("events", from_columns("events", {"start": times}))
        trace.keep_small()
    if rewrites == 1:
        threading.Timer(0.1, go_on.set).start()
    trace.finish(Ending())
    saved = read_trace(path)
    go_on.set()
    trace.close()
    assert len(begun) == rewrites and saved.complete and list(tmp_path.iterdir()) == [path]
    assert (saved.count("events"), saved.dropped.events) == ((900, 300) if rewrites == 1 else (1000, 1000))


def test_a_rewrite_spares_a_file_that_has_taken_the_name(tmp_path):
    trace = TraceFile(path := tmp_path / "run.gputrace")
    trace.begin(Manifest())
    moved = path.rename(tmp_path / "moved.gputrace")
    path.write_bytes(other := moved.read_bytes())
    trace.finish(Ending())
    trace.close()
    assert (path.read_bytes(), read_trace(moved).complete) == (other, True)


def test_sixteen_processes_of_sixty_four_threads(stand_in, record):
    run = record(stand_in.program("load"), "crowd", 16, 64, 3)
    summary = run.report["summary"]
    assert (run.exit_code, run.report["gaps"], run.problems) == (0, [], [])
    assert [summary[key] for key in ("processes", "threads")] == [16, 16 * 65]
    assert [summary[key] for key in ("allocations", "kernels", "transfers")] == [16 * 64 * 3] * 3


def test_gigabytes_of_binary_noise_pass_through_and_little_is_kept(on_stand_in, tmp_path):
    noise, repeats, trace = random.Random(0).randbytes(1 << 20), 2048, tmp_path / "run.gputrace"
    script = f"""import random, sys
sys.stdout.buffer.writelines([b"first", *[random.Random(0).randbytes(1 << 20)] * {repeats}, b"last"])"""
    command = [sys.executable, "-m", "gpuinspect", "record", "-o", trace, "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as collector:
        assert collector.stdout.read(5) == b"first"
        memory = []
        ours = [child for child in psutil.Process(collector.pid).children() if "record" in child.cmdline()]
        for _ in range(repeats):
            memory.append(sum(child.memory_info().rss for child in ours))
            assert collector.stdout.read(len(noise)) == noise
        assert collector.stdout.read() == b"last"
    assert max(memory) < memory[0] + 200e6
    output = read_trace(trace).output
    assert (collector.returncode, output[:5], output[-4:]) == (0, "first", "last")
    assert "bytes are left out of the trace]" in output
    assert len(output) < 1.5 * (KEPT_AT_START + KEPT_AT_END)


@pytest.mark.parametrize("seed", range(2))
def test_fuzzed_spools_still_give_a_report(stand_in, record, tmp_path_factory, seed):
    folder, chance = tmp_path_factory.mktemp("spools"), random.Random(seed)
    variables = {"CUDA_INJECTION64_PATH": recorder.RECORDER, "LD_PRELOAD": recorder.SHIM, "GPUINSPECT_SPOOL": folder}
    environment = {**os.environ, **stand_in.environment, **variables, "GPUINSPECT_SPOOL_SLOTS": "256"}
    subprocess.run([stand_in.program("load"), "steady", "5", "1000"], env=environment, check=True)
    [original] = folder.glob("*.spool")
    real = original.read_bytes()
    used = len(real.rstrip(b"\0"))
    for number in range(60):
        data = bytearray(real)
        for _ in range(chance.choice([1, 10, 100, 1000])):
            in_header = chance.random() < 0.01
            offset = chance.choice([8, 64, 128, 192]) if in_header else chance.randrange(HEADER_BYTES, used, 4)
            other = chance.randrange(HEADER_BYTES + offset % RECORD.itemsize, used, RECORD.itemsize)
            values = [chance.randbytes(1), chance.randbytes(4), bytes(4), b"\xff" * 4, real[other : other + 4]]
            value = chance.choice(values)
            data[offset : offset + len(value)] = value
        (folder / f"{number}-{number}.spool").write_bytes(data[: chance.randrange(used)] if number < 2 else data)
    # One at a time: given several, mv looks at each again after moving it, when the collector may have taken it.
    run = record("sh", "-c", 'for spool in "$0"/*.spool; do mv "$spool" "$GPUINSPECT_SPOOL"; done', folder)
    assert (run.exit_code, run.report["complete"]) == (0, False), run.stderr[:500]
    assert any("file of events could not be read" in gap for gap in run.report["gaps"])
    assert [gap for gap in run.report["gaps"] if " failed with " in gap] == []
    assert run.report["summary"]["kernels"] > 100


def test_the_recording_outlives_a_failed_analysis(on_stand_in, tmp_path):
    script = """import sys, gpuinspect.analysis.incidents, gpuinspect.cli
gpuinspect.analysis.incidents.Incidents.review = lambda *_: 1 / 0
sys.exit(gpuinspect.cli.main())"""
    words = ["record", "-o", tmp_path / "run.gputrace", "--", on_stand_in.program("races"), "early_read"]
    run = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    recording = read_trace(tmp_path / "run.gputrace")
    assert (run.returncode, run.stdout, recording.complete, recording.observed_cuda) == (0, "0 then 42\n", False, True)
    assert "the analysis failed with ZeroDivisionError" in run.stderr
