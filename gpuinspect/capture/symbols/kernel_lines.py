"""Finds the source line of an instruction in a cubin. binutils can neither relocate nor decode its line table."""

from __future__ import annotations

import functools
import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from elftools.dwarf.lineprogram import LineProgram


class Row(NamedTuple):
    function: str
    offset: int
    file: str
    line: int


def _relocated_line_table(image: bytes) -> tuple[bytes, dict[int, str]]:
    """pyelftools knows no CUDA relocations. Here, an address's upper half becomes a key to its function's name."""
    # Only machines that can record have pyelftools.
    from elftools.elf.elffile import ELFFile
    from elftools.elf.relocation import RelocationHandler, RelocationSection
    from elftools.elf.sections import SymbolTableSection

    elf = ELFFile(io.BytesIO(image))
    section = elf.get_section_by_name(".debug_line")
    relocations = section and RelocationHandler(elf).find_relocations_for_section(section)
    if not section or not isinstance(relocations, RelocationSection):
        return b"", {}
    symbols = elf.get_section(relocations["sh_link"])
    assert isinstance(symbols, SymbolTableSection)
    table, functions = bytearray(section.data()), {}
    for relocation in relocations.iter_relocations():
        symbol = relocation["r_info_sym"]
        struct.pack_into("<I", table, relocation["r_offset"] + 4, symbol)
        functions[symbol] = symbols.get_symbol(symbol).name
    return bytes(table), functions


def _line_programs(table: bytes) -> Iterator[LineProgram]:
    """pyelftools would look for them in .debug_info, which -lineinfo does not write."""
    from elftools.dwarf.lineprogram import LineProgram
    from elftools.dwarf.structs import DWARFStructs

    structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    stream, start = io.BytesIO(table), 0
    while start < len(table):
        stream.seek(start)
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        # ptxas adds a field to the header, so the program begins where the header says, not where parsing stopped.
        program_start = start + struct.calcsize("<IHI") + header.header_length
        start += structs.initial_length_field_size() + header.unit_length
        yield LineProgram(header, stream, structs, program_start, start)


@functools.lru_cache(maxsize=4)
def _rows(image: bytes) -> list[Row]:
    table, functions = _relocated_line_table(image)
    rows = []
    for program in _line_programs(table):
        folders = [b"", *program["include_directory"]]
        paths = [os.path.join(folders[file.dir_index], file.name) for file in program["file_entry"]]
        files = ["", *(os.path.normpath(path.decode(errors="replace")) for path in paths)]
        for entry in program.get_entries():
            if (state := entry.state) and not state.end_sequence and 0 < state.line < 2**32:
                symbol, offset = divmod(state.address, 2**32)
                rows.append(Row(functions.get(symbol, ""), offset, files[state.file], state.line))
    return rows


def lines_before(cubin: Path, function: str, offset: int) -> list[Row]:
    """The instruction's own row, and then the earlier ones, among which is the caller of inlined code."""
    try:
        rows = _rows(cubin.read_bytes()) if cubin.is_file() else []
    except Exception:  # pyelftools raises errors of many kinds for a damaged file
        return []
    return [row for row in reversed(rows) if row.function == function and row.offset <= offset]
