"""The kernels and copies inside graph replays. A replay that was timed as a whole is a single row of `work`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.arrays import Mask, Rows, groups, groups_by, taken
from gpuinspect.trace.events import Op
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction
from gpuinspect.wording import counted, listed

COUNTED = ("op", "direction", "size", "graph")
_NOUNS = {
    Op.LAUNCH: ("kernel", "kernels"),
    Op.COPY: ("copy", "copies"),
    Op.MEMSET: ("memset", "memsets"),
    Op.HOST_FUNCTION: ("host function", "host functions"),
}


@dataclass(frozen=True)
class WorkCounts:
    """Rows of work by operation and direction, with their bytes, and replays by graph."""

    rows: Counter[tuple[int, ...]] = field(default_factory=Counter)
    sizes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    replays: Counter[int] = field(default_factory=Counter)

    def plus(self, work: Columns) -> WorkCounts:
        """`work` has the COUNTED columns."""
        counts = WorkCounts(self.rows.copy(), self.sizes.copy(), self.replays.copy())
        for key, rows in groups_by(work["op"], work["direction"]):
            counts.rows[key] += len(rows)
            counts.sizes[key] += int(work["size"].take(rows).sum())
            if key[0] == Op.GRAPH_LAUNCH:
                counts.replays.update({graph: len(own) for graph, own in groups(work["graph"].take(rows))})
        return counts

    def total(self, op: Op, direction: Direction | None = None) -> tuple[int, int]:
        """How many rows are of that kind, and their bytes."""
        keys = [key for key in self.rows if key[0] == op and direction in (None, key[1])]
        return sum(self.rows[key] for key in keys), sum(self.sizes[key] for key in keys) % 2**64

    def with_nodes(self, recording: Recording) -> WorkCounts:
        """As if each node of each replay were a row, and the replay none."""
        counts = WorkCounts(self.rows.copy(), self.sizes.copy())
        for graph, runs in self.replays.items():
            nodes = graph_contents(recording, graph)
            counts.rows.update({key: runs * count for key, count in nodes.rows.items()})
            counts.sizes.update({key: runs * size for key, size in nodes.sizes.items()})
        for key in [key for key in counts.rows if key[0] == Op.GRAPH_LAUNCH]:
            del counts.rows[key]
        return counts


def graph_contents(recording: Recording, graph: int) -> WorkCounts:
    """What one replay holds."""

    def with_nodes(known: dict[int, WorkCounts], nodes: Columns) -> dict[int, WorkCounts]:
        added = groups(nodes["graph"])
        return known | {key: known.get(key, WorkCounts()).plus(taken(nodes, own)) for key, own in added}

    contents = recording.fold("contents", "graph_nodes", COUNTED, with_nodes, dict[int, WorkCounts]())
    return contents.get(graph, WorkCounts())


def graph_title(recording: Recording, graph: int) -> str:
    """As in "graph of 1,000 kernels and 2 copies"."""
    contents = graph_contents(recording, graph)
    return title_of_nodes({op: contents.total(op)[0] for op in _NOUNS})


def title_of_nodes(counts: Mapping[int, int]) -> str:
    """From how many there are of each operation."""
    parts = [counted(counts[op], *nouns) for op, nouns in _NOUNS.items() if counts.get(op)]
    return f"graph of {listed(parts)}" if parts else "graph"


def describes_graph(ops: NDArray[np.uint8]) -> Mask:
    """Such events come along with a call, and are none themselves. The steps of a definition are marked as void."""
    found: Mask = (ops == Op.GRAPH_DEFINE) | (ops == Op.GRAPH_DESTROY)
    return found


def count_rows(recording: Recording, rows: Rows) -> WorkCounts:
    """Of some rows of `Recording.work`, with the nodes of replays."""
    return WorkCounts().plus({name: recording.work[name][rows] for name in COUNTED}).with_nodes(recording)


def count_work(recording: Recording, op: Op, direction: Direction | None = None) -> tuple[int, int]:
    """How much work of that kind ran, the nodes of replays included, and its bytes."""
    counts = recording.fold("counts", "work", COUNTED, WorkCounts.plus, WorkCounts())
    return counts.with_nodes(recording).total(op, direction)


def work_with_nodes(recording: Recording, op: Op) -> Columns:
    """The rows of `Recording.work` with that operation, and one for each such node of each replay, with no GPU time."""
    work, nodes = recording.work, recording.columns("graph_nodes")
    own = np.flatnonzero(nodes["op"] == op)
    if not len(own):
        selected = np.flatnonzero(work["op"] == op)
        return {name: column[selected] for name, column in work.items()}
    own = own[np.argsort(nodes["graph"][own], kind="stable")]
    selected = np.flatnonzero((work["op"] == op) | (work["op"] == Op.GRAPH_LAUNCH))
    is_replay = work["op"][selected] == Op.GRAPH_LAUNCH
    first, last = (np.searchsorted(nodes["graph"][own], work["graph"][selected], side) for side in ("left", "right"))
    counts = np.where(is_replay, last - first, 1)
    rows = {name: np.repeat(column[selected], counts) for name, column in work.items()}
    is_node = np.repeat(is_replay, counts)
    node = own[(np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(len(is_node)))[is_node]]
    for name in nodes.keys() - {"stack", "stream"}:
        rows[name][is_node] = nodes[name][node]
    rows["stream"][is_node] = np.where(nodes["stream"][node], nodes["stream"][node], rows["stream"][is_node])
    rows["gpu_start"][is_node] = rows["gpu_end"][is_node] = NO_TIME
    return rows
