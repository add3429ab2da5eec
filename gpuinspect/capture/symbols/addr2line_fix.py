"""Corrects a mistake of addr2line's (seen in binutils 2.40 and 2.42).

A sequence of a DWARF 5 line table starts in file 1, but addr2line starts it in file 0. Inline member functions get the
wrong file that way: the main source instead of their header, or one of nvcc's temporary files.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import IO, NamedTuple

_UNIT = "\n  Offset: "
_NAME = r"(?:\([^)\n]*\): )?([^\n\t]*)$"
_DIRECTORY = re.compile(rf"^  (\d+)\t{_NAME}", re.MULTILINE)
_FILE = re.compile(rf"^  [01]\t(\d+)\s{_NAME}", re.MULTILINE)
_ADDRESS = re.compile(r" to (0x[0-9a-f]+)")


class CodeRange(NamedTuple):
    begin: int
    end: int
    wrong_file: str
    right_file: str


def _units(dump: IO[str]) -> Iterator[str]:
    parts: list[str] = []
    while block := dump.read(1 << 20) + dump.readline():
        first, *later = f"\n{block}".split(_UNIT)
        parts.append(first[1:])
        for text in later:
            yield "".join(parts)
            parts = [text]
    yield "".join(parts)


def _code_ranges(unit: str) -> Iterator[CodeRange]:
    header, _, statements = unit.partition("Line Number Statements:")
    directory_table, _, file_table = header.partition("The File Name Table")
    directories = dict(_DIRECTORY.findall(directory_table.partition("The Directory Table")[2]))
    files = [
        os.path.normpath(os.path.join(directories.get("0", ""), directories.get(directory, ""), name))
        for directory, name in _FILE.findall(file_table)
    ]
    if len(files) != 2 or files[0] == files[1]:
        return
    for sequence in statements.split("End of Sequence"):
        before, switches, after = sequence.partition("Set File Name")
        addresses = _ADDRESS.findall(before)
        if addresses and switches and (following := _ADDRESS.search(after)):
            addresses.append(following[1])
        if len(addresses) > 1 and int(addresses[0], 16):
            yield CodeRange(int(addresses[0], 16), int(addresses[-1], 16), *files)


class FileCorrections:
    def __init__(self, dump: IO[str]) -> None:
        """From the output of `readelf --debug-dump=rawline`."""
        self._code_ranges = sorted(code_range for unit in _units(dump) for code_range in _code_ranges(unit))

    def file_at(self, offset: int, reported: str) -> str:
        index = bisect_right(self._code_ranges, offset, key=lambda code_range: code_range.begin)
        code_range = self._code_ranges[index - 1] if index else None
        if code_range and offset < code_range.end and os.path.normpath(reported) == code_range.wrong_file:
            return code_range.right_file
        return reported
