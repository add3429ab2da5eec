"""Takes a kernel out of a cubin. pyelftools would parse all of the file's many thousand sections to find one."""

from __future__ import annotations

import hashlib
import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuinspect.analysis.kernel_code.sass.limits import Unanalysable

INSTRUCTION_SIZE = 16
_LARGEST_CODE = 40_000 * INSTRUCTION_SIZE
_LARGEST_PARAMETERS = 1 << 15
_ARCHITECTURES = range(75, 130)
_DAMAGE = (OSError, ValueError, LookupError, OverflowError, struct.error)
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_EM_CUDA = 190
# The attributes in .nv.info that matter here.
_WITH_BODY = 4
_PARAMETER_BANK, _PARAMETER, _LARGE_PARAMETER, _BRANCH_TARGETS = 0x0A, 0x17, 0x45, 0x34


class Parameter(NamedTuple):
    address: int  # in constant bank 0
    size: int


@dataclass
class KernelImage:
    """A kernel and the functions that it calls, end to end. Places in the code count instructions."""

    architecture: int
    parameters: list[Parameter] = field(default_factory=list)
    code: bytes = b""
    functions: dict[str, int] = field(default_factory=dict)  # where each callee starts
    relocations: dict[int, str] = field(default_factory=dict)  # the symbol that the loader writes into an instruction
    branch_targets: dict[int, list[int]] = field(default_factory=dict)  # of indirect branches
    imports: dict[int, str] = field(default_factory=dict)  # the symbols whose addresses are in constant bank 4

    def digest(self) -> bytes:
        return hashlib.sha256(repr(self).encode()).digest()


class _Cubin:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        if data[:5] != b"\x7fELF\x02" or struct.unpack_from("<H", data, 0x12)[0] != _EM_CUDA:
            raise ValueError("not a cubin")
        self._table, flags, count, names = struct.unpack_from("<QI8xHH", data, 0x28)
        self.architecture: int = (flags >> 8 if data[8] >= 8 else flags) & 0xFF
        # Numbers too large for the file's header are in the first section's.
        first = _SECTION.unpack_from(data, self._table)
        self._count = count or first[5]
        self.section_names = self._content(first[6] if names == 0xFFFF else names)
        self._indexes: dict[bytes, int] = {}

    def _content(self, index: int) -> bytes:
        start, size = _SECTION.unpack_from(self._data, self._table + _SECTION.size * index)[4:6]
        if start + size > len(self._data):
            raise ValueError("cut short")
        return self._data[start : start + size]

    def section(self, name: str) -> bytes:
        """Empty if there is none."""
        if not self._indexes:
            headers = self._data[self._table : self._table + _SECTION.size * self._count]
            for index, (start, *_) in enumerate(_SECTION.iter_unpack(headers)):
                self._indexes[self.section_names[start : self.section_names.index(0, start)]] = index
            self._symbols, self._strings = self.section(".symtab"), self.section(".strtab")
        found = self._indexes.get(name.encode())
        return b"" if found is None else self._content(found)

    def relocations(self, section: str) -> Iterator[tuple[int, str]]:
        for prefix, layout in ((".rel", "<Q4xI"), (".rela", "<Q4xI8x")):
            for offset, symbol in struct.iter_unpack(layout, self.section(prefix + section)):
                start = _SYMBOL.unpack_from(self._symbols, symbol * _SYMBOL.size)[0]
                yield offset, self._strings[start : self._strings.index(0, start)].decode()

    def attributes(self, function: str) -> Iterator[tuple[int, bytes]]:
        info, at = self.section(f".nv.info.{function}"), 0
        while at < len(info):
            form, kind, size = struct.unpack_from("<BBH", info, at)
            body = info[at + 4 : at + 4 + size] if form == _WITH_BODY else b""
            yield kind, body
            at += 4 + len(body)


def function_names(path: Path) -> set[bytes]:
    """Empty for a damaged file."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return set(re.findall(rb"\.text\.([^\0]+)", _Cubin(data).section_names))
    except _DAMAGE:
        return set()


def read_kernel(path: Path, name: str) -> KernelImage:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _link(_Cubin(data), name)
    except _DAMAGE as error:
        raise Unanalysable(f"damaged cubin: {error}") from None


def _parameters(cubin: _Cubin, name: str) -> list[Parameter]:
    base, found = None, {}
    for kind, body in cubin.attributes(name):
        if kind == _PARAMETER_BANK:
            (base,) = struct.unpack_from("<H", body, 4)
        elif kind in (_PARAMETER, _LARGE_PARAMETER):
            index, offset, bits = struct.unpack("<4xHHI", body)
            found[index] = offset, bits >> 18 if kind == _PARAMETER else bits & 0xFFFF
    if not found:
        return []
    if base is None or sum(size for _, size in found.values()) > _LARGEST_PARAMETERS:
        raise Unanalysable("the parameters have no known place")
    return [Parameter(base + found[index][0], found[index][1]) for index in range(len(found))]


def _branch_targets(cubin: _Cubin, function: str, start: int) -> Iterator[tuple[int, list[int]]]:
    for kind, body in cubin.attributes(function):
        words = [word for (word,) in struct.iter_unpack("<I", body)] if kind == _BRANCH_TARGETS else []
        while words:
            branch, _, count, *words = words
            yield start + branch // INSTRUCTION_SIZE, [start + word // INSTRUCTION_SIZE for word in words[:count]]
            words = words[count:]


def _link(cubin: _Cubin, name: str) -> KernelImage:
    if cubin.architecture not in _ARCHITECTURES or not cubin.section(f".text.{name}"):
        raise Unanalysable("no code for a known GPU")
    image = KernelImage(cubin.architecture, _parameters(cubin, name), imports=dict(cubin.relocations(".nv.constant4")))
    wanted = [name]
    while wanted:
        function = wanted.pop()
        if function in image.functions or not (code := cubin.section(f".text.{function}")):
            continue
        if len(code) % INSTRUCTION_SIZE or len(image.code) + len(code) > _LARGEST_CODE:
            raise Unanalysable("too much code")
        start = image.functions[function] = len(image.code) // INSTRUCTION_SIZE
        image.code += code
        image.branch_targets.update(_branch_targets(cubin, function, start))
        for offset, symbol in cubin.relocations(f".text.{function}"):
            image.relocations[start + offset // INSTRUCTION_SIZE] = symbol
            wanted.append(symbol)
    return image
