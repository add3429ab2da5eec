"""Parses an instruction, and works out which registers it reads and writes."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from gpuinspect.analysis.kernel_code.sass.opcodes import Kind, classify

PREDICATE = re.compile(r"!?U?P[T\d]")
REGISTER = re.compile(r"(?<![A-Za-z_])(U?R)(\d+)")
NUMBER = re.compile(r"-?0x[0-9a-f]+")
_BANK = re.compile(r"c\[(0x\w+)\]\[(U?R\w+)?\+?(-?0x\w+)?\]")
_ADDRESS = re.compile(r"\[(?:(R\w+)(\.64|\.U32)?)?\+?(?:(UR\w+)(?:\.64)?)?\+?(-?0x\w+)?\]$")
_MISSING_COMMA = re.compile(r"\b(U?[RP](?:\d+|Z|T))\[")
_WITHOUT_REGISTER_RESULT = (Kind.COMPARISON, Kind.ON_CHIP_STORE, Kind.STORE, Kind.INERT, Kind.CONTROL)
_PAIRS = frozenset({"64", "U64", "S64", "F64"})
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, **dict.fromkeys(_PAIRS, 8), "128": 16, "256": 32}
_VECTOR_TYPE = re.compile(r"B?F(16|32)x(\d)")


class BankOperand(NamedTuple):
    bank: int
    register: str | None  # is added to the offset
    offset: int


class Address(NamedTuple):
    register: str | None
    is_pair: bool
    uniform_register: str | None
    offset: int


def bank_operand(operand: str) -> BankOperand | None:
    if not (found := _BANK.search(operand)):
        return None
    return BankOperand(int(found[1], 16), None if found[2] in ("RZ", "URZ") else found[2], int(found[3] or "0", 16))


def address_operand(operand: str) -> Address | None:
    if not (found := _ADDRESS.search(operand)):
        return None
    register, uniform = (None if name in ("RZ", "URZ") else name for name in (found[1], found[3]))
    return Address(register, found[2] != ".U32", uniform, int(found[4] or "0", 16))


@functools.lru_cache(maxsize=8192)
def registers(operand: str, count: int) -> tuple[str, ...]:
    """The one that the operand names, and those after it. None for RZ."""
    found = REGISTER.search(operand)
    return tuple(f"{found[1]}{int(found[2]) + index}" for index in range(count)) if found else ()


def opposite(predicate: str) -> str:
    return predicate[1:] if predicate.startswith("!") else f"!{predicate}"


@dataclass(frozen=True)
class Instruction:
    guard: str  # a predicate; empty if it always runs
    name: str
    kind: Kind
    modifiers: tuple[str, ...]
    result: str  # the first register that it writes; empty if none
    flags: tuple[str, ...]  # the predicates that it writes
    sources: tuple[str, ...]
    symbol: str | None = None  # the loader writes this one's address into the instruction

    def has(self, *modifiers: str) -> bool:
        return any(modifier in self.modifiers for modifier in modifiers)

    @functools.cached_property
    def size(self) -> int:
        """Of the data, in bytes."""
        for modifier in self.modifiers:
            if vector := _VECTOR_TYPE.fullmatch(modifier):
                return int(vector[1]) // 8 * int(vector[2])
        return next((_SIZES[modifier] for modifier in self.modifiers if modifier in _SIZES), 4)

    @functools.cached_property
    def result_width(self) -> int:
        """In registers. For matrices and textures, the least."""
        match self.name:
            case "SHF" | "MUFU" | "MATCH" | "QSPC" | "FLO" | "POPC":
                return 1
            case "DADD" | "DMUL" | "DFMA" | "LEPC" | "FADD2" | "FMUL2" | "FFMA2":
                return 2
            case "CS2R":
                return 1 if self.has("32") else 2
            case "LDSM":
                return 4 if self.has("4") else 2 if self.has("2") else 1
            case "F2F":
                return 2 if next((word for word in self.modifiers if word[-1].isdigit()), "") == "F64" else 1
            case "I2F":
                return 2 if self.has("F64") else 1
            case "F2I":
                return 2 if self.has("S64", "U64") else 1
        if self.kind in (Kind.MATRIX, Kind.TEXTURE):
            return 2 if self.kind is Kind.MATRIX else 1
        if self.has("CAST"):  # it says only whether it swapped
            return 1
        return 2 if self.has("WIDE") else max(1, self.size // 4)

    def source_width(self, position: int) -> int:
        match self.name:
            case "IMAD" | "IMUL":
                return 2 if position == 2 and self.has("WIDE", "HI") else 1
            case "F2F" | "F2I" | "I2F":
                return 2 if self.has(*_PAIRS) else 1
            case "DSETP":
                return 2
            case "STSM":
                return 4
            case "ATOM" | "ATOMG" | "ATOMS":
                return max(1, self.size // 4)
        return self.result_width

    @functools.cached_property
    def written(self) -> tuple[str, ...]:
        """The registers that it certainly overwrites, if it runs."""
        if self.size == 32 and self.kind is Kind.LOAD:  # in two groups
            return registers(self.result, 4) + registers(self.sources[0], 4)
        return registers(self.result, self.result_width)

    @functools.cached_property
    def clobbered(self) -> tuple[str, ...]:
        """All the registers and predicates that it may change."""
        changed = self.written
        if self.kind is Kind.MATRIX:
            shape = re.fullmatch(r"64x(\d+)x\d+", self.modifiers[0]) if self.modifiers else None
            changed = registers(self.result, int(shape[1]) // 2 if shape else 128 if "G" in self.name else 8)
        elif self.kind is Kind.TEXTURE:
            changed = registers(self.result, 4) + registers(self.sources[0], 4)
        elif self.name == "SYNCS" or self.has("CAST"):
            changed = registers(self.result, 2)
        elif self.name == "LDSM" and not self.has("M88", "MT88"):
            changed = registers(self.result, 4)
        elif self.name == "R2P":
            changed = tuple(f"{self.sources[0].removesuffix('R')}{index}" for index in range(7))
        return changed + tuple(flag for flag in self.flags if not flag.endswith("T"))


def _take_predicates(operands: list[str], most: int) -> list[str]:
    taken: list[str] = []
    while operands and len(taken) < most and PREDICATE.fullmatch(operands[0]) and operands[0][0] != "!":
        taken.append(operands.pop(0))
    return taken


def _operands(name: str, text: str) -> list[str]:
    """nvdisasm 13.1 leaves out the comma before a load's address, and puts LDGSTS's first operand last."""
    text = text.replace(".reuse", "")
    if name == "LDGSTS" and sum("[" in operand for operand in _MISSING_COMMA.sub("", text).split(",")) < 2:
        rest, _, shared_address = text.rpartition("[")
        text = f"[{shared_address},{rest}"
    operands = [operand.strip() for operand in _MISSING_COMMA.sub(r"\1,[", text).split(",")]
    return [operand for operand in operands if operand]


@functools.lru_cache(maxsize=8192)
def parse(guard: str, opcode: str, operand_text: str, symbol: str | None = None) -> Instruction:
    first, *modifiers = opcode.split(".")
    name, kind = classify(first)
    operands = _operands(name, operand_text)
    result, flags = "", []
    if kind not in (Kind.CONTROL, Kind.UNKNOWN) and name != "BREAK":
        # A vote's last predicate is its input.
        flags = _take_predicates(operands, 1 if name == "VOTE" else 2)
        writes_register = kind not in _WITHOUT_REGISTER_RESULT
        if writes_register and operands and re.match(r"U?R[Z\d]", operands[0]):
            result = operands.pop(0)
            flags += _take_predicates(operands, 1 if name == "VOTE" else 2)
    if kind in (Kind.TEXTURE, Kind.LOAD, Kind.STORE, Kind.ATOMIC, Kind.CONTROL) and name != "EXIT" and not operands:
        kind = kind if name == "BPT" else Kind.UNKNOWN
    if name in ("LD", "LDG", "LDS", "LDL", "LDSM") and not (result and operands):
        kind = Kind.UNKNOWN
    guard = guard.removeprefix("@")
    guard = "" if guard in ("PT", "UPT") else guard
    return Instruction(guard, name, kind, tuple(modifiers), result, tuple(flags), tuple(operands), symbol)
