"""What the user has asked to see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gpuinspect_ui.model.owners import EVERYONE, Owner
from gpuinspect_ui.model.table import TableQuery

_UNARRANGED = TableQuery()


class Subject(NamedTuple):
    kind: str  # "buffer", "work", "call", "range", "line", "context"; or the query's own "owner" or "stretch"
    id: int = 0  # of a call or a range, its row; of a line, one of its stacks


@dataclass(frozen=True)
class Query:
    owner: Owner = EVERYONE
    moment: int | None = None  # the time cursor
    stretch: tuple[int, int] | None = None  # what was measured
    subject: Subject | None = None  # what the details are about, if not a finding
    buffer: int = 0  # marked in every pane
    stacking: str = "kind"
    allocations: TableQuery = _UNARRANGED
    segments: bool = False  # list what the driver handed out, instead of the pools' blocks
    transfers: TableQuery = _UNARRANGED
    wanted: frozenset[str] = frozenset()  # the parts of a snapshot that are only made for a pane on screen
