"""What an integer instruction computes. An opcode, modifier or operand that is not foreseen gives unknown results."""

from __future__ import annotations

import struct
from collections.abc import Callable

from gpuinspect.analysis.kernel_code.sass import arithmetic
from gpuinspect.analysis.kernel_code.sass.arithmetic import NO_RESULTS, Results, halves
from gpuinspect.analysis.kernel_code.sass.expressions import FALSE, TRUE, UNKNOWN, ZERO, Expressions, Value
from gpuinspect.analysis.kernel_code.sass.instructions import Instruction
from gpuinspect.analysis.kernel_code.sass.operands import Operands
from gpuinspect.analysis.kernel_code.steps import LOW_HALF, Op

_RELATIONS = ("LT", "LE", "GT", "GE", "EQ", "NE")
_COMBINATIONS = {"AND": Op.BOTH, "OR": Op.EITHER, "XOR": Op.XOR}


def _move(read: Operands, instruction: Instruction) -> Results:
    (operand,) = instruction.sources
    return halves(read, read.whole(operand)) if instruction.result_width == 2 else [read.half(operand)], []


def _sign_extended(build: Expressions, value: Value, bits: int) -> Value:
    sign = 1 << bits - 1
    return build.low(build.with_constant(Op.SUBTRACT, build.with_constant(Op.XOR, value, sign), sign))


def _load_constant(read: Operands, instruction: Instruction) -> Results:
    (operand,) = instruction.sources
    size = instruction.size
    values = [read.from_bank(operand, min(size, 4), skip) for skip in range(0, size, 4)]
    return [_sign_extended(read.build, values[0], 8 * size)] if instruction.has("S8", "S16") else values, []


def _half_precision_constant(read: Operands, instruction: Instruction) -> Results:
    """The compiler loads integers as -0 × 0 + two half floats, to keep another pipe busy."""
    first, second, upper, lower = instruction.sources
    numbers = float(lower), float(upper)
    if (first, second) != ("-RZ", "RZ") or not all(abs(number) <= 65504 for number in numbers):
        return NO_RESULTS
    return [read.build.constant(int.from_bytes(struct.pack("<ee", *numbers), "little"))], []


def _funnel_shift(read: Operands, instruction: Instruction) -> Results:
    build = read.build
    lower, distance, upper = map(read.half, instruction.sources)
    bits = 64 if instruction.has("U64", "S64") else 32
    if instruction.has("W"):
        distance = build.with_constant(Op.AND, distance, bits - 1)
    else:
        distance = build.select(build.with_constant(Op.LESS, distance, bits), distance, build.constant(bits))
    right = Op.SHIFT_RIGHT_SIGNED if instruction.has("S32", "S64") else Op.SHIFT_RIGHT
    value = build.apply(Op.SHIFT_LEFT if instruction.has("L") else right, build.apply(Op.PAIR, lower, upper), distance)
    return [build.high(value) if instruction.has("HI") else build.low(value)], []


def _truth_table(build: Expressions, table: int, inputs: list[Value], bitwise: bool) -> Value:
    """Splits on the first input, which is the table's highest index bit."""
    ones, (both, either) = (build.constant(LOW_HALF), (Op.AND, Op.OR)) if bitwise else (TRUE, (Op.BOTH, Op.EITHER))
    if not inputs:
        return ones if table & 1 else ZERO
    first, rest = inputs[0], inputs[1:]
    rows = 1 << len(rest)
    upper, lower = table >> rows, table & (1 << rows) - 1
    if upper == lower or first in (ZERO, ones):
        return _truth_table(build, upper if first == ones else lower, rest, bitwise)
    if_set, if_clear = (_truth_table(build, part, rest, bitwise) for part in (upper, lower))
    if upper ^ lower == (1 << rows) - 1 and bitwise:
        return build.apply(Op.XOR, first, if_clear)
    inverse = build.inverted(first) if bitwise else build.negation(first)
    if ones in (if_set, if_clear):
        return build.apply(either, *((first, if_clear) if if_set == ones else (inverse, if_set)))
    return build.apply(either, build.apply(both, first, if_set), build.apply(both, inverse, if_clear))


