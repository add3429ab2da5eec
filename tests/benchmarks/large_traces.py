"""Makes large traces by repeating the middle of a real recording, and keeps them in the user's cache folder.

python tests/benchmarks/large_traces.py torch_training 1000000     # prints the trace's path
"""

import os
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuinspect.analysis import ANALYSIS_VERSION
from gpuinspect.analysis.offline import analyze
from gpuinspect.samples import find_sample
from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.file.reader import read_trace
from gpuinspect.trace.file.writer import write_compact
from gpuinspect.trace.recording import Recording
from gpuinspect.trace.schema import TABLES

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuinspect-benchmarks"
_BULKY = ("allocations", "blocks", "work", "edges")
_WORK_IDS = {"work": ["id"], "uses": ["work"], "edges": ["from_work"], "stream_progress": ["finished_work"]}
_BUFFER_IDS = {
    "allocations": ["id"],
    "blocks": ["id", "segment"],
    "work": ["source", "destination"],
    "uses": ["buffer"],
}
_ANALYSED_REPEATS = 3
_FREES = {Op.ALLOCATE: Op.FREE, Op.BLOCK_ALLOCATE: Op.BLOCK_FREE}
_BATCH_EVENTS = 50_000
_SEAM = 1_000_000  # nanoseconds between two repeats


def _quiet_rows(events):
    """The rows before which no call is open."""
    inside = set()
    for row, event in enumerate(events):
        if not inside:
            yield row
        (inside.add if event["flags"] & Flag.ENTRY else inside.discard)(event["thread"])


def _live(events):
    live = {}
    for event in events:
        if not event["result"] and not event["flags"] & Flag.ENTRY:
            if event["op"] in _FREES:
                live[_FREES[event["op"]], event["address"]] = event
            else:
                live.pop((event["op"], event["address"]), None)
    return live


def _way_back(events, first, last):
    """Calls that wait for the GPU, and take memory from how it is at row `last` to how it was at row `first`."""
    before, after = _live(events[:first]), _live(events[:last])
    models = {event["op"]: event for event in events if not event["result"] and not event["flags"] & Flag.ENTRY}
    streams = {(event["context"], event["stream"]) for event in events[first:last] if event["op"] == Op.LAUNCH}
    streams |= {(event["context"], event["stream"]) for event in events[first:last] if event["op"] == Op.COPY}
    calls = [{**models[Op.SYNC_STREAM], "context": context, "stream": stream} for context, stream in sorted(streams)]
    for (op, _), made in reversed(after.items()):
        if before.get((op, made["address"])) is not made:
            calls.append({**made, **{key: models[op][key] for key in ("op", "api", "stack", "flags")}})
    calls += [made for key, made in before.items() if after.get(key) is not made]
    time = max(event["end"] for event in events[:last])
    return [{**call, "start": time + step, "end": time + step} for step, call in enumerate(calls, 1)]


def with_columns(table, **columns):
    for name, values in columns.items():
        place = table.column_names.index(name)
        table = table.set_column(place, table.field(place), pa.array(values, table.field(place).type))
    return table


def _split(table, column, low, high):
    """The rows before, within and after [low, high)."""
    early, late = pc.field(column) < low, pc.field(column) >= high
    return [table.filter(test) for test in (early, ~early & ~late, late)]


def _span(ids):
    return int(ids.max() - ids.min()) + 1 if len(ids) else 0


