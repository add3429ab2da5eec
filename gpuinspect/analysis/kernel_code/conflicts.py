"""Whether two unordered uses of a buffer, at least one of them a kernel's, meet in a byte that one of them writes."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np

from gpuinspect.analysis.kernel_code.facts import Touched, Use
from gpuinspect.analysis.kernel_code.knowledge import CHANGES, KernelUse, first_shared_byte, span
from gpuinspect.analysis.model import Access, Buffer

_MOST_ROWS = 4096
_LEAST_OF_SHARE = 0.95  # the last block may be partly idle


class Conflict(NamedTuple):
    address: int | None  # None if only one side's bytes are known, and those are the whole buffer
    verbs: tuple[str, str]


def use_by_copy(access: Access) -> KernelUse:
    extent, kind = access.extent, Use.WRITE if access.writes else Use.READ
    if extent.height == 1 or extent.pitch <= extent.width:
        touched = span(extent.begin, extent.begin + extent.width + (extent.height - 1) * extent.pitch)
    else:
        starts = np.arange(min(extent.height, _MOST_ROWS), dtype=np.uint64) * np.uint64(extent.pitch) + extent.begin
        touched = Touched(starts, starts + np.uint64(extent.width))
    return KernelUse(kind, {kind: touched})


def _verb(kind: Use) -> str:
    return "reads" if kind is Use.READ else "writes"


def _covers(touched: Touched, buffer: Buffer, sampled_share: float) -> bool:
    """Of a large grid, whether the blocks that were worked out touch their share of it."""
    least = buffer.size if sampled_share == 1 else buffer.size * sampled_share * _LEAST_OF_SHARE
    spans_it = touched.starts[0] == buffer.address and touched.ends[-1] == buffer.end
    return bool(spans_it and (touched.ends - touched.starts).sum() >= least)


def _meets_whole(vague: KernelUse, whole: KernelUse, buffer: Buffer) -> tuple[str, str] | None:
    """An input sometimes passes for written too, so only a pure output counts as a write."""
    if vague.certain or not vague.is_known or not vague.may(Use.READ | Use.WRITE):
        return None
    is_output = vague.possible & ~Use.VALUE is Use.WRITE
    for kind, touched in sorted(whole.certain.items(), key=lambda entry: entry[0] is Use.READ):
        if _covers(touched, buffer, whole.sampled_share) and (kind is Use.WRITE or is_output):
            return vague.verb, _verb(kind)
    return None


def find_conflict(first: KernelUse, second: KernelUse, buffer: Buffer, at_base: tuple[bool, bool]) -> Conflict | None:
    """`at_base`: whether each is given the buffer's own address, which a stray word in a struct seldom is."""
    pairs = product(first.certain.items(), second.certain.items())
    # A read and a write say more than two writes do.
    for (kind, touched), (other, others) in sorted(pairs, key=lambda pair: Use.READ not in (pair[0][0], pair[1][0])):
        is_harmless = not (kind | other) & CHANGES or kind is other is Use.ATOMIC
        if not is_harmless and (address := first_shared_byte(touched, others)) is not None:
            return Conflict(address, (_verb(kind), _verb(other)))
    if at_base[0] and (verbs := _meets_whole(first, second, buffer)):
        return Conflict(None, verbs)
    if at_base[1] and (verbs := _meets_whole(second, first, buffer)):
        return Conflict(None, (verbs[1], verbs[0]))
    return None
