"""Real recordings, changed into what no sample has: personal names, markup, and thousands of findings."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from gpuinspect.opening import open_trace
from gpuinspect.samples import find_sample
from gpuinspect.trace.schema import TABLES, from_rows

MARKUP = '<b>&"x'


def sample(name):
    return open_trace(find_sample(name).trace)


def with_tables(recording, **tables):
    return replace(recording, chunks={**recording.chunks, **{name: [table] for name, table in tables.items()}})


def with_output(recording, *pieces):
    return with_tables(recording, output=from_rows("output", [(0, 1, piece) for piece in pieces]))


def with_findings(recording, findings):
    rows = [(found.id, found.time, found.rule, found.severity, found.encode()) for found in findings]
    return with_tables(recording, findings=from_rows("findings", rows))


def renamed(recording, old, new):
    """Wherever the trace has the text."""

    def change(value, column=""):
        if isinstance(value, list):
            return [change(item) for item in value]
        return (
            value.replace(old, new.replace('"', '\\"') if column == "json" else new)
            if isinstance(value, str)
            else value
        )

    tables = {}
    for name, spec in TABLES.items():
        table = recording.table(name)
        for index, field in enumerate(spec.schema):
            if field.type in (pa.string(), pa.list_(pa.string())):
                values = [change(value, field.name) for value in table[field.name].to_pylist()]
                table = table.set_column(index, field, pa.array(values, field.type))
        tables[name] = table
    manifest = recording.manifest
    manifest = replace(manifest, command=change(manifest.command), directory=change(manifest.directory))
    return replace(with_tables(recording, **tables), manifest=manifest)


def crowded(recording, count):
    """Copies of the first finding, spread over the run, and then the others."""
    first, *others = recording.findings
    copies = [
        replace(first, id=1000 + index, places=(replace(first.places[0], time=time), *first.places[1:]))
        for index, time in enumerate(range(0, recording.duration, recording.duration // count))
    ]
    return with_findings(recording, [*copies[: count - len(others)], *others])


def run_with_an_argument():
    """`./mapped_read_before_sync bug`. No sample takes one."""
    return open_trace(Path(__file__).parents[1] / "recordings/mapped_read_before_sync.bug.gputrace")
