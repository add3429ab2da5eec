"""Builds steps, sharing equal ones and simplifying as it goes.

All unknown values are one step, so two equal steps need not be equal values: `x - x` is not simplified.
"""

from __future__ import annotations

from gpuinspect.analysis.kernel_code.evaluation import fold
from gpuinspect.analysis.kernel_code.steps import ALL_BITS, LOW_HALF, Op, Step

Value = int  # a step's index
UNKNOWN, ZERO, ONE = range(3)
FALSE, TRUE = ZERO, ONE

_COMMUTATIVE = {Op.ADD, Op.MULTIPLY, Op.AND, Op.OR, Op.XOR, Op.EQUAL, Op.BOTH, Op.EITHER}
_SHIFTS = (Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SHIFT_RIGHT_SIGNED)
_NEUTRAL = {
    **dict.fromkeys((Op.ADD, Op.SUBTRACT, Op.OR, Op.XOR, Op.EITHER, Op.PAIR, *_SHIFTS), 0),
    Op.MULTIPLY: 1,
    Op.BOTH: 1,
    Op.AND: ALL_BITS,
}
_ABSORBING = {Op.MULTIPLY: 0, Op.AND: 0, Op.LESS: 0, Op.BOTH: 0, Op.EITHER: 1}
_CONDITIONS = {Op.LESS, Op.LESS_SIGNED, Op.EQUAL, Op.NOT, Op.BOTH, Op.EITHER}


class Expressions:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._indexes: dict[Step, Value] = {}
        self._bits: list[int] = []  # how many each value has at most
        self.leaf(Op.UNKNOWN)
        self.constant(0)
        self.constant(1)

    def append(self, step: Step, bits: int = 64) -> Value:
        """Adds a step that is not shared."""
        self.steps.append(step)
        self._bits.append(bits)
        return len(self.steps) - 1

    def shared(self, step: Step, bits: int = 64) -> Value:
        if step not in self._indexes:
            self._indexes[step] = self.append(step, bits)
        return self._indexes[step]

    def leaf(self, op: Op, *numbers: int) -> Value:
        return self.shared(Step(op, (), numbers), 31 if op is Op.GEOMETRY else 64)

    def constant(self, number: int) -> Value:
        return self.shared(Step(Op.CONSTANT, (), (number & ALL_BITS,)), (number & ALL_BITS).bit_length())

    def number(self, value: Value) -> int | None:
        step = self.steps[value]
        return step.numbers[0] if step.op is Op.CONSTANT else None

    def inputs_if(self, op: Op, value: Value) -> tuple[Value, ...]:
        return self.steps[value].inputs if self.steps[value].op is op else ()

    def apply(self, op: Op, *inputs: Value) -> Value:
        numbers = [number for value in inputs if (number := self.number(value)) is not None]
        if len(numbers) == len(inputs):
            return self.constant(fold(op, numbers))
        if op in _COMMUTATIVE and self.number(inputs[0]) is not None:
            inputs = inputs[::-1]
        if (last := self.number(inputs[-1])) is not None:
            if last == _NEUTRAL.get(op):
                return inputs[0]
            if last == _ABSORBING.get(op):
                return inputs[1]
        if op in (Op.BOTH, Op.EITHER):
            if inputs[0] == inputs[1]:
                return inputs[0]
        elif UNKNOWN in inputs:
            return UNKNOWN
        simpler = self._simplified(op, inputs[0], inputs[-1])
        return self.shared(Step(op, inputs), self._most_bits(op, inputs)) if simpler is None else simpler

    def _simplified(self, op: Op, first: Value, last: Value) -> Value | None:
        inner, bits = self.steps[first], self._bits[first]
        if (op is Op.LOW and bits <= 32) or (op is Op.SIGN_EXTEND and bits <= 31):
            return first
        if op is Op.HIGH and bits <= 32:
            return ZERO
        if op in (Op.LOW, Op.HIGH) and inner.op is Op.PAIR:
            return inner.inputs[op is Op.HIGH]
        if op is Op.LOW and inner.op is Op.SIGN_EXTEND:
            return self.low(inner.inputs[0])
        if op is Op.SIGN_EXTEND and inner.op is Op.LOW:
            return self.apply(op, inner.inputs[0])
        if op is Op.NOT and inner.op is Op.NOT:
            return inner.inputs[0]
        if op is Op.PAIR and (whole := self.inputs_if(Op.HIGH, last)) and self.low(whole[0]) == first:
            return whole[0]
        if op is Op.ADD and inner.op is Op.ADD and None not in (self.number(last), self.number(inner.inputs[1])):
            return self.apply(op, inner.inputs[0], self.apply(op, inner.inputs[1], last))
        return None

    def _most_bits(self, op: Op, inputs: tuple[Value, ...]) -> int:
        bits = [self._bits[value] for value in inputs]
        match op:
            case Op.LOW:
                return 32
            case Op.COUNT_BITS:
                return 7
            case Op.HIGH:
                return bits[0] - 32
            case Op.AND:
                return min(bits)
            case Op.OR | Op.XOR:
                return max(bits)
            case Op.ADD:
                return min(64, max(bits) + 1)
            case Op.MULTIPLY:
                return min(64, sum(bits))
            case Op.SHIFT_RIGHT:
                return max(0, bits[0] - (self.number(inputs[1]) or 0))
        return 1 if op in _CONDITIONS else 64

    def with_constant(self, op: Op, value: Value, number: int) -> Value:
        return self.apply(op, value, self.constant(number))

    def sum(self, *values: Value) -> Value:
        total = ZERO
        for value in sorted(values, key=lambda value: self.number(value) is not None):
            total = self.apply(Op.ADD, total, value)
        return total

    def low(self, value: Value) -> Value:
        return self.apply(Op.LOW, value)

    def high(self, value: Value) -> Value:
        return self.apply(Op.HIGH, value)

    def inverted(self, half: Value) -> Value:
        return self.with_constant(Op.XOR, half, LOW_HALF)

    def negation(self, condition: Value) -> Value:
        return self.apply(Op.NOT, condition)

    def both(self, first: Value, second: Value) -> Value:
        return self.apply(Op.BOTH, first, second)

    def either(self, first: Value, second: Value) -> Value:
        return self.apply(Op.EITHER, first, second)

    def assuming(self, condition: Value, value: Value) -> Value:
        """A simpler value, for a use that counts only where the condition is known to hold."""
        if choice := self.inputs_if(Op.SELECT, value):
            if choice[0] == condition:
                return choice[1]
            if (choice[0],) == self.inputs_if(Op.NOT, condition):
                return choice[2]
        return value

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        if condition == TRUE or if_true == if_false:
            return if_true
        if condition in (FALSE, UNKNOWN):
            return if_false if condition == FALSE else UNKNOWN
        if negated := self.inputs_if(Op.NOT, condition):
            return self.select(negated[0], if_false, if_true)
        if (if_true, if_false) == (ONE, ZERO):
            return condition
        if (if_true, if_false) == (ZERO, ONE):
            return self.negation(condition)
        if (choice := self.inputs_if(Op.SELECT, if_false)) and choice[0] == condition:
            if_false = choice[2]
        sides = self.assuming(condition, if_true), if_false
        bits = max((self._bits[side] for side in sides if side != UNKNOWN), default=64)
        return self.shared(Step(Op.SELECT, (condition, *sides)), bits)
