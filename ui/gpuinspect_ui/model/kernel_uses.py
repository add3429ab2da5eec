"""What kernels do with a buffer, as far as the trace has their machine code."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuinspect.analysis.kernel_code.facts import Use
from gpuinspect.analysis.kernel_code.knowledge import CHANGES, KernelCode, use_of
from gpuinspect.analysis.kernel_code.signatures import Launch, Signatures
from gpuinspect.trace.arrays import Rows
from gpuinspect.trace.memo import remember
from gpuinspect.trace.query.event_list.origins import NO_ORIGIN, EventReader, origins_of_work
from gpuinspect.trace.query.graph_replay import SOURCE, Dependency, Node, Pointer
from gpuinspect.trace.recording import Recording

NEVER, MAYBE, SURELY = range(3)
_MOST_EVALUATED = 60  # launches. Each further one gets only the upper bound, which takes no time


class Effect(NamedTuple):
    """Each is NEVER, MAYBE or SURELY."""

    reads: int = NEVER
    writes: int = NEVER

    @property
    def verb(self) -> str:
        if self.reads == self.writes:
            return ("ignores", "may read and write", "reads and writes")[self.reads]
        verbs = (self.reads, ("", "may read", "reads")), (self.writes, ("", "may write", "writes"))
        return " and ".join(words[level] for level, words in sorted(verbs, reverse=True) if level)

    @staticmethod
    def of_all(effects: Iterable[Effect | None]) -> Effect | None:
        """What those that are known add up to. Memory counts as ignored only if all are known."""
        every = list(effects)
        both = Effect(*(max((own[side] for own in every if own), default=NEVER) for side in range(2)))
        return both if any(both) or (every and None not in every) else None


def _stored_code(recording: Recording) -> KernelCode:
    code = KernelCode()
    code.add(recording.table("kernel_code"))
    return code


class KernelEffects:
    """For one story."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self.signatures = recording, Signatures(recording.catalog)
        chunks = [recording.chunks.get("kernel_code")]
        self._code = remember(recording.memo, "kernels' facts", chunks, lambda: _stored_code(recording))
        self._known: dict[tuple[int, bytes, int, int], Effect | None] = {}

    def of_launch(self, kernel: int, payload: bytes, address: int, size: int) -> Effect | None:
        if not (facts := self._code.facts(kernel)):
            return None
        if (key := (kernel, payload, address, size)) not in self._known:
            facts = facts if len(self._known) < _MOST_EVALUATED else replace(facts, steps=())
            use = use_of(facts, Launch(self.signatures[kernel], payload), address, address + size)
            levels = (SURELY if use.does(kind) else MAYBE * use.may(kind) for kind in (Use.READ | Use.ATOMIC, CHANGES))
            effect = Effect(*levels)
            self._known[key] = effect if use.is_known or SURELY in effect else None
        return self._known[key]

    def payloads(self, rows: Rows) -> dict[int, bytes]:
        """Of those rows of `work` whose kernels' code is known."""
        recording = self._recording
        rows = rows[
            np.array([bool(self._code.facts(kernel)) for kernel in recording.work["kernel"][rows].tolist()], bool)
        ]
        origins = origins_of_work(recording, rows)
        if not (known := origins != NO_ORIGIN).any():
            return {}
        payloads = EventReader(recording).read(origins[known])["payload"].to_pylist()
        return {row: payload or b"" for row, payload in zip(rows[known].tolist(), payloads, strict=True)}

    def of_node(self, node: Node, pointer: Pointer, memory: Dependency) -> Effect | None:
        if pointer.parameter >= 0:
            return self.of_launch(node.kernel, node.payload, memory.address, memory.size)
        return Effect(reads=SURELY) if pointer.parameter == SOURCE else Effect(writes=SURELY)

    def of_graph(self, memory: Dependency) -> tuple[Effect | None, bool]:
        """With whether some nodes may do more."""
        effects = [self.of_node(node, pointer, memory) for node, pointer in memory.uses]
        effect = Effect.of_all(effects)
        return effect, effect is None or (None in effects and effect != Effect(SURELY, SURELY))
