"""Runs a kernel's steps for a launch's threads, all at once, to find the bytes that it certainly touches."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuinspect.analysis.kernel_code.steps import ACCESSES, ALL_BITS, LOW_HALF, Op, Step

Lanes = NDArray[np.uint64]  # blocks × threads; what is the same along an axis is stored once
Mask = NDArray[np.bool_]

_LARGEST_BLOCK = 1024
_MOST_THREADS = 16384
# Work is counted in lanes. A step costs numpy as much as some thousand lanes, and an access must be sorted later.
_WORK_OF_ONE_PASS = 1_500_000
_WORK_OF_LOOPS = 3_000_000
_STEP_OVERHEAD = 2000
_ACCESS_WEIGHT = 12


class LaunchValues(NamedTuple):
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    words: Mapping[tuple[int, int], int]  # by parameter and offset, a multiple of 8; what is missing is unknown


class Touched(NamedTuple):
    """Sorted ranges of bytes that neither overlap nor adjoin."""

    starts: NDArray[np.uint64]
    ends: NDArray[np.uint64]


class _Value(NamedTuple):
    lanes: Lanes
    known: Mask | None = None  # None if it is known in all lanes


def _uniform(number: int) -> Lanes:
    return np.array([[number]], np.uint64)


_UNKNOWN = _Value(_uniform(0), np.zeros((1, 1), bool))
_LOW_HALF, _HALF, _ONE = np.uint64(LOW_HALF), np.uint64(32), np.uint64(1)
_ARITHMETIC: dict[Op, Callable[..., NDArray[Any]]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHIFT_LEFT: np.left_shift,
    Op.SHIFT_RIGHT: np.right_shift,
    Op.SHIFT_RIGHT_SIGNED: lambda a, b: a.view(np.int64) >> np.minimum(b, 63).view(np.int64),
    Op.LOW: lambda a: a & _LOW_HALF,
    Op.HIGH: lambda a: a >> _HALF,
    Op.PAIR: lambda low, high: low | high << _HALF,
    Op.SIGN_EXTEND: lambda a: a.astype(np.int32),
    Op.COUNT_BITS: np.bitwise_count,
    Op.LESS: np.less,
    Op.LESS_SIGNED: lambda a, b: a.view(np.int64) < b.view(np.int64),
    Op.EQUAL: np.equal,
    Op.NOT: lambda a: a ^ _ONE,
    Op.BOTH: np.bitwise_and,
    Op.EITHER: np.bitwise_or,
    Op.CARRIED: lambda a: a,
}


def fold(op: Op, numbers: Sequence[int]) -> int:
    """The result of arithmetic on constants."""
    return int(_ARITHMETIC[op](*map(_uniform, numbers)).astype(np.uint64)[0, 0])


def _reciprocal(divisor: Lanes, bits: int) -> Lanes:
    """The GPU's estimate may differ in its last place. The code that follows gets the exact quotient from both."""
    rounded = np.maximum(divisor, 1).astype(np.float32)
    rounded = np.where(rounded < divisor, np.nextafter(rounded, np.float32(np.inf)), rounded)
    lowered = ((1 / rounded).view(np.uint32) - np.uint32(2)).view(np.float32)
    estimate: Lanes = (lowered.astype(np.float64) * 2.0**bits).astype(np.uint64)
    return estimate


def _known_in_both(first: Mask | None, second: Mask | None) -> Mask | None:
    return second if first is None else first if second is None else first & second


def _certainly(condition: _Value, truth: bool = True) -> Mask:
    holds: Mask = condition.lanes != 0 if truth else condition.lanes == 0
    return holds if condition.known is None else holds & condition.known


def _choose(mask: Mask, if_true: _Value, if_false: _Value, known: Mask | None = None) -> _Value:
    if mask.all():
        return _Value(if_true.lanes, _known_in_both(known, if_true.known))
    if not mask.any():
        return _Value(if_false.lanes, _known_in_both(known, if_false.known))
    if if_true.known is not None or if_false.known is not None:
        sides = [True if side.known is None else side.known for side in (if_true, if_false)]
        known = _known_in_both(known, np.where(mask, sides[0], sides[1]))
    return _Value(np.where(mask, if_true.lanes, if_false.lanes), known)


def _compute(step: Step, inputs: list[_Value]) -> _Value:
    first, last = inputs[0], inputs[-1]
    if step.op is Op.SELECT:
        return _choose(first.lanes != 0, inputs[1], last, first.known)
    if step.op is Op.RECIPROCAL:
        return _Value(_reciprocal(first.lanes, min(step.numbers[0], 64)), first.known)
    lanes = _ARITHMETIC[step.op](*(value.lanes for value in inputs)).astype(np.uint64, copy=False)
    known = first.known if first is last else _known_in_both(first.known, last.known)
    if known is not None and step.op in (Op.BOTH, Op.EITHER):
        decisive = step.op is Op.EITHER
        known = known | _certainly(first, decisive) | _certainly(last, decisive)
    return _Value(lanes, known)


