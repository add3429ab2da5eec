"""What one launch does with some memory, as far as its kernel's machine code tells."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuinspect.analysis.kernel_code.evaluation import sampled_share
from gpuinspect.analysis.kernel_code.facts import KernelFacts, LaunchValues, Touched, Use
from gpuinspect.analysis.kernel_code.signatures import Launch
from gpuinspect.trace.schema import to_rows

CHANGES = Use.WRITE | Use.ATOMIC
TOUCHES = Use.READ | CHANGES
_NEVER_WRITTEN, _NEVER_RACES = 32, 64
ReadCode = Callable[[int], KernelFacts | None]


def span(begin: int, end: int) -> Touched:
    return Touched(np.array([begin], np.uint64), np.array([min(end, 2**64 - 1)], np.uint64))


def first_shared_byte(some: Touched, others: Touched) -> int | None:
    following = np.searchsorted(others.ends, some.starts, "right")
    rows = np.flatnonzero(following < len(others.ends))
    rows = rows[others.starts[following[rows]] < some.ends[rows]]
    return int(max(some.starts[rows[0]], others.starts[following[rows[0]]])) if len(rows) else None


class KernelUse(NamedTuple):
    possible: Use  # through the words that point into that memory
    certain: dict[Use, Touched]  # within it; of a large grid, only a sample
    synchronizes: bool = False
    sampled_share: float = 1.0  # of the grid

    @property
    def is_known(self) -> bool:
        return Use.UNKNOWN not in self.possible

    def may(self, use: Use) -> bool:
        return bool(self.possible & (use | Use.UNKNOWN))

    def does(self, use: Use, begin: int = 0, end: int = 2**64 - 1) -> bool:
        own = (touched for kind, touched in self.certain.items() if kind & use)
        return any(first_shared_byte(touched, span(begin, end)) is not None for touched in own)

    @property
    def verb(self) -> str:
        """Empty if the code does not tell, or it leaves the memory alone."""
        if not self.is_known or not self.may(TOUCHES):
            return ""
        if self.does(CHANGES):
            return "reads and writes" if self.does(Use.READ | Use.ATOMIC) else "writes"
        if not self.may(CHANGES):
            return "reads" if self.certain else "may read"
        return "may read and write" if self.may(Use.READ | Use.ATOMIC) else "may write"


UNKNOWN_USE = KernelUse(Use.UNKNOWN, {})


@lru_cache(64)
def _touches(
    facts: KernelFacts, sizes: tuple[int, ...], words: tuple[tuple[tuple[int, int], int], ...]
) -> dict[Use, Touched]:
    return facts.touches(LaunchValues((sizes[0], sizes[1], sizes[2]), (sizes[3], sizes[4], sizes[5]), dict(words)))


def use_of(facts: KernelFacts | None, launch: Launch, begin: int, end: int) -> KernelUse:
    words = tuple(launch.words.items())
    places = [place for place, word in words if begin <= word < end]
    if not facts or not places:
        return UNKNOWN_USE
    possible, certain = Use.NONE, {}
    for place in places:
        possible |= facts.use(*place)
    for kind, (starts, ends) in (
        _touches(facts, launch.dimensions, words).items() if possible & (TOUCHES | Use.UNKNOWN) else ()
    ):
        if (inside := (ends > begin) & (starts < end)).any():
            certain[kind] = Touched(starts[inside].clip(min=begin), ends[inside].clip(max=end))
    sizes = launch.dimensions
    geometry = LaunchValues((sizes[0], sizes[1], sizes[2]), (sizes[3], sizes[4], sizes[5]), {})
    return KernelUse(possible, certain, facts.synchronizes, sampled_share(facts.steps, geometry))


def learnt_traits(facts: KernelFacts | None, parameters: int) -> list[int]:
    """For each parameter, the `Learnt` bits of the core's model.h."""
    traits = []
    for index in range(parameters):
        uses = [use for use in (facts.uses[index] if facts and index < len(facts.uses) else ()) if use & TOUCHES]
        is_vague = bool(facts and facts.steps and index < len(facts.uses) and Use.UNKNOWN in facts.uses[index])
        traits.append(
            0 if is_vague else _NEVER_RACES if not uses else _NEVER_WRITTEN * (not any(use & CHANGES for use in uses))
        )
    return traits


class KernelCode:
    """During a run it has the code read when a kernel is asked about. Afterwards the trace has the answers."""

    def __init__(self, read: ReadCode | None = None) -> None:
        self._read = read
        self._stored: dict[int, KernelFacts | None] = {}

    def add(self, table: pa.Table) -> None:
        for kernel, text in to_rows(table):
            self._stored[kernel] = None
            with contextlib.suppress(ValueError):
                self._stored[kernel] = KernelFacts.decode(text or "")

    def facts(self, kernel: int) -> KernelFacts | None:
        return self._read(kernel) if self._read else self._stored.get(kernel)

    def was_read(self, kernel: int) -> bool:
        """Whether there was an attempt, which older traces and deep runs lack."""
        return self._read is not None or kernel in self._stored
