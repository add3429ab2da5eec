"""What the instructions that add, multiply and divide compute. Each gives its registers, then its predicates."""

from __future__ import annotations

from gpuinspect.analysis.kernel_code.sass.expressions import ONE, UNKNOWN, ZERO, Value
from gpuinspect.analysis.kernel_code.sass.instructions import NUMBER, PREDICATE, Instruction
from gpuinspect.analysis.kernel_code.sass.operands import Operands
from gpuinspect.analysis.kernel_code.steps import Op, Step

Results = tuple[list[Value], list[Value]]  # what is missing is unknown
NO_RESULTS: Results = ([], [])
_ESTIMATE_BITS = {0x0FFFFFFE: 32, 0x1FFFFFFE: 64}  # added to a float's bits, these scale it and round it down


def halves(read: Operands, value: Value) -> list[Value]:
    return [read.build.low(value), read.build.high(value)]


def _split(read: Operands, instruction: Instruction) -> tuple[list[str], list[Value]]:
    """The numbers among the sources, and the carries."""
    carries = [read.predicate(operand) for operand in instruction.sources if PREDICATE.fullmatch(operand)]
    numbers = [operand for operand in instruction.sources if not PREDICATE.fullmatch(operand)]
    return numbers, carries if instruction.has("X") else [UNKNOWN] * len(carries)


def _addend(read: Operands, operand: str) -> Value:
    """The adder negates by inverting and adding one, so subtracting zero carries."""
    if operand.startswith("-") and not NUMBER.fullmatch(operand):
        return read.build.apply(Op.SUBTRACT, read.build.constant(2**32), read.half(operand[1:]))
    return read.half(operand)


def _sum_with_carries(read: Operands, instruction: Instruction, addends: list[Value]) -> Results:
    build = read.build
    total = build.sum(*addends)
    wanted = [not flag.endswith("T") for flag in instruction.flags]
    if not any(wanted):
        return [build.low(total)], []
    carry = build.high(total)
    if wanted == [False, True]:
        return [build.low(total)], []
    if sum(addend != ZERO for addend in addends) <= 2 and "".join(instruction.sources).count("-") < 2:
        return [build.low(total)], [carry, ZERO]
    return [build.low(total)], [build.apply(Op.LESS, ZERO, carry), build.apply(Op.LESS, ONE, carry)]


def add(read: Operands, instruction: Instruction) -> Results:
    numbers, carries = _split(read, instruction)
    if instruction.has("64"):
        return halves(read, read.build.sum(*map(read.whole, numbers), *carries)), []
    return _sum_with_carries(read, instruction, [*(_addend(read, operand) for operand in numbers), *carries])


def multiply_add(read: Operands, instruction: Instruction) -> Results:
    build = read.build
    numbers, carries = _split(read, instruction)
    first, second, addend = numbers if instruction.name == "IMAD" else (*numbers, "RZ")
    factors = [read.half(first), read.half(second)]
    if not instruction.has("WIDE", "HI"):
        return [build.low(build.sum(build.apply(Op.MULTIPLY, *factors), read.half(addend), *carries))], []
    if not instruction.has("U32"):
        factors = [build.apply(Op.SIGN_EXTEND, factor) for factor in factors]
    product = build.apply(Op.MULTIPLY, *factors)
    total = build.sum(product, read.whole(addend), *carries)
    is_plain = instruction.flags and instruction.has("U32") and not carries and addend[0] not in "-~"
    flags = [build.apply(Op.LESS, total, product)] if is_plain else []
    if instruction.has("HI"):
        return ([], []) if carries else ([build.high(total)], flags)
    return halves(read, total), flags


def shift_add(read: Operands, instruction: Instruction) -> Results:
    build = read.build
    (shifted, addend, *upper, distance), carries = _split(read, instruction)
    if shifted[0] in "-~" and (instruction.has("HI", "X") or any(flag[-1] != "T" for flag in instruction.flags)):
        return NO_RESULTS
    value = read.half(shifted)
    if instruction.has("SX32"):
        value = build.apply(Op.SIGN_EXTEND, value)
    elif instruction.has("HI"):
        (upper_half,) = upper
        value = build.apply(Op.PAIR, value, read.half(upper_half))
    value = build.apply(Op.SHIFT_LEFT, value, read.half(distance))
    part = build.high(value) if instruction.has("HI") else build.low(value)
    return _sum_with_carries(read, instruction, [part, _addend(read, addend), *carries])


def absolute(read: Operands, instruction: Instruction) -> Results:
    (operand,) = instruction.sources
    build, value = read.build, read.half(operand)
    is_positive = build.with_constant(Op.LESS, value, 2**31)
    return [build.select(is_positive, value, build.low(build.apply(Op.SUBTRACT, ZERO, value)))], []


def count_bits(read: Operands, instruction: Instruction) -> Results:
    (operand,) = instruction.sources
    return [read.build.apply(Op.COUNT_BITS, read.half(operand))], []


# Integer division starts from an estimate in floating point: I2F.RP, MUFU.RCP, an addition and F2I. Only that whole
# sequence is followed. Its first two results are steps that evaluate as unknown, and remember the divisor.
_ROUNDED_UP, _INVERSE = (1,), (2,)


def to_float(read: Operands, instruction: Instruction) -> Results:
    (operand,) = instruction.sources
    build = read.build
    divisor = read.whole(operand) if instruction.has("U64") else read.half(operand)
    if not instruction.has("U32", "U64"):
        divisor = build.select(build.with_constant(Op.LESS, divisor, 2**31), divisor, UNKNOWN)
    if divisor == UNKNOWN or not instruction.has("RP"):
        return NO_RESULTS
    return [build.shared(Step(Op.UNKNOWN, (divisor,), _ROUNDED_UP), 31)], []


def inverse(read: Operands, instruction: Instruction) -> Results:
    (operand,) = instruction.sources
    step = read.build.steps[read.half(operand)]
    if (step.op, step.numbers) != (Op.UNKNOWN, _ROUNDED_UP):
        return NO_RESULTS
    return [read.build.shared(step._replace(numbers=_INVERSE), 31)], []


def to_integer(read: Operands, instruction: Instruction) -> Results:
    (operand,) = instruction.sources
    build = read.build
    estimate, scale = build.inputs_if(Op.ADD, read.half(operand)) or (UNKNOWN, UNKNOWN)
    step, bits = build.steps[estimate], _ESTIMATE_BITS.get(build.number(scale) or 0, 0)
    is_estimate = (step.op, step.numbers) == (Op.UNKNOWN, _INVERSE)
    if not is_estimate or not instruction.has("TRUNC") or not instruction.has(f"U{bits}"):
        return NO_RESULTS
    return halves(read, build.shared(Step(Op.RECIPROCAL, step.inputs, (bits,)), bits)), []
