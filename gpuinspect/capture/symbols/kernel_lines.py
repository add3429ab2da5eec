"""Finds the source line of an instruction in a cubin. binutils can neither relocate nor decode its line table."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SECTION = struct.Struct("<II16xQQII8xQ")  # name, type, offset, size, link, info, entry size
_RELOCATION_TYPES = (4, 9)
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS = 1, 2


class Row(NamedTuple):
    function: str
    offset: int
    file: str
    line: int


class _Reader:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def fixed(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def number(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            (byte,) = self.fixed("B")
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if not byte & 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def text(self) -> str:
        begin, self.at = self.at, self.data.index(0, self.at) + 1
        return self.data[begin : self.at - 1].decode(errors="replace")


def _line_table(image: bytes) -> tuple[bytes, dict[int, str]]:
    """The table, and the function that each of its relocated places refers to."""
    (start,), (count, names_index) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<HH", image, 60)
    sections = [_SECTION.unpack_from(image, start + index * _SECTION.size) for index in range(count)]
    index = [_Reader(image, sections[names_index][2] + section[0]).text() for section in sections].index(".debug_line")
    functions = {}
    for _, kind, offset, size, link, target, entry_size in sections:
        if kind in _RELOCATION_TYPES and target == index:
            symbols, names = sections[link][2], sections[sections[link][4]][2]
            for at in range(offset, offset + size, entry_size):
                place, _, symbol = struct.unpack_from("<QII", image, at)
                functions[place] = _Reader(
                    image, names + struct.unpack_from("<I", image, symbols + 24 * symbol)[0]
                ).text()
    return image[sections[index][2] :][: sections[index][3]], functions


def _unit_rows(table: _Reader, functions: dict[int, str]) -> Iterator[Row]:
    """One unit of DWARF 2, which is what ptxas writes."""
    end = table.fixed("<I")[0] + table.at
    program = table.fixed("<HI")[1] + table.at
    step, _, line_base, line_range, first_special = table.fixed("BBbBB")
    operand_counts = table.fixed(f"{first_special - 1}B")
    folders, files = ["", *iter(table.text, "")], [""]
    for name in iter(table.text, ""):
        files.append(os.path.normpath(os.path.join(folders[table.number()], name)))
        table.number(), table.number()
    table.at, function, offset, file, line = program, "", 0, 1, 1
    while table.at < end:
        (code,) = table.fixed("B")
        if code >= first_special:
            offset += (code - first_special) // line_range * step
            line += line_base + (code - first_special) % line_range
        if code >= first_special or code == _COPY:
            yield Row(function, offset, files[file], line)
        elif code == 0:
            after = table.number() + table.at
            (extended,) = table.fixed("B")
            if extended == _SET_ADDRESS:
                function, offset = functions.get(table.at, ""), table.fixed("<Q")[0]
            elif extended == _END_SEQUENCE:
                file = line = 1
            table.at = after
        elif code == _ADVANCE_PC:
            offset += table.number() * step
        elif code == _ADVANCE_LINE:
            line += table.number(signed=True)
        elif code == _SET_FILE:
            file = table.number()
        elif code == _CONST_ADD_PC:
            offset += (255 - first_special) // line_range * step
        elif code == _FIXED_ADVANCE_PC:
            offset += table.fixed("<H")[0]
        else:
            for _ in range(operand_counts[code - 1]):
                table.number()


def lines_before(cubin: Path, function: str, offset: int) -> list[Row]:
    """The instruction's own row, and then the earlier ones, among which is the caller of inlined code."""
    rows: list[Row] = []
    try:
        data, functions = _line_table(cubin.read_bytes() if cubin.is_file() else b"")
        table = _Reader(data)
        while table.at < len(data):
            rows += (row for row in _unit_rows(table, functions) if row.function == function and row.offset <= offset)
    except (OSError, ValueError, IndexError, ZeroDivisionError, struct.error):
        return []
    return [row for row in reversed(rows) if 0 < row.line < 2**32]
