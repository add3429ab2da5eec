"""The gap that says a process lost records. Traces hold it as a sentence, so its wording is part of the format."""

from __future__ import annotations

import re

_REASON = (
    " records were lost because the spool was full or its disk was; races and lifetimes were not checked after the "
    "first loss"
)


def describe_loss(records: int) -> str:
    return f"{records:,}{_REASON}"


def records_lost(gap: str) -> int:
    """0 for any other gap."""
    found = re.fullmatch(rf"(\d[\d,]{{0,25}}){_REASON}", gap)
    return int(found[1].replace(",", "")) if found else 0
