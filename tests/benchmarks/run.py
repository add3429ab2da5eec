"""Runs the benchmarks that need no GPU, or those named, and prints each figure beside its target.

python tests/benchmarks/run.py [NAME...]

The window opens on $DISPLAY, or off screen if there is none. Figures mean something only on a quiet machine.
"""

import argparse
import os
import platform
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1]))  # for the stand-in driver in conftest.py
sys.path.insert(1, str(Path(__file__).parents[1] / "capture"))

import collector_rate
import event_search
import live_runs
import other_tools
import saved_traces
from large_traces import CACHE

BENCHMARKS = {
    "start": saved_traces.start,
    "size": saved_traces.size,
    "open-1m": lambda: saved_traces.open_and_move(1_000_000, seconds=2, gigabytes=0.6, frame_milliseconds=20),
    "open-10m": lambda: saved_traces.open_and_move(10_000_000, seconds=3, gigabytes=1.5, frame_milliseconds=40),
    "flame-graph": saved_traces.flame_graph,
    "search": event_search.search_and_table,
    "collector": collector_rate.beside_the_release,
    "other-tools": other_tools.export_and_import,
    "latency": live_runs.latency,
    "soak": live_runs.soak,
    "threads": live_runs.short_threads,
}
ON_REQUEST = {"collector-50m": collector_rate.long_runs}  # takes many minutes


def main():
    known = BENCHMARKS | ON_REQUEST
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is named {unknown[0]}")
    print(f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}")
    # An installed package starts from compiled modules, whatever this shell says.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(CACHE / "bytecode")
    missed = False
    for name in names:
        for figure in known[name]():
            print(f"{name:<14}{figure}", flush=True)
            missed |= not figure.is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
