"""Events a second through the whole collector, from spool to finished file, beside the first release.

`spool_player.cpp` plays the middle of a real recording again and again, as fast as the spool is emptied.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import spool_records
from conftest import StandIn
from figures import Figure
from large_traces import CACHE, LongRun

from gpuinspect import build
from gpuinspect.samples import find_sample
from gpuinspect.trace.file.reader import read_trace

ROOT, RELEASE = Path(__file__).resolve().parents[2], "73a4570"
RECORDINGS = {
    "pipeline": find_sample("pipeline").trace,
    "torch_training": find_sample("torch_training").trace,
    "transformer": ROOT / "tests/recordings/clean_torch_streams_and_graphs.ok.gputrace",
}
# The release would pass over kernels' arguments if it fell further behind than this.
COMPARED_EVENTS = 1_800_000


def installed_release():
    folder = CACHE / RELEASE
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, f"git+{ROOT.as_uri()}@{RELEASE}"], check=True)
    return folder


class Player:
    def __init__(self, folder):
        self._folder, self._environment = folder, {**os.environ, **StandIn(folder).environment}
        source = Path(__file__).with_name("spool_player.cpp")
        build.run_compiler("-std=c++17", "-O2", f"-I{build.RECORDER_SOURCES}", source, "-o", folder / "player")

    def load(self, name):
        recording = read_trace(RECORDINGS[name])
        self._run = LongRun(recording)
        for part, tables in zip(("beginning", "loop", "end"), self._run.parts(), strict=True):
            definitions = spool_records.definitions(recording) if part == "beginning" else ()
            records = spool_records.activity(tables["events"], tables["gpu_times"], tables["ranges"])
            (self._folder / part).write_bytes(b"".join([*definitions, *records]))

    def record(self, count, package=None):
        """Events a second, and the most memory that the collector held, without the spool itself."""
        repeats, trace = count // self._run.parts()[1]["events"].num_rows, self._folder / "run.gputrace"
        program = ["./player", "beginning", "loop", "end", str(repeats), str(self._run.calls_in_loop)]
        command = [sys.executable, "-P", "-m", "gpuinspect", "record", "--supervised", "-o", trace, "--", *program]
        environment, peak = self._environment | ({"PYTHONPATH": str(package)} if package else {}), 0
        with subprocess.Popen(command, cwd=self._folder, env=environment, stdin=subprocess.PIPE) as collector:
            while collector.poll() is None:
                memory = psutil.Process(collector.pid).memory_info()
                peak = max(peak, memory.rss - memory.shared)
                time.sleep(0.02)
        seconds, recording = time.time() - (self._folder / "began").stat().st_mtime, read_trace(trace)
        assert recording.complete and not recording.blind_spots, recording.gaps
        return (recording.count("events") + (recording.dropped.events if recording.dropped else 0)) / seconds, peak


@contextmanager
def _player():
    with tempfile.TemporaryDirectory() as folder:
        yield Player(Path(folder))


def beside_the_release():
    release = installed_release()
    with _player() as player:
        for name in RECORDINGS:
            player.load(name)
            (before, _), (now, _) = (player.record(COMPARED_EVENTS, package) for package in (release, None))
            yield Figure(f"{name}, 1.8M events: release {RELEASE}", before, "events/s")
            yield Figure(f"{name}, 1.8M events", now, "events/s", at_least=600_000)
            yield Figure(f"{name}, that over the release", now / before, "×", at_least=5)


def long_runs():
    with _player() as player:
        for name in RECORDINGS:
            player.load(name)
            for millions in (10, 25, 50):
                rate, peak = player.record(millions * 1_000_000)
                yield Figure(f"{name}, {millions}M events", rate, "events/s", at_least=600_000)
                yield Figure(f"{name}, {millions}M events: most memory", peak / 1e9, "GB")
