"""The parts of a snapshot that the next one may use again."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuinspect.trace.recording import Recording

Part = TypeVar("Part")


def rest_after(seconds: float) -> float:
    """How long something may stay as it is while a program runs, if bringing it up to date takes that long."""
    return max(10 * seconds, min(100 * seconds, 1.0))


@dataclass(frozen=True)
class _Known:
    part: Any
    choices: object
    recording: weakref.ref[Recording]
    seconds: float  # that it took to make
    fresh_until: float


class Parts:
    """Each part is kept with the choices that it depends on."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}

    def get(self, recording: Recording, name: str, compute: Callable[[], Part], *choices: object) -> Part:
        """Made again for every moment of a recording."""
        known = self._known.get(name)
        return self._get(known is not None and known.recording() is recording, recording, name, compute, choices)

    def get_lasting(self, recording: Recording, name: str, compute: Callable[[], Part], *choices: object) -> Part:
        """For a part that depends on nothing but its choices."""
        return self._get(True, recording, name, compute, choices)

    def get_paced(self, recording: Recording, name: str, compute: Callable[[], Part], *choices: object) -> Part:
        """For a part whose cost grows with the run, such as a sorted table.

        While a program runs it may lag behind, so that it takes a tenth of the time at most.
        """
        known = self._known.get(name)
        is_fresh = known is not None and (
            known.recording() is recording or (recording.live and time.monotonic() < known.fresh_until)
        )
        return self._get(is_fresh, recording, name, compute, choices)

    def _get(
        self, is_fresh: bool, recording: Recording, name: str, compute: Callable[[], Part], choices: object
    ) -> Part:
        known = self._known.get(name)
        if not (known and is_fresh and known.choices == choices):
            began = time.thread_time()
            made, seconds = compute(), time.thread_time() - began
            # The quicker of two, since the first time also decodes the columns.
            rest = rest_after(min(seconds, known.seconds if known else 0))
            known = self._known[name] = _Known(made, choices, weakref.ref(recording), seconds, time.monotonic() + rest)
        part: Part = known.part
        return part
