"""The kernels and copies inside graph replays. A replay that was timed as a whole is a single row of `work`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gpuinspect.trace.arrays import groups, groups_by, taken
from gpuinspect.trace.events import Op
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction

COUNTED = ("op", "direction", "size", "graph")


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

    def total(self, recording: Recording, op: Op, direction: Direction | None = None) -> tuple[int, int]:
        """How much work of that kind ran, the nodes of replays included, and its bytes."""
        parts = [(self, 1)]
        if self.replays:
            parts += [(nodes, self.replays[graph]) for graph, nodes in graph_contents(recording).items()]
        count = size = 0
        for counts, runs in parts:
            for key in counts.rows:
                if key[0] == op and direction in (None, key[1]):
                    count, size = count + runs * counts.rows[key], size + runs * counts.sizes[key]
        return count, size % 2**64


def graph_contents(recording: Recording) -> dict[int, WorkCounts]:
    """What one replay of each graph holds."""

    def with_nodes(known: dict[int, WorkCounts], nodes: Columns) -> dict[int, WorkCounts]:
        added = groups(nodes["graph"])
        return known | {graph: known.get(graph, WorkCounts()).plus(taken(nodes, own)) for graph, own in added}

    return recording.fold("contents", "graph_nodes", COUNTED, with_nodes, {})


def count_work(recording: Recording, op: Op, direction: Direction | None = None) -> tuple[int, int]:
    """How much work of that kind ran, the nodes of replays included, and its bytes."""
    return recording.fold("counts", "work", COUNTED, WorkCounts.plus, WorkCounts()).total(recording, op, direction)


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
