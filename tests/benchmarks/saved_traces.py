"""Starting, opening, panning and zooming, and the size of a trace."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from figures import Figure
from large_traces import large_trace, with_columns
from window_probe import probe_window

from gpuinspect.opening import refresh_trace
from gpuinspect.samples import find_sample
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.file.writer import chunks_in_order, write_compact

RECORDINGS = Path(__file__).parents[1] / "recordings"
SAMPLES = ("pipeline", "torch_training")
_EVENTS_FOR_1M_BLOCKS = 3_600_000


def _help_seconds():
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "gpuinspect", "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - began


def start():
    yield Figure("--help, median of 9", statistics.median(_help_seconds() for _ in range(9)), "s", at_most=0.2)
    seconds = statistics.median(probe_window("start")["seconds"] for _ in range(5))
    yield Figure("start to a painted window, median of 5", seconds, "s", at_most=1.2)


def size():
    """Of the largest real recording: in a small one, symbols and source lines outweigh the events."""
    largest = max(RECORDINGS.glob("*.gputrace"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory() as folder:
        refresh_trace(largest, copy := Path(folder, "copy.gputrace"))
        events = read_trace(copy).count("events")
        yield Figure(f"{largest.stem}, {events:,} events", copy.stat().st_size / events, "B/event", at_most=20)


def open_and_move(count, seconds, gigabytes, frame_milliseconds):
    probe_window("open_and_move", find_sample(SAMPLES[0]).trace)  # compiles the modules
    for sample in SAMPLES:
        found = probe_window("open_and_move", large_trace(sample, count))
        frame = statistics.quantiles(found["frames"], n=20)[-1] * 1000
        yield Figure(f"{sample}: start to findings, totals and memory", found["first_seconds"], "s")
        yield Figure(f"{sample}: start to a drawn trace", found["seconds"], "s", at_most=seconds)
        yield Figure(f"{sample}: processor time for that", found["processor_seconds"], "s")
        yield Figure(f"{sample}: peak memory", found["peak_bytes"] / 1e9, "GB", at_most=gigabytes)
        yield Figure(f"{sample}: pan and zoom, 95th percentile frame", frame, "ms", at_most=frame_milliseconds)


def _never_freed(path, copy):
    """The hardest case for a flame graph: every block stays live."""
    recording = read_trace(path)
    blocks = with_columns(recording.table("blocks"), end=[None] * recording.count("blocks"))
    chunks = [*(entry for entry in chunks_in_order(recording) if entry[0] != "blocks"), ("blocks", blocks)]
    write_compact(copy, recording.manifest, chunks, recording.ending)
    return copy


def flame_graph():
    training = large_trace("torch_training", _EVENTS_FOR_1M_BLOCKS)
    with tempfile.TemporaryDirectory() as folder:
        for path in (training, _never_freed(training, Path(folder, "kept.gputrace"))):
            found = probe_window("move_cursor", path)
            what = f"{found['blocks']:,} blocks, up to {found['live']:,} live: cursor to flame graph"
            yield Figure(f"{what}, median", statistics.median(found["frames"]) * 1000, "ms")
            yield Figure(f"{what}, 95th", statistics.quantiles(found["frames"], n=20)[-1] * 1000, "ms", at_most=100)
