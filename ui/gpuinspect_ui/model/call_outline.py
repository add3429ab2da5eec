"""A call tree as a short indented list, for the details."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from gpuinspect.trace.catalog import Frame
from gpuinspect.trace.query.call_tree import ROOT, CallTree
from gpuinspect.wording import counted

_MOST_ENTRIES, _LEAST_SHARE = 60, 0.02


class Call(NamedTuple):
    depth: int  # it grows only where the tree branches
    label: str
    size: int | None = None  # None if it is that of the call above
    frame: Frame | None = None
    stack: int = 0  # the largest through it


def _calls_below(tree: CallTree, node: int, depth: int) -> Iterator[Call]:
    while len(children := tree.children(node)) == 1 and node != ROOT and tree.bytes[children[0]] == tree.bytes[node]:
        node = children[0]
        # A library's own chain of calls tells little until it branches or ends.
        if tree.frames[node].owner == "user" or len(tree.children(node)) != 1:
            yield Call(depth, tree.label(node), None, tree.frames[node], tree.stacks_through(node)[0])
    large = [child for child in children if tree.bytes[child] >= _LEAST_SHARE * tree.bytes[ROOT]]
    large = large if len(children) > len(large) + 1 else children
    depth += node != ROOT
    for child in large:
        yield Call(depth, tree.label(child), int(tree.bytes[child]), tree.frames[child], tree.stacks_through(child)[0])
        yield from _calls_below(tree, child, depth)
    if small := children[len(large) :]:
        yield Call(depth, counted(len(small), "smaller call"), int(tree.bytes[small].sum()))


def outline(tree: CallTree) -> list[Call]:
    calls = list(islice(_calls_below(tree, ROOT, 0), _MOST_ENTRIES + 1))
    return calls if len(calls) <= _MOST_ENTRIES else [*calls[:-1], Call(0, "… Holders shows the whole tree")]
