"""Tells a file's kind from its first bytes. Names mean nothing: people rename what they pass around."""

from __future__ import annotations

import codecs
from enum import Enum
from pathlib import Path

HEAD_BYTES = 4096
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Unreadable(Exception):
    """Why a file cannot be imported, in words that follow its name."""


class Format(Enum):
    GZIP = "gzip"
    GPUTRACE = "gputrace"
    PICKLE = "pickle"
    SQLITE = "sqlite"
    JSON = "json"
    NSYS_REPORT = "nsys-rep"
    OTHER_ARCHIVE = "other archive"
    UNKNOWN = "unknown"


def text_encoding(head: bytes) -> str:
    return next((name for mark, name in _MARKS if head.startswith(mark)), "utf-8-sig")


def format_of(head: bytes) -> Format:
    for start, found in (
        (b"PK\x03\x04", Format.GPUTRACE),
        (b"\x1f\x8b", Format.GZIP),
        (b"SQLite format 3\0", Format.SQLITE),
        (b"NVIDIA Tegra Profiler Report", Format.NSYS_REPORT),
    ):
        if head.startswith(start):
            return found
    if head.startswith((b"\xfd7zXZ", b"BZh", b"\x28\xb5\x2f\xfd")) or head[257:263] in (b"ustar\0", b"ustar "):
        return Format.OTHER_ARCHIVE
    if head[:1] == b"\x80" and head[1:2] >= b"\x02" and head[1:2] < b"\x10":
        return Format.PICKLE
    text = head.decode(text_encoding(head), "replace").lstrip()
    return Format.JSON if text[:1] in ("{", "[") or (not text and len(head) == HEAD_BYTES) else Format.UNKNOWN


def is_foreign(path: Path) -> bool:
    """Whether the importers must see the file. The trace reader explains a missing or empty one."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return False
    # A trace whose first bytes are damaged still shows its manifest.
    return bool(head) and format_of(head) != Format.GPUTRACE and b"manifest.json" not in head[:64]