def _logic(read: Operands, instruction: Instruction) -> Results:
    first, second, third, table, extra = instruction.sources
    value = _truth_table(read.build, int(table, 16), [*map(read.half, (first, second, third))], bitwise=True)
    has_flag = instruction.flags and read.predicate(extra) == FALSE
    return [value], [read.build.apply(Op.LESS, ZERO, value)] if has_flag else []


def _predicate_logic(read: Operands, instruction: Instruction) -> Results:
    first, second, third, table, _ = instruction.sources
    inputs = [*map(read.predicate, (first, second, third))]
    return [], [_truth_table(read.build, int(table, 16), inputs, bitwise=False)]


def _less(build: Expressions, instruction: Instruction, first: Value, second: Value) -> Value:
    if instruction.has("U32", "U64"):
        return build.apply(Op.LESS, first, second)
    if not instruction.has("S64"):
        first, second = build.apply(Op.SIGN_EXTEND, first), build.apply(Op.SIGN_EXTEND, second)
    return build.apply(Op.LESS_SIGNED, first, second)


def _compare(read: Operands, instruction: Instruction) -> Results:
    build = read.build
    first, second = map(read.whole if instruction.size == 8 else read.half, instruction.sources[:2])
    other, *lower_halves = map(read.predicate, instruction.sources[2:])
    (relation,) = (word for word in instruction.modifiers if word in _RELATIONS)
    (combine,) = (_COMBINATIONS[word] for word in instruction.modifiers if word in _COMBINATIONS)
    if relation in ("GT", "LE"):
        first, second = second, first
    holds = (
        build.apply(Op.EQUAL, first, second) if relation in ("EQ", "NE") else _less(build, instruction, first, second)
    )
    if relation in ("NE", "GE", "LE"):
        holds = build.negation(holds)
    if instruction.has("EX"):
        (lower_holds,) = lower_halves
        holds = build.select(build.apply(Op.EQUAL, first, second), lower_holds, holds)
    return [], [build.apply(combine, holds, other), build.apply(combine, build.negation(holds), other)]


def _select(read: Operands, instruction: Instruction) -> Results:
    first, second, condition = instruction.sources
    value_of = read.whole if instruction.size == 8 else read.half
    value = read.build.select(read.predicate(condition), value_of(first), value_of(second))
    return halves(read, value) if instruction.size == 8 else [value], []


def _extreme(read: Operands, instruction: Instruction) -> Results:
    build, operands = read.build, list(instruction.sources)
    if instruction.name == "IMNMX" and len(operands) == 4 and operands[-1] in ("!PT", "!UPT"):
        operands.pop()
    wants_least = read.predicate(operands.pop())
    values = [*map(read.whole if instruction.size == 8 else read.half, operands)]
    if instruction.name == "VIADDMNMX":
        values[:2] = [build.low(build.sum(*values[:2]))]
    value, *others = values
    for other in others:
        is_less = _less(build, instruction, value, other)
        value = build.select(wants_least, build.select(is_less, value, other), build.select(is_less, other, value))
    return halves(read, value) if instruction.size == 8 else [value], []


def _permute(read: Operands, instruction: Instruction) -> Results:
    build = read.build
    lower, selector, upper = map(read.half, instruction.sources)
    if (nibbles := build.number(selector)) is None:
        return NO_RESULTS
    parts = []
    for place in range(4):
        nibble = nibbles >> 4 * place
        byte = build.with_constant(Op.SHIFT_RIGHT, upper if nibble & 4 else lower, 8 * (nibble & 3))
        byte = build.with_constant(Op.AND, byte, 0xFF)
        if nibble & 8:  # its sign, eight times
            byte = build.with_constant(Op.MULTIPLY, build.with_constant(Op.SHIFT_RIGHT, byte, 7), 0xFF)
        parts.append(build.with_constant(Op.MULTIPLY, byte, 1 << 8 * place))
    return [build.low(build.sum(*parts))], []


