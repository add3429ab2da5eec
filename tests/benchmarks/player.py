"""A stand-in for a busy program: `spool_player.cpp` plays the middle of a real recording again and again."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import spool_records
from conftest import StandIn
from large_traces import LongRun

from gpuinspect import build
from gpuinspect.samples import find_sample
from gpuinspect.trace.file.reader import read_trace

RECORDINGS = {
    "pipeline": find_sample("pipeline").trace,
    "torch_training": find_sample("torch_training").trace,
    "transformer": Path(__file__).parents[1] / "recordings/clean_torch_streams_and_graphs.ok.gputrace",
}
_PARTS = ("beginning", "loop", "end")


class Player:
    def __init__(self, folder):
        self.folder, self.environment = folder, StandIn(folder).environment
        source = Path(__file__).with_name("spool_player.cpp")
        build.run_compiler("-std=c++17", "-O2", f"-I{build.RECORDER_SOURCES}", source, "-o", folder / "player")

    def load(self, name):
        recording = read_trace(RECORDINGS[name])
        self._run = LongRun(recording)
        for part, tables in zip(_PARTS, self._run.parts(), strict=True):
            definitions = spool_records.definitions(recording) if part == "beginning" else ()
            records = spool_records.activity(tables["events"], tables["gpu_times"], tables["ranges"])
            (self.folder / part).write_bytes(b"".join([*definitions, *records]))

    def command(self, events, events_a_second=None):
        """Without a rate, it plays as fast as the spool is emptied."""
        in_loop = self._run.parts()[1]["events"].num_rows
        nanoseconds = in_loop * 10**9 // events_a_second if events_a_second else 0
        numbers = events // in_loop, self._run.calls_in_loop, nanoseconds
        return [*(self.folder / name for name in ("player", *_PARTS)), *map(str, numbers)]

    @property
    def began(self):
        return (self.folder / "beginning.began").stat().st_mtime


@contextmanager
def built_player():
    with tempfile.TemporaryDirectory() as folder:
        yield Player(Path(folder))
