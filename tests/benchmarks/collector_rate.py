"""Events a second through the whole collector, from spool to finished file, beside the first release."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from figures import Figure
from large_traces import CACHE
from player import RECORDINGS, built_player

from gpuinspect.trace.file.reader import read_trace

ROOT, RELEASE = Path(__file__).resolve().parents[2], "73a4570"
# The release would pass over kernels' arguments if it fell further behind than this.
COMPARED_EVENTS = 1_800_000


def installed_release():
    folder = CACHE / RELEASE
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, f"git+{ROOT.as_uri()}@{RELEASE}"], check=True)
    return folder


def record(player, events, package=None):
    """Events a second, and the most memory that the collector held, without the spool itself."""
    trace, peak = player.folder / "run.gputrace", 0
    command = [sys.executable, "-P", "-m", "gpuinspect", "record", "--supervised", "-o", trace, "--"]
    environment = os.environ | player.environment | ({"PYTHONPATH": str(package)} if package else {})
    with subprocess.Popen([*command, *player.command(events)], env=environment, stdin=subprocess.PIPE) as collector:
        while collector.poll() is None:
            with suppress(psutil.Error):
                supervisor = psutil.Process(collector.pid)
                sizes = [part.memory_info() for part in (supervisor, *supervisor.children())]
                peak = max(peak, *(size.rss - size.shared for size in sizes))
            time.sleep(0.1)
    seconds, recording = time.time() - player.began, read_trace(trace)
    assert recording.complete and not recording.blind_spots, recording.gaps
    return (recording.count("events") + (recording.dropped.events if recording.dropped else 0)) / seconds, peak


def beside_the_release():
    release = installed_release()
    with built_player() as player:
        for name in RECORDINGS:
            player.load(name)
            (before, _), (now, _) = (record(player, COMPARED_EVENTS, package) for package in (release, None))
            yield Figure(f"{name}, 1.8M events: release {RELEASE}", before, "events/s")
            yield Figure(f"{name}, 1.8M events", now, "events/s", at_least=600_000)
            yield Figure(f"{name}, that over the release", now / before, "×", at_least=5)


def long_runs():
    with built_player() as player:
        for name in RECORDINGS:
            player.load(name)
            for millions in (10, 25, 50):
                rate, peak = record(player, millions * 1_000_000)
                yield Figure(f"{name}, {millions}M events", rate, "events/s", at_least=600_000)
                yield Figure(f"{name}, {millions}M events: most memory", peak / 1e9, "GB")