def _extend(read: Operands, instruction: Instruction) -> Results:
    value, width = map(read.half, instruction.sources)
    if not 0 < (bits := read.build.number(width) or 0) < 32:
        return NO_RESULTS
    value = read.build.with_constant(Op.AND, value, (1 << bits) - 1)
    return [value if instruction.has("U32") else _sign_extended(read.build, value, bits)], []


def _save_predicates(read: Operands, instruction: Instruction) -> Results:
    build, (bank, others, mask_text) = read.build, instruction.sources
    mask = int(mask_text, 16)
    saved = [
        build.with_constant(Op.MULTIPLY, read.predicate(f"{bank.removesuffix('R')}{bit}"), 1 << bit)
        for bit in range(8)
        if mask >> bit & 1
    ]
    return [build.low(build.sum(build.with_constant(Op.AND, read.half(others), ~mask & LOW_HALF), *saved))], []


# With the modifiers that each one knows.
_MEANINGS: dict[str, tuple[Callable[[Operands, Instruction], Results], set[str]]] = {
    name: (meaning, set(modifiers.split()))
    for names, meaning, modifiers in (
        ("MOV S2R CS2R R2UR", _move, "32 64"),
        ("LDC", _load_constant, "U8 S8 U16 S16 64 128"),
        ("HFMA2", _half_precision_constant, "MMA"),
        ("IADD IADD3 VIADD", arithmetic.add, "X 64 U32 S32"),
        ("IMAD IMUL", arithmetic.multiply_add, "MOV SHL IADD U32 WIDE HI X"),
        ("LEA", arithmetic.shift_add, "HI X SX32"),
        ("IABS", arithmetic.absolute, ""),
        ("POPC", arithmetic.count_bits, ""),
        ("I2F", arithmetic.to_float, "RP U32 U64"),
        ("MUFU", arithmetic.inverse, "RCP"),
        ("F2I", arithmetic.to_integer, "FTZ NTZ TRUNC U32 U64"),
        ("SHF", _funnel_shift, "L R W HI U32 S32 U64 S64"),
        ("LOP3", _logic, "LUT"),
        ("PLOP3", _predicate_logic, "LUT"),
        ("ISETP", _compare, "LT LE GT GE EQ NE AND OR XOR EX U32 S32 U64 S64"),
        ("SEL", _select, "64"),
        ("IMNMX VIMNMX VIMNMX3 VIADDMNMX", _extreme, "U32 S32 U64 S64"),
        ("PRMT", _permute, ""),
        ("SGXT", _extend, "U32"),
        ("P2R", _save_predicates, ""),
    )
    for name in names.split()
}


def _results(read: Operands, instruction: Instruction) -> Results:
    meaning, modifiers = _MEANINGS.get(instruction.name, (None, set()))
    if not meaning or instruction.symbol or not modifiers.issuperset(instruction.modifiers):
        return NO_RESULTS
    try:
        return meaning(read, instruction)
    except ValueError:  # other operands than those that were unpacked
        return NO_RESULTS


def execute(read: Operands, instruction: Instruction) -> None:
    """Updates the registers. `read.guard` is the instruction's."""
    values, flags = _results(read, instruction)
    results = dict(zip(instruction.written, values, strict=False)) | dict(zip(instruction.flags, flags, strict=False))
    for name in instruction.clobbered:
        value = read.build.select(read.guard, results.get(name, UNKNOWN), read.registers.get(name, UNKNOWN))
        if value == UNKNOWN:
            read.registers.pop(name, None)
        else:
            read.registers[name] = value
