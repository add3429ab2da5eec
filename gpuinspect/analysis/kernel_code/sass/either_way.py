"""Finds the accesses that both sides of a branch make, which are certain even if its outcome is unknown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuinspect.analysis.kernel_code.sass.expressions import Value
from gpuinspect.analysis.kernel_code.sass.flow import Block
from gpuinspect.analysis.kernel_code.sass.instructions import opposite
from gpuinspect.analysis.kernel_code.steps import Op, Step


class Access(NamedTuple):
    op: Op
    base: Value
    offset: int
    size: int

    def step(self, condition: Value) -> Step:
        return Step(self.op, (condition, self.base), (self.offset, self.size))


@dataclass
class BlockAccesses:
    block: Block
    condition: Value
    # By guard, for as long as that predicate keeps its value. The empty guard always holds.
    guarded: dict[str, set[Access]] = field(default_factory=lambda: defaultdict(set))
    on_both_sides: set[Access] = field(default_factory=set)

    def add(self, guard: str, access: Access) -> None:
        self.guarded[guard].add(access)
        if guard and access in self.guarded.get(opposite(guard), ()):
            self.on_both_sides.add(access)

    def forget_guard(self, predicate: str) -> None:
        self.guarded.pop(predicate, None)
        self.guarded.pop(opposite(predicate), None)

    def ways_out(self) -> Iterator[tuple[int | None, set[Access]]]:
        """Where each leads, and the guarded accesses that a thread which takes it has made."""
        conditions = self.block.conditions or ()
        guard = conditions[0] if len(conditions) == 1 else None
        for target in self.block.targets or (None,):
            yield target, self.guarded[guard] if guard else set()
        if self.block.next is not None:
            yield self.block.next, self.guarded[opposite(guard)] if guard else set()


def accesses_either_way(executed: dict[int, BlockAccesses]) -> Iterator[Step]:
    """The blocks are those of one turn of a loop, or outside all loops, in the order of execution."""
    # What is sure to follow each block's start, and from which block on that is so.
    ahead: dict[int | None, dict[Access, int]] = {}
    for number, made in reversed(executed.items()):
        first, *others = (ahead.get(target, {}) | dict.fromkeys(own, number) for target, own in made.ways_out())
        common = {access: since for access, since in first.items() if all(access in way for way in others)}
        new = {access for access, since in common.items() if any(way[access] != since for way in others)}
        new |= made.on_both_sides
        ahead[number] = common | dict.fromkeys(new | made.guarded[""], number)
        for access in sorted(new, key=lambda access: (access.op.value, access[1:])):
            yield access.step(made.condition)
