"""Bytes by call path, as a tree: the flame graph, and the top-down and bottom-up tables."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuinspect.trace.arrays import Integers, Rows, distinct
from gpuinspect.trace.call_paths import call_path, frame_label
from gpuinspect.trace.catalog import Catalog, Frame
from gpuinspect.trace.query.holders import Holding
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import format_bytes

ROOT = 0
_EVERYTHING = Frame("all", "", None, "", 0, "library")
_UNKNOWN = Frame("no stack", "", None, "", 0, "library")


class _Paths:
    """The nodes of all stacks seen so far. They only grow, so a node keeps its number while the cursor moves."""

    def __init__(self, folded: bool, inverted: bool) -> None:
        self._folded, self._inverted = folded, inverted
        self.frames, self.parents = [_EVERYTHING], [ROOT]
        self._nodes: dict[tuple[int, Frame], int] = {}
        self._paths: dict[int, Rows] = {}
        self._lock = threading.Lock()

    def of(self, catalog: Catalog, stack: int) -> Rows:
        """From the root down."""
        with self._lock:
            if stack not in self._paths:
                frames = call_path(catalog.frames(stack), self._folded) or [_UNKNOWN]
                nodes = [ROOT]
                for frame in reversed(frames) if self._inverted else frames:
                    nodes.append(self._child(nodes[-1], frame))
                self._paths[stack] = np.array(nodes, np.intp)
            return self._paths[stack]

    def _child(self, parent: int, frame: Frame) -> int:
        """An unrolled or inlined line has several addresses."""
        key = parent, Frame(frame.function, frame.file, frame.line, "", 0, "") if frame.line else frame
        if key not in self._nodes:
            self._nodes[key] = len(self.frames)
            self.frames.append(frame)
            self.parents.append(parent)
        return self._nodes[key]


class Cell(NamedTuple):
    """A box of a flame graph. Its place is in shares of the width."""

    node: int
    depth: int
    left: float
    width: float


@dataclass(frozen=True, eq=False)
class CallTree:
    frames: list[Frame]  # by node
    parents: Rows
    bytes: Integers
    buffers: Integers
    _stacks: list[int]
    _paths: list[Rows]  # of those

    def label(self, node: int) -> str:
        return frame_label(self.frames[node])

    def caption(self, node: int, is_roomy: bool) -> str:
        """For its box in a flame graph. A script's top level has no name but its line."""
        frame = self.frames[node]
        if is_roomy:
            return f"{format_bytes(int(self.bytes[node]))}  {self.label(node)}"
        return f"line {frame.line}" if frame.function == "<module>" and not frame.cell else self.label(node)

    @cached_property
    def _by_parent(self) -> tuple[Rows, Rows]:
        nodes = np.flatnonzero(self.buffers[1:]) + 1
        nodes = nodes[np.lexsort((-self.bytes[nodes], self.parents[nodes]))]
        return nodes, np.searchsorted(self.parents[nodes], np.arange(len(self.parents) + 1))

    def children(self, node: int) -> list[int]:
        """The largest first."""
        nodes, bounds = self._by_parent
        return list(nodes[bounds[node] : bounds[node + 1]].tolist())

    def has(self, node: int) -> bool:
        return node < len(self.buffers) and bool(self.buffers[node])

    def lineage(self, node: int) -> list[int]:
        """From the root down to it."""
        nodes = [node]
        while nodes[-1] != ROOT:
            nodes.append(int(self.parents[nodes[-1]]))
        return nodes[::-1]

    def stacks_through(self, node: int) -> list[int]:
        """The largest first."""
        depth = len(self.lineage(node)) - 1
        own = [(stack, path) for stack, path in zip(self._stacks, self._paths, strict=True) if node in path[depth:][:1]]
        return [stack for stack, path in sorted(own, key=lambda entry: -self.bytes[entry[1][-1]])]

    def cells(self, top: int = ROOT, narrowest: float = 0.001) -> Iterator[Cell]:
        """`top` fills the width, at depth 0."""
        total, waiting = max(int(self.bytes[top]), 1), [Cell(top, 0, 0.0, 1.0)]
        while waiting:
            yield (cell := waiting.pop())
            left = cell.left
            for child in self.children(cell.node):
                if (width := int(self.bytes[child]) / total) < narrowest:
                    break
                waiting.append(Cell(child, cell.depth + 1, left, width))
                left += width


def call_tree(recording: Recording, holding: Holding, folded: bool = False, inverted: bool = False) -> CallTree:
    """`inverted` puts the allocating lines first, and their callers below them."""
    paths: _Paths = recording.memo.setdefault(("call paths", folded, inverted), _Paths(folded, inverted))
    stacks, sizes, counts = _by_stack(holding)
    own = [paths.of(holding.catalog, stack) for stack in stacks]
    nodes, lengths = np.concatenate([np.zeros(0, np.intp), *own]), [len(path) for path in own]
    parents = np.array(paths.parents, np.intp)

    def totals(by_stack: np.typing.NDArray[Any]) -> Integers:
        return np.bincount(nodes, np.repeat(by_stack, lengths), len(parents)).astype(np.int64)

    return CallTree(paths.frames, parents, totals(sizes), totals(counts), stacks, own)


def _by_stack(holding: Holding) -> tuple[list[int], np.typing.NDArray[Any], np.typing.NDArray[Any]]:
    """Each stack, with its bytes and its number of buffers."""
    stacks = holding.rows["stack"]
    known = distinct(stacks) if stacks.max(initial=0) > len(stacks) else None  # too sparse to count by id
    codes = stacks.astype(np.intp) if known is None else np.searchsorted(known, stacks)
    counts = np.bincount(codes)
    used = np.flatnonzero(counts)
    return (used if known is None else known).tolist(), np.bincount(codes, holding.rows["size"])[used], counts[used]
