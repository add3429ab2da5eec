"""The kernels and copies inside graph replays. A replay that was timed as a whole is a single row of `work`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.events import Op
from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Direction


def count_work(recording: Recording, op: Op, direction: Direction | None = None) -> tuple[int, int]:
    """How much work of that kind ran, the nodes of replays included, and its bytes."""

    def matching(table: str) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        rows = recording.columns(table, "op", "size", *["direction"] * (direction is not None))
        selected = (rows["op"] == op) & (direction is None or rows["direction"] == direction)
        return selected, rows["size"][selected]

    _, sizes = matching("work")
    nodes, node_sizes = matching("graph_nodes")
    if not len(node_sizes):
        return len(sizes), int(sizes.sum())
    work = recording.columns("work", "op", "graph")
    replayed = np.sort(work["graph"][work["op"] == Op.GRAPH_LAUNCH])
    graphs = recording.columns("graph_nodes", "graph")["graph"][nodes]
    runs = (np.searchsorted(replayed, graphs, "right") - np.searchsorted(replayed, graphs)).astype(np.uint64)
    return len(sizes) + int(runs.sum()), int(sizes.sum()) + int((node_sizes * runs).sum())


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
