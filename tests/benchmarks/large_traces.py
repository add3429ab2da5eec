"""Makes large traces by repeating the middle of a real recording, and keeps them in the user's cache folder.

python tests/benchmarks/large_traces.py torch_training 1000000     # prints the trace's path
"""

import os
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuinspect.analysis import ANALYSIS_VERSION, Analyzer
from gpuinspect.samples import find_sample
from gpuinspect.trace.events import Flag, Op
from gpuinspect.trace.reader import read_trace
from gpuinspect.trace.schema import TABLES
from gpuinspect.trace.writer import write_compact

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuinspect-benchmarks"
_REPEATED = ("samples", "ranges", "gpu_times", "events")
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


def repeated(recording, count):
    """The recorded tables, in chunks, of a run that has `count` events or a few more."""
    whole = recording.table("events")
    events = whole.to_pylist()
    quiet = list(_quiet_rows(events))
    first, last = (next(row for row in quiet if row >= len(events) * share) for share in (0.35, 0.75))
    begin, end = events[first]["start"], max(event["end"] for event in events[:last])
    calls = [event["correlation"] for event in events[first:last] if event["correlation"]]
    parts = {"events": (whole[:first], whole[first:last], whole[last:])}
    for name in _REPEATED[:-1]:
        key, low, high = ("correlation", min(calls), max(calls)) if name == "gpu_times" else ("", begin, end)
        early, late = pc.field(key or TABLES[name].time) < low, pc.field(key or TABLES[name].time) > high
        parts[name] = tuple(recording.table(name).filter(test) for test in (early, ~early & ~late, late))
    way_back = pa.Table.from_pylist(_way_back(events, first, last), whole.schema)
    loop = {name: tables[1] for name, tables in parts.items()}
    loop["events"] = pa.concat_tables([loop["events"], way_back]).combine_chunks()
    repeats = max(0, -(-(count - len(events)) // loop["events"].num_rows))

    # Each repeat runs at a pace of its own, or times would compress far better than real ones.
    paces = np.append(np.random.default_rng(0).uniform(1, 1.05, repeats), 1)
    delays = np.append(0, np.cumsum(paces * (end - begin + _SEAM))).astype(np.int64)
    rows = Counter()

    def shifted(name, table, numbers):
        table = pa.concat_tables([table] * len(numbers)).combine_chunks()
        number = np.repeat(numbers, table.num_rows // len(numbers))
        columns = {
            column: begin + delays[number] + ((table[column].to_numpy() - begin) * paces[number]).astype(np.int64)
            for column in {"start", "end", "time"} & set(table.column_names)
        }
        if "correlation" in table.column_names:
            own = table["correlation"].to_numpy()
            columns["correlation"] = np.where(own, own + number * (max(calls) - min(calls) + 1), 0)
        if name == "events":
            columns["seq"] = events[first]["seq"] + rows[name] + np.arange(table.num_rows)
            rows[name] += table.num_rows
        return name, with_columns(table, **columns)

    for name, spec in TABLES.items():
        if not spec.derived and name not in _REPEATED:
            table = recording.table(name)
            yield name, with_columns(table, end=table["end"].to_numpy() + delays[-2]) if name == "processes" else table
    yield from ((name, parts[name][0]) for name in _REPEATED)
    step = max(1, _BATCH_EVENTS // loop["events"].num_rows)
    for offset in range(0, repeats, step):
        yield from (shifted(name, loop[name], np.arange(offset, min(offset + step, repeats))) for name in _REPEATED)
    yield from (shifted(name, pa.concat_tables(parts[name][1:]), np.array([repeats])) for name in _REPEATED)


def analysed(chunks):
    """The chunks and what is derived from them, in the order in which the collector would write them."""
    analyzer, time, processes = Analyzer(), 0, set()
    for name, table in chunks:
        yield name, table
        analyzer.add(name, table)
        if name == "events" and table.num_rows:
            time = table["end"][-1].as_py()
            processes.update(table["process"].unique().to_pylist())
            yield from analyzer.take_changes(time).items()
    for process in processes:
        analyzer.end_process(process)
    yield from analyzer.take_changes(time).items()


def large_trace(sample, count):
    """Made on first use, and again whenever the sample or the analysis has changed."""
    recording = read_trace(find_sample(sample).trace)
    path = CACHE / f"{sample}-{count}-{recording.manifest.started_ns}-{ANALYSIS_VERSION}.gputrace"
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        duration = next(table["end"][0].as_py() for name, table in repeated(recording, count) if name == "processes")
        manifest = replace(recording.manifest, analysis_version=ANALYSIS_VERSION)
        ending = replace(recording.ending, duration=duration)
        write_compact(path, manifest, analysed(repeated(recording, count)), ending)
        for outdated in set(CACHE.glob(f"{sample}-{count}-*")) - {path}:
            outdated.unlink()
    return path


if __name__ == "__main__":
    print(large_trace(sys.argv[1], int(sys.argv[2])))
