"""Executes a kernel symbolically, to find each access's address and the condition under which it happens.

Two things hold throughout. Where a path's condition is true, the thread takes that path. And if the thread takes it,
each of its registers is right or unknown. A false condition proves nothing, since evaluation may cut a loop short.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from gpuinspect.analysis.kernel_code.sass.either_way import Access, BlockAccesses, accesses_either_way
from gpuinspect.analysis.kernel_code.sass.elf import KernelImage
from gpuinspect.analysis.kernel_code.sass.expressions import FALSE, TRUE, UNKNOWN, Expressions, Value
from gpuinspect.analysis.kernel_code.sass.flow import Block, Flow
from gpuinspect.analysis.kernel_code.sass.instructions import PREDICATE, Instruction
from gpuinspect.analysis.kernel_code.sass.limits import Deadline
from gpuinspect.analysis.kernel_code.sass.loops import Loop, nested_order
from gpuinspect.analysis.kernel_code.sass.opcodes import Kind
from gpuinspect.analysis.kernel_code.sass.operands import Operands, Registers
from gpuinspect.analysis.kernel_code.sass.semantics import execute
from gpuinspect.analysis.kernel_code.sass.slicing import needed_steps
from gpuinspect.analysis.kernel_code.steps import ALL_BITS, Op, Step

_ACCESSES = {Kind.LOAD: Op.READ, Kind.STORE: Op.WRITE, Kind.ATOMIC: Op.ATOMIC}


@dataclass(frozen=True)
class _Path:
    condition: Value
    registers: Registers
    choice: Value = UNKNOWN  # the outcome of the last branch, which is simpler than the whole condition
    # A bit for each block, in the order of execution.
    passed_always: int = 0
    passed_perhaps: int = 0


class _Executor:
    def __init__(self, image: KernelImage, flow: Flow, deadline: Deadline) -> None:
        self._flow, self._deadline = flow, deadline
        self.build = Expressions()
        self._read = Operands(image, self.build)
        self._waiting: dict[int, list[_Path]] = defaultdict(list, {0: [_Path(TRUE, {})]})
        self._entries: list[tuple[Value, Value]] = []  # each executed block's condition and choice
        self._may_end = 0  # the blocks after which the thread may have ended, or been lost sight of

    def run(self, order: list[int | Loop]) -> None:
        executed: dict[int, BlockAccesses] = {}
        for item in order:
            self._deadline.check()
            if arrivals := self._waiting.pop(item.head if isinstance(item, Loop) else item, None):
                path = self._reconverged(self._joined(arrivals))
                if isinstance(item, Loop):
                    self._run_loop(item, path)
                elif made := self._run_block(self._flow[item], path):
                    executed[item] = made
        for step in accesses_either_way(executed):
            self.build.append(step)

    def _joined(self, paths: list[_Path]) -> _Path:
        if len(paths) == 1:
            return paths[0]
        build, first = self.build, paths[0]
        condition, always, perhaps = FALSE, first.passed_always, 0
        for path in paths:
            condition = build.either(condition, path.condition)
            always, perhaps = always & path.passed_always, perhaps | path.passed_perhaps
        is_fork = len(paths) == 2 and first.choice != UNKNOWN and build.negation(first.choice) == paths[1].choice
        registers = {}
        for name in dict.fromkeys(name for path in paths for name in path.registers):
            values = [path.registers.get(name, UNKNOWN) for path in paths]
            if len(set(values)) == 1:
                value = values[0]
            elif is_fork:
                value = build.select(first.choice, *values)
            else:
                value = UNKNOWN
                for path, on_path in zip(paths, values, strict=True):
                    value = build.select(path.condition, on_path, value)
            if value != UNKNOWN:
                registers[name] = value
        return _Path(condition, registers, UNKNOWN, always, perhaps)

    def _reconverged(self, path: _Path) -> _Path:
        """If all ways from an earlier block lead here, its condition holds again, whatever was unknown in between."""
        leads_elsewhere = self._may_end
        for others in self._waiting.values():
            for other in others:
                leads_elsewhere |= other.passed_perhaps
        if not (origins := path.passed_always & ~leads_elsewhere):
            return path
        condition, choice = self._entries[(origins & -origins).bit_length() - 1]
        return replace(path, condition=condition, choice=choice)

    def _run_block(self, block: Block, path: _Path) -> BlockAccesses | None:
        build, read, bit = self.build, self._read, 1 << len(self._entries)
        self._entries.append((path.condition, path.choice))
        always, perhaps = path.passed_always | bit, path.passed_perhaps | bit
        read.registers, condition = dict(path.registers), path.condition
        made = BlockAccesses(block, condition)
        for instruction in block.instructions:
            read.guard = TRUE
            read.guard = read.predicate(instruction.guard or "PT")
            if instruction.kind in (Kind.UNKNOWN, Kind.CONTROL):  # it may change anything, or never come back
                self._may_end |= perhaps
                return None
            if instruction.kind in _ACCESSES:
                self._record_access(instruction, made)
            execute(read, instruction)
            for name in instruction.clobbered:
                made.forget_guard(name)
        read.guard = TRUE
        jumps = UNKNOWN if block.conditions is None else TRUE
        for predicate in block.conditions or ():
            jumps = build.both(jumps, read.predicate(predicate))
        if jumps != FALSE and not block.targets:
            self._may_end |= perhaps
        exits = [(target, jumps if len(block.targets) == 1 else UNKNOWN) for target in block.targets]
        for target, choice in exits if block.next is None else [*exits, (block.next, build.negation(jumps))]:
            if choice != FALSE:
                latest = path.choice if choice == TRUE else choice
                self._waiting[target].append(
                    _Path(build.both(condition, choice), read.registers, latest, always, perhaps)
                )
        return made

    def _record_access(self, instruction: Instruction, made: BlockAccesses) -> None:
        addresses = [operand for operand in instruction.sources if "[" in operand]
        predicates = [operand for operand in instruction.sources if PREDICATE.fullmatch(operand)]
        # A further predicate, or zero filling, may keep a load from reading.
        is_partial = instruction.has("ZFILL") or (instruction.flags and instruction.kind is Kind.LOAD)
        if not addresses or is_partial or instruction.symbol or not instruction.has("E"):
            return
        base, offset = self._read.address(addresses[-1])
        if base == UNKNOWN or self.build.number(base) is not None:
            return
        access = Access(_ACCESSES[instruction.kind], base, offset & ALL_BITS, instruction.size)
        condition = self.build.both(made.condition, self._read.guard)
        for predicate in predicates:
            holds = self._read.predicate(predicate) if instruction.name == "LDGSTS" else UNKNOWN
            condition = self.build.both(condition, holds)
        self.build.append(access.step(condition))
        # Under a guard that may be known, the address was simplified by assuming it.
        if not predicates and self._read.guard in (TRUE, UNKNOWN):
            made.add(instruction.guard, access)

    def _run_loop(self, loop: Loop, path: _Path) -> None:
        build, first_block = self.build, len(self._entries)
        for block in loop.blocks:  # a way into the middle of a loop is not followed
            for other in self._waiting.pop(block, ()):
                self._may_end |= other.passed_perhaps
        changed = {
            name
            for block in loop.blocks
            for instruction in self._flow[block].instructions
            if (instruction.name, instruction.sources) != ("MOV", (instruction.result,)) or instruction.symbol
            for name in instruction.clobbered
        }
        variables = {
            name: build.append(Step(Op.CARRIED, (value,)), 1 if "P" in name else 32)
            for name, value in path.registers.items()
            if name in changed
        }
        waiting_before = {target: len(paths) for target, paths in self._waiting.items()}
        self._waiting[loop.head].append(replace(path, registers=path.registers | variables))
        self.run(loop.body)

        turns = self._waiting.pop(loop.head, [])
        if turns and variables:
            again = self._joined(turns)
            updates = [value for name, old in variables.items() for value in (old, again.registers.get(name, UNKNOWN))]
            build.append(Step(Op.REPEAT, (again.condition, max(variables.values()), *updates)))
        has_exit = False
        for target, paths in self._waiting.items():
            for index in range(waiting_before.get(target, 0), len(paths)):
                paths[index], has_exit = self._after_loop(paths[index], changed, first_block), True
        if not has_exit:
            self._may_end |= path.passed_perhaps

    def _after_loop(self, path: _Path, changed: set[str], first_block: int) -> _Path:
        """What the loop changed is right only for the threads that were followed to their last turn."""
        registers = {
            name: self.build.select(path.condition, value, UNKNOWN) if name in changed else value
            for name, value in path.registers.items()
        }
        return replace(path, registers=registers, choice=UNKNOWN, passed_always=path.passed_always % (1 << first_block))


def certain_accesses(image: KernelImage, flow: Flow, deadline: Deadline) -> tuple[Step, ...]:
    executor = _Executor(image, flow, deadline)
    executor.run(nested_order(flow, deadline))
    return needed_steps(executor.build.steps, deadline)
