"""Events a second through all rules, by processor time. Making the events is not counted."""

import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from figures import Figure
from large_traces import LongRun, with_columns

from gpuinspect.analysis import Analyzer
from gpuinspect.samples import find_sample
from gpuinspect.trace.events import Op
from gpuinspect.trace.file.reader import read_trace

TARGET = 300_000
RECORDINGS = {
    "pipeline": find_sample("pipeline").trace,
    "torch_training": find_sample("torch_training").trace,
    "transformer": Path(__file__).parents[1] / "recordings" / "clean_torch_streams_and_graphs.ok.gputrace",
}
_ELSEWHERE = 1 << 45  # where the samples have neither memory nor streams


def _recorded(sample, count):
    return LongRun(read_trace(RECORDINGS[sample]), count).recorded()


def _rates(chunks):
    """Over the whole run, and over its last tenth."""
    analyzer, events, seconds = Analyzer(), [0], [0.0]
    for name, table in chunks:
        began = time.process_time()
        analyzer.add(name, table)
        if name == "events":
            analyzer.take_changes(table["end"][-1].as_py())
        seconds.append(seconds[-1] + time.process_time() - began)
        events.append(events[-1] + table.num_rows * (name == "events"))
    late = np.searchsorted(events, 0.9 * events[-1]) - 1
    return events[-1] / seconds[-1], (events[-1] - events[late]) / (seconds[-1] - seconds[late])


def _first(table, op):
    return table.filter((pc.field("op") == op) & (pc.field("result") == 0) & (pc.field("stack") != 0))[:1]


def _with_many_streams(chunks, count):
    """Each stream's calls move on to a new stream after every wait for it, in a ring of `count` streams."""
    generation = {}
    for name, table in chunks:
        if name == "events":
            streams, ops = table["stream"].to_numpy().copy(), table["op"].to_numpy()
            for stream in np.unique(streams[streams > 2]).tolist():
                rows = np.flatnonzero(table["stream"].to_numpy() == stream)
                waits = (ops[rows] == Op.SYNC_STREAM) & (table["flags"].to_numpy()[rows] & 1 == 0)
                number, done = generation.setdefault(stream, (len(generation), 0))
                turns = done + np.cumsum(waits) - waits
                streams[rows] = _ELSEWHERE * (1 + number) + turns % (count // 4)
                generation[stream] = number, done + int(waits.sum())
            table = with_columns(table, stream=streams)
        yield name, table


def _with_live_blocks(chunks, count):
    """One more segment, whose blocks stay alive, follows the first events."""
    for name, table in chunks:
        yield name, table
        if name == "events" and count:
            now = [table["end"][-1].as_py()]
            segment = with_columns(
                _first(table, Op.ALLOCATE), address=[_ELSEWHERE], size=[512 * count], start=now, end=now
            )
            blocks = pa.concat_tables([_first(table, Op.BLOCK_ALLOCATE)] * count).combine_chunks()
            places = _ELSEWHERE + 512 * np.arange(count)
            blocks = with_columns(blocks, address=places, size=[512] * count, start=now * count, end=now * count)
            yield name, pa.concat_tables([segment, blocks])
            count = 0


def real_programs():
    for sample in RECORDINGS:
        yield Figure(f"{sample}, 500,000 events", _rates(_recorded(sample, 500_000))[0], "events/s", at_least=TARGET)


def many_streams_and_blocks():
    rate, _ = _rates(_with_many_streams(_recorded("pipeline", 100_000), 4000))
    yield Figure("pipeline on 4,000 streams", rate, "events/s", at_least=TARGET)
    rate, _ = _rates(_with_live_blocks(_recorded("torch_training", 1_000_000), 100_000))
    yield Figure("torch_training with 100,000 more live blocks", rate, "events/s", at_least=TARGET)


def ten_million():
    for sample in RECORDINGS:
        whole, late = _rates(_recorded(sample, 10_000_000))
        yield Figure(f"{sample}, 10M events", whole, "events/s", at_least=TARGET)
        yield Figure(f"{sample}, the last million of them", late, "events/s", at_least=TARGET)
