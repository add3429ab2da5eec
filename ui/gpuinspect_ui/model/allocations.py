"""The table of buffers, one by one or summed by the line that allocated them."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import numpy as np

from gpuinspect.trace.arrays import Mask, Rows, groups
from gpuinspect.trace.query.holders import role_of
from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Kind
from gpuinspect.wording import counted, format_bytes, format_duration
from gpuinspect_ui.model.buffers import Buffers
from gpuinspect_ui.model.owners import context_label, thread_label
from gpuinspect_ui.model.query import Query
from gpuinspect_ui.model.table import Column, Table, containing, in_order, why_lacking

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Line:
    """What one line of source allocated."""

    stack: int  # one of those that lead there
    count: int
    size: int
    live_count: int
    live_size: int
    largest: int


def sum_by_line(recording: Recording, buffers: Buffers, rows: Rows, live: Mask) -> list[Line]:
    """Those that hold the most come first."""
    by_line: dict[object, list[tuple[int, Rows]]] = {}
    for stack, own in groups(buffers.rows["stack"], rows):
        by_line.setdefault(line_of(recording, stack), []).append((stack, own))
    lines = []
    for members in by_line.values():
        own = np.concatenate([own for _, own in members])
        sizes, kept = buffers.rows["size"][own], live[own]
        totals = len(own), sizes.sum(), kept.sum(), sizes[kept].sum(), sizes.max()
        lines.append(Line(members[0][0], *map(int, totals)))
    return sorted(lines, key=lambda line: (-line.live_size, -line.size))


def line_of(recording: Recording, stack: int) -> tuple[str, str] | None:
    location = recording.catalog.location(stack)
    return (location.file, recording.catalog.place(stack)) if location else None


def _label_columns(recording: Recording, buffers: Buffers) -> list[Column]:
    rows, names = buffers.rows, recording.catalog.names
    return [
        Column("Role", rows["role"], lambda role: role_of(role).label),
        Column(
            "Tensor or module", np.where(rows["tensor"], rows["tensor"], rows["module"]), lambda i: names.get(i, "")
        ),
    ]


def _columns(recording: Recording, buffers: Buffers, live: Mask, unfreed: str) -> list[Column]:
    rows, catalog = buffers.rows, recording.catalog
    lifetimes = rows["end"] - rows["start"]
    lifetimes[live] = _NEVER
    return [
        Column("Buffer", rows["id"], lambda buffer: f"#{buffer}", searched=False),
        Column("Size", rows["size"], format_bytes, numeric=True),
        Column("Kind", rows["kind"], lambda kind: Kind(kind).label, symbols="kind"),
        *(_label_columns(recording, buffers) if buffers.has_roles else ()),
        Column("Allocated at", rows["stack"], catalog.place),
        Column("Thread", rows["thread"], lambda thread: thread_label(recording, thread)),
        Column("Context", rows["context"], lambda key: context_label(recording, key).replace("context ", "")),
        Column("Lifetime", lifetimes, lambda time: unfreed if time == _NEVER else format_duration(time), True, False),
        Column("From", rows["api"], lambda api: catalog.names.get(api, "unknown")),
        Column("Address", rows["address"], lambda address: hex(address) if address else "unknown", searched=False),
        Column("Remark", rows["remark"], buffers.remarks.__getitem__),
    ]


def _line_columns(recording: Recording, lines: list[Line], of_segments: bool) -> list[Column]:
    def field(name: str) -> Rows:
        return np.array([getattr(line, name) % 2**63 for line in lines], np.int64)

    catalog = recording.catalog
    return [
        Column("Allocated at", field("stack"), catalog.place),
        Column("Reserved" if of_segments else "Allocated", field("live_size"), format_bytes, numeric=True),
        Column("Live buffers", field("live_count"), "{:,}".format, numeric=True),
        Column("In all", field("size"), format_bytes, numeric=True),
        Column("Buffers", field("count"), "{:,}".format, numeric=True),
        Column("Largest", field("largest"), format_bytes, numeric=True),
        Column("Source", field("stack"), lambda stack: catalog.source_line(catalog.location(stack)).strip()),
    ]


def _matching(recording: Recording, buffers: Buffers, columns: list[Column], live: Mask, word: str) -> Mask:
    rows = buffers.rows
    with contextlib.suppress(ValueError, OverflowError):
        if word.startswith("#"):
            return np.equal(rows["id"], np.uint64(word[1:]))
        if word.startswith("0x"):
            address = np.uint64(int(word, 16))
            return (rows["address"] <= address) & (address - rows["address"] < rows["size"])
    if word == "live":
        return live

    def whole_stack(stack: int) -> str:
        return " ".join(f"{frame.function} {frame.place}" for frame in recording.catalog.frames(stack))

    return containing([*columns, Column("", rows["stack"], whole_stack)], word)


def list_allocations(recording: Recording, buffers: Buffers, query: Query) -> Table:
    arrangement, moment, rows = query.allocations, query.moment, buffers.rows
    listed = ~buffers.is_block if query.segments else buffers.is_held
    live = np.equal(rows["end"], NO_TIME) if moment is None else buffers.live_at(moment)
    columns = _columns(recording, buffers, live, "live" if recording.live or moment is not None else "not freed")
    selected, why_empty = listed & query.owner.mask(rows), "The selected owner allocated nothing."
    if moment is not None and selected.any():
        selected, why_empty = selected & (rows["start"] <= moment), "Nothing was allocated before the time cursor."
    # A list that grows is often freed as the program ends, so a range is judged at its own end.
    counted_live = buffers.live_at(query.stretch[1]) if query.stretch and moment is None else live
    if query.stretch and selected.any():
        selected &= counted_live & (rows["start"] >= query.stretch[0]) & (rows["start"] <= query.stretch[1])
        until = "its end" if moment is None else "the time cursor"
        why_empty = f"Nothing that was allocated in the selected time range was left at {until}."
    for word in arrangement.text.casefold().split() if selected.any() else ():
        selected, why_empty = (
            selected & _matching(recording, buffers, columns, live, word),
            "No allocation matches the filter.",
        )
    if not listed.any():
        why_empty = why_lacking(recording, "allocations") or "No allocation was observed."
    shown = np.flatnonzero(selected)
    kept = rows["size"][selected & counted_live]
    word = "reserved" if query.segments else "allocated"
    summary = (
        f"{format_bytes(int(kept.sum()))} {word} in {counted(len(kept), 'buffer')}"
        + " at the end" * (moment is None and not recording.live)
        if len(kept)
        else "all freed" * (len(shown) > 0)
    )
    if query.stretch and len(kept):  # little room is left beside the range's chip
        unfreed = int(rows["size"][selected & live].sum()) if moment is None and not recording.live else 0
        summary = f"{format_bytes(unfreed)} never freed" if unfreed else f"{format_bytes(int(kept.sum()))} in all"
    facts = summary, why_empty, len(shown), int(np.count_nonzero(listed))
    if arrangement.grouped:
        columns = _line_columns(recording, sum_by_line(recording, buffers, shown, counted_live), query.segments)
        shown = in_order(columns, np.arange(len(columns[0].values)), arrangement)
        return Table(columns, shown, "line", columns[0].values, *facts)
    shown = in_order(columns, shown, arrangement)
    return Table(columns, shown, "buffer", rows["id"], *facts)