class LongRun:
    """A recording whose middle is played `repeats` more times."""

    def __init__(self, recording, count=None, repeats=0):
        """With `count`, it gets that many events or a few more."""
        self._recording, whole = recording, recording.table("events")
        events = whole.to_pylist()
        quiet = list(_quiet_rows(events))
        first, last = (next(row for row in quiet if row >= len(events) * share) for share in (0.35, 0.75))
        # Repeating a thread's clean-up would make thousands of contexts, which the program does not.
        clean_up = next((row for row in range(first, last) if events[row]["op"] == Op.STREAM_DESTROY), last)
        last = max(row for row in quiet if row <= clean_up)
        self._begin, end = events[first]["start"], max(event["end"] for event in events[:last])
        self._period = end - self._begin + _SEAM
        calls = [event["correlation"] for event in events[first:last] if event["correlation"]]
        self._steps = {"correlation": max(calls) - min(calls) + 1}
        self._parts = {
            "samples": _split(recording.table("samples"), "time", self._begin, end),
            "ranges": _split(recording.table("ranges"), "end", self._begin, end),
            "gpu_times": _split(recording.table("gpu_times"), "correlation", min(calls), max(calls) + 1),
            "events": [whole[:first], whole[first:last], whole[last:]],
        }
        way_back = pa.Table.from_pylist(_way_back(events, first, last), whole.schema)
        way_back = with_columns(way_back, seq=events[last]["seq"] + np.arange(way_back.num_rows))
        self._steps["seq"] = way_back["seq"][-1].as_py() + 1 - events[first]["seq"]
        self._loop = {name: tables[1] for name, tables in self._parts.items()}
        self._loop["events"] = pa.concat_tables([self._loop["events"], way_back])
        size = self._loop["events"].num_rows
        self._repeats = max(_ANALYSED_REPEATS, -(-(count - len(events)) // size)) if count else repeats
        self._batch = max(1, _BATCH_EVENTS // size)
        # Each repeat runs at a pace of its own, or times would compress far better than real ones.
        self._paces = np.append(np.random.default_rng(0).uniform(1, 1.05 if count else 1, self._repeats), 1)
        self._delays = np.append(0, np.cumsum(self._paces * self._period)).astype(np.int64)
        self.ending = replace(recording.ending, duration=recording.duration + int(self._delays[-2]))

    @property
    def calls_in_loop(self):
        return self._steps["correlation"]

    def parts(self):
        """The recorded tables before the loop, in it, and after it."""
        beginning = {name: tables[0] for name, tables in self._parts.items()}
        return beginning, self._loop, {name: pa.concat_tables(tables[1:]) for name, tables in self._parts.items()}

    def recorded(self):
        """Chunks of what the recorder would have seen."""
        for name, spec in TABLES.items():
            if name == "processes":
                table = self._recording.table(name)
                yield name, with_columns(table, end=table["end"].to_numpy() + self._delays[-2])
            elif not spec.derived:
                yield name, self._parts[name][0] if name in self._parts else self._recording.table(name)
        for numbers in self._batches(self._repeats):
            yield from ((name, self._shifted(table, numbers, self._steps)) for name, table in self._loop.items())
        for name, tables in self._parts.items():
            yield name, self._shifted(pa.concat_tables(tables[1:]), [self._repeats], self._steps)

    def derived(self):
        """Chunks of what the analysis makes of them. It sees a few repeats only, and its rows are repeated in turn."""
        short, chunks = LongRun(self._recording, repeats=_ANALYSED_REPEATS), defaultdict(list)
        for name, table in short.recorded():
            chunks[name].append(table)
        model = analyze(Recording(self._recording.manifest, chunks, short.ending))
        low, high, extra = self._begin + self._period, self._begin + 2 * self._period, self._repeats - _ANALYSED_REPEATS
        parts = {name: _split(model.table(name), TABLES[name].time, low, high) for name in _BULKY}
        work = parts["work"][1]["id"].to_numpy()
        parts["uses"] = _split(model.table("uses"), "work", int(work.min()), int(work.max()) + 1)
        ids, starts = (np.append(model.allocations[key], model.blocks[key]) for key in ("id", "start"))
        lasting = int(ids[starts < self._begin].max())  # buffers up to this one are the same in every repeat

        def shifted(name, table, numbers):
            steps = {"correlation": self._steps["correlation"]}
            steps |= dict.fromkeys(_WORK_IDS.get(name, ()), _span(work))
            buffers = dict.fromkeys(_BUFFER_IDS.get(name, ()), _span(ids[(starts >= low) & (starts < high)]))
            return name, self._shifted(table, numbers, steps | buffers, dict.fromkeys(buffers, lasting), name != "uses")

        for name, spec in TABLES.items():
            if spec.derived:
                table = parts[name][0] if name in parts else model.table(name)
                if name == "stream_progress":
                    yield shifted(name, table, [extra])
                else:
                    late = {key: self._moved(table[key], extra, since=high) for key in _times(table) if name != "uses"}
                    yield name, with_columns(table, **late)
        for numbers in self._batches(extra + 1):
            yield from (shifted(name, tables[1], numbers) for name, tables in parts.items())
        yield from (shifted(name, tables[2], [extra]) for name, tables in parts.items())

    def _batches(self, count):
        return np.split(np.arange(count), range(self._batch, count, self._batch))

    def _moved(self, column, numbers, since=0):
        """Times from `since` on, that many repeats later."""
        times = column.fill_null(0).to_numpy()
        offsets = times - self._begin + np.where(times >= since, numbers, 0) * self._period
        repeat = (offsets // self._period).clip(0, self._repeats)
        moved = self._delays[repeat] + ((offsets - repeat * self._period) * self._paces[repeat]).astype(np.int64)
        return np.ma.array(np.where(offsets < 0, times, self._begin + moved), mask=column.is_null().to_numpy())

    def _shifted(self, table, numbers, steps, kept_up_to=None, timed=True):
        number = np.repeat(numbers, table.num_rows)
        table = pa.concat_tables([table] * len(numbers)).combine_chunks()
        columns = {column: self._moved(table[column], number) for column in _times(table) if timed}
        for column in steps.keys() & set(table.column_names):
            ids = table[column].to_numpy().astype(np.int64)
            columns[column] = np.where(ids > (kept_up_to or {}).get(column, 0), ids + number * steps[column], ids)
        return with_columns(table, **columns)


def _times(table):
    return {"start", "end", "time", "record_time", "wait_start", "wait_end"} & set(table.column_names)


def large_trace(sample, count):
    """Made on first use, and again whenever the sample or the analysis has changed."""
    recording = read_trace(find_sample(sample).trace)
    path = CACHE / f"{sample}-{count}-{recording.manifest.started_ns}-{ANALYSIS_VERSION}.gputrace"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        run, manifest = LongRun(recording, count), replace(recording.manifest, analysis_version=ANALYSIS_VERSION)
        write_compact(path, manifest, chain(run.recorded(), run.derived()), run.ending)
        for outdated in set(CACHE.glob(f"{sample}-{count}-*")) - {path}:
            outdated.unlink()
    return path


if __name__ == "__main__":
    print(large_trace(sys.argv[1], int(sys.argv[2])))