def _coordinates(indexes: Sequence[int], sizes: tuple[int, int, int]) -> list[Lanes]:
    remaining, coordinates = np.array(indexes, np.uint64), []
    for size in sizes:
        remaining, coordinate = np.divmod(remaining, np.uint64(size))
        coordinates.append(coordinate.reshape(-1, 1) if size > 1 else _uniform(0))
    return coordinates


def _sample_of_blocks(total: int, count: int) -> Sequence[int]:
    """The first and last are where guards bite, and where neighbouring launches meet."""
    return range(total) if total <= count else [(total - 1) * index // (count - 1) for index in range(count)]


def _merge_neighbours(starts: Lanes, ends: Lanes) -> Touched:
    """Joins each range to the one before it where it can. If starts and ends ascend, that is all there is to do."""
    apart = (starts[1:] > ends[:-1]) | (starts[1:] < starts[:-1])
    return Touched(starts[np.concatenate(([True], apart))], ends[np.concatenate((apart, [True]))])


def _merge(parts: list[Touched]) -> Touched:
    if not parts:
        return Touched(np.empty(0, np.uint64), np.empty(0, np.uint64))
    # Sorting starts and ends apart keeps the number of ranges that cover each byte.
    starts, ends = (np.sort(np.concatenate(side)) for side in zip(*parts, strict=True))
    return _merge_neighbours(starts, ends)


def _accessed(step: Step, condition: _Value, address: _Value) -> list[Touched]:
    offset, size = map(np.uint64, step.numbers)
    certain = _certainly(condition) if address.known is None else _certainly(condition) & address.known
    if not certain.any():
        return []
    starts = address.lanes + offset
    starts, certain = np.broadcast_arrays(starts, certain & (starts <= np.uint64(ALL_BITS) - size))
    starts = starts[certain]
    return [_merge_neighbours(starts, starts + size)] if len(starts) else []


def _weights(steps: Sequence[Step]) -> list[int]:
    return [_ACCESS_WEIGHT if step.op in ACCESSES else max(1, len(step.inputs) // 2) for step in steps]


def _affordable_blocks(steps: Sequence[Step], launch: LaunchValues) -> int:
    threads = min(_MOST_THREADS, _WORK_OF_ONE_PASS // max(1, sum(_weights(steps))))
    return max(2, threads // max(1, math.prod(launch.block)))


def sampled_share(steps: Sequence[Step], launch: LaunchValues) -> float:
    """Of the launch's blocks, by `evaluate`."""
    return min(1.0, _affordable_blocks(steps, launch) / max(1, math.prod(launch.grid)))


def evaluate(steps: Sequence[Step], launch: LaunchValues) -> dict[Op, Touched]:
    found: dict[Op, list[Touched]] = {op: [] for op in ACCESSES}
    sizes_are_legal = all(0 < size < 2**31 for size in (*launch.grid, *launch.block))
    if steps and sizes_are_legal and math.prod(launch.block) <= _LARGEST_BLOCK and math.prod(launch.grid) < 2**63:
        _run(steps, launch, found)
    return {op: _merge(parts) for op, parts in found.items()}


def _run(steps: Sequence[Step], launch: LaunchValues, found: dict[Op, list[Touched]]) -> None:
    weights, threads = _weights(steps), math.prod(launch.block)
    blocks = _sample_of_blocks(math.prod(launch.grid), _affordable_blocks(steps, launch))
    geometry = [coordinate.T for coordinate in _coordinates(range(threads), launch.block)]
    geometry += [*_coordinates(blocks, launch.grid), *map(_uniform, (*launch.block, *launch.grid))]

    values = [_UNKNOWN] * len(steps)
    allowance = _WORK_OF_LOOPS // (_STEP_OVERHEAD + threads * len(blocks))
    reserves: dict[int, int] = {}  # what each running loop must leave of the allowance, for the loops after it
    last_loop = max((at for at, step in enumerate(steps) if step.op is Op.REPEAT), default=0)
    at = 0
    while at < len(steps):
        step = steps[at]
        inputs = [values[source] for source in step.inputs]
        if step.op is Op.REPEAT:
            # A thread that has left keeps its variables, so later turns compute its last turn again.
            again, top = _certainly(inputs[0]), step.inputs[1] + 1
            cost = sum(weights[top : at + 1])
            reserve = reserves.setdefault(at, 0 if at == last_loop else allowance // 2)
            if allowance - cost >= reserve and again.any():
                for variable, old, new in zip(step.inputs[2::2], inputs[2::2], inputs[3::2], strict=True):
                    values[variable] = _choose(again, new, old)
                allowance, at = allowance - cost, top
                continue
            del reserves[at]
        elif step.op in ACCESSES:
            found[step.op] += _accessed(step, *inputs)
        elif inputs:
            values[at] = _compute(step, inputs)
        elif step.op is Op.CONSTANT:
            values[at] = _Value(_uniform(step.numbers[0]))
        elif step.op is Op.GEOMETRY:
            values[at] = _Value(geometry[step.numbers[0]])
        elif step.op is Op.PARAMETER and (word := launch.words.get((step.numbers[0], step.numbers[1]))) is not None:
            values[at] = _Value(_uniform(int(word) & ALL_BITS))
        at += 1
