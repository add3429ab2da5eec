"""The small language in which a kernel's index expressions and guards are kept.

A program is a list of steps. Each gives every thread a 64-bit value, or none if that is unknown, and takes earlier
steps as its inputs. Conditions are 0 or 1.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

MOST_STEPS = 900
LOW_HALF = 2**32 - 1
ALL_BITS = 2**64 - 1


class Op(enum.Enum):
    """The letters are in saved traces: never give one another meaning."""

    UNKNOWN = "?"
    CONSTANT = "k"
    PARAMETER = "p"  # numbers: its index, and a word's offset in it
    GEOMETRY = "g"  # number: 0 to 11, for x, y and z of tid, ctaid, ntid and nctaid
    ADD = "+"
    SUBTRACT = "-"
    MULTIPLY = "*"
    AND = "&"
    OR = "|"
    XOR = "^"
    SHIFT_LEFT = "l"
    SHIFT_RIGHT = "r"
    SHIFT_RIGHT_SIGNED = "s"
    LOW = "L"
    HIGH = "H"
    PAIR = "P"  # of a low and a high half
    SIGN_EXTEND = "x"  # of the low half
    COUNT_BITS = "n"
    LESS = "<"
    LESS_SIGNED = "("
    EQUAL = "="
    NOT = "!"
    BOTH = "b"  # false if one is, even if the other is unknown
    EITHER = "e"
    SELECT = "c"  # inputs: condition, value if true, value if false
    RECIPROCAL = "/"  # the estimate of 2**n / input with which integer division starts; number: n
    CARRIED = "v"  # a loop's variable; input: its first value
    REPEAT = "@"  # inputs: condition, the loop's last variable, then each variable and its next value
    READ = "R"  # inputs: condition, address; numbers: offset, size
    WRITE = "W"
    ATOMIC = "A"


class Step(NamedTuple):
    op: Op
    inputs: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()


ACCESSES = (Op.READ, Op.WRITE, Op.ATOMIC)
LARGEST_ACCESS = 1 << 16
# How many inputs each takes, and what each of its numbers stays below. The rest take two inputs.
_SHAPES: dict[Op, tuple[int, tuple[int, ...]]] = {
    Op.UNKNOWN: (0, ()),
    Op.CONSTANT: (0, (2**64,)),
    Op.PARAMETER: (0, (2**16, 2**16)),
    Op.GEOMETRY: (0, (12,)),
    Op.SELECT: (3, ()),
    Op.RECIPROCAL: (1, (65,)),
    **dict.fromkeys((Op.LOW, Op.HIGH, Op.SIGN_EXTEND, Op.COUNT_BITS, Op.NOT, Op.CARRIED), (1, ())),
    **dict.fromkeys(ACCESSES, (2, (2**64, LARGEST_ACCESS + 1))),
}
MOST_LOOP_VARIABLES = 64


def encode_steps(steps: Sequence[Step]) -> str:
    """Inputs are written as distances, which are short."""
    return " ".join(
        step.op.value + ",".join(f"{number:x}" for number in (*(at - source for source in step.inputs), *step.numbers))
        for at, step in enumerate(steps)
    )


def decode_steps(text: str) -> tuple[Step, ...]:
    words = text.split()
    if len(words) > MOST_STEPS:
        raise ValueError("too many steps")
    steps: list[Step] = []
    for at, word in enumerate(words):
        op, fields = Op(word[0]), [int(field, 16) for field in word[1:].split(",")] if word[1:] else []
        count, limits = (len(fields), ()) if op is Op.REPEAT else _SHAPES.get(op, (2, ()))
        step = Step(op, tuple(at - distance for distance in fields[:count]), tuple(fields[count:]))
        if (
            len(fields) != count + len(limits)
            or not all(0 <= source < at for source in step.inputs)
            or not all(0 <= number < limit for number, limit in zip(step.numbers, limits, strict=True))
            or (op is Op.REPEAT and not (4 <= count <= 2 + 2 * MOST_LOOP_VARIABLES and count % 2 == 0))
            or (op in ACCESSES and step.numbers[1] == 0)
        ):
            raise ValueError(f"step {at} is malformed")
        steps.append(step)
    return tuple(steps)
