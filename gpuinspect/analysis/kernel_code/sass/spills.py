"""Turns stack slots into registers, in functions that never take the address of their frame.

Otherwise a pointer would be lost wherever the compiler runs out of registers, or saves them around a call.
"""

from __future__ import annotations

import itertools

from gpuinspect.analysis.kernel_code.sass.elf import KernelImage
from gpuinspect.analysis.kernel_code.sass.instructions import (
    NUMBER,
    REGISTER,
    Instruction,
    address_operand,
    parse,
    registers,
)

_STACK_POINTER = "R1"
_FIRST_SLOT = 1000  # beyond the real registers
_SLOTS_OF_A_FUNCTION = 1000


def _slot(instruction: Instruction, frame_size: int) -> int | None:
    """The first of the frame's words that it loads or stores."""
    if instruction.name not in ("LDL", "STL") or instruction.size < 4:
        return None
    address = address_operand(instruction.sources[0])
    if not address or address.register != _STACK_POINTER or address.uniform_register:
        return None
    return address.offset // 4 if 0 <= address.offset <= frame_size - instruction.size else None


def _adjustment(instruction: Instruction) -> int | None:
    operands = [operand for operand in instruction.sources if operand != "RZ"]
    is_sum = instruction.name in ("IADD", "IADD3", "VIADD") and not instruction.modifiers and len(operands) == 2
    if is_sum and instruction.result == operands[0] == _STACK_POINTER and NUMBER.fullmatch(operands[1]):
        return (int(operands[1], 16) + 2**31) % 2**32 - 2**31
    return None


def _private_frame_size(function: list[Instruction]) -> int:
    """0 unless the frame is made once, and only ever reached at fixed offsets from the stack pointer."""
    size = 0
    for instruction in function:
        if (adjustment := _adjustment(instruction)) is not None:
            if not size and adjustment < 0:
                size = -adjustment
            elif adjustment != size:
                return 0
        elif instruction.name != "ISETP":  # -G checks for overflow
            named = [found[0] for operand in instruction.sources for found in REGISTER.finditer(operand)]
            if named.count(_STACK_POINTER) > (_slot(instruction, size) is not None):
                return 0
            if size and _STACK_POINTER in instruction.clobbered:
                return 0
    return size if size <= 4 * _SLOTS_OF_A_FUNCTION else 0


def _moves(instruction: Instruction, first_slot: int) -> list[Instruction]:
    count = instruction.size // 4
    slots = registers(f"R{first_slot}", count)
    if instruction.name == "LDL":
        pairs = zip(instruction.written, slots, strict=False)
    else:
        pairs = zip(slots, registers(instruction.sources[-1], count) or ("RZ",) * count, strict=False)
    return [parse(instruction.guard, "MOV", f"{to},{source}") for to, source in pairs]


def spill_replacements(image: KernelImage, code: list[Instruction]) -> dict[int, list[Instruction]]:
    """By place in the code."""
    replacements = {}
    for number, (start, end) in enumerate(itertools.pairwise([*sorted(image.functions.values()), len(code)])):
        function = code[start:end]
        if not (frame_size := _private_frame_size(function)):
            continue
        # A callee may find its arguments in this frame, so then the stores must stay too.
        keeps_stores = any(instruction.name == "CALL" and instruction.has("ABS") for instruction in function)
        for at, instruction in enumerate(function, start):
            if (slot := _slot(instruction, frame_size)) is not None:
                kept = [instruction] if keeps_stores and instruction.name == "STL" else []
                replacements[at] = kept + _moves(instruction, _FIRST_SLOT + number * _SLOTS_OF_A_FUNCTION + slot)
    return replacements
