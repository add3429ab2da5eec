"""Orders blocks so that each comes after those that lead to it, and a loop's blocks stay together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpuinspect.analysis.kernel_code.sass.flow import Flow
from gpuinspect.analysis.kernel_code.sass.limits import Deadline, Unanalysable

_DEEPEST_NESTING = 32


class Loop(NamedTuple):
    head: int
    blocks: frozenset[int]
    body: list[int | Loop]  # starts with the head


def _components(flow: Flow, start: int, within: frozenset[int]) -> Iterator[list[int]]:
    """Tarjan's strongly connected components, last first. Each starts with the block by which it was entered."""
    found_at, lowest, open_blocks = {start: 0}, {start: 0}, [start]
    path = [(start, iter(flow[start].successors))]
    while path:
        block, successors = path[-1]
        for successor in successors:
            if successor in within and successor not in found_at:
                found_at[successor] = lowest[successor] = len(found_at)
                open_blocks.append(successor)
                path.append((successor, iter(flow[successor].successors)))
                break
            if successor in within and successor in lowest:
                lowest[block] = min(lowest[block], found_at[successor])
        else:
            path.pop()
            if path:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[block])
            if lowest[block] == found_at[block]:
                component = [open_blocks.pop()]
                while component[-1] != block:
                    component.append(open_blocks.pop())
                for member in component:
                    del lowest[member]
                yield component[::-1]


def _order(flow: Flow, start: int, within: frozenset[int], depth: int, deadline: Deadline) -> list[int | Loop]:
    deadline.check()
    if depth > _DEEPEST_NESTING:
        raise Unanalysable("loops are nested too deeply")
    ordered: list[int | Loop] = []
    for component in _components(flow, start, within):
        head, blocks = component[0], frozenset(component)
        if len(blocks) > 1 or (head in within and head in flow[head].successors):
            ordered.append(Loop(head, blocks, _order(flow, head, blocks - {head}, depth + 1, deadline)))
        else:
            ordered.append(head)
    return ordered[::-1]


def nested_order(flow: Flow, deadline: Deadline) -> list[int | Loop]:
    return _order(flow, 0, frozenset(range(len(flow))), 0, deadline)


def flattened(order: list[int | Loop]) -> Iterator[int]:
    for item in order:
        yield from flattened(item.body) if isinstance(item, Loop) else (item,)
