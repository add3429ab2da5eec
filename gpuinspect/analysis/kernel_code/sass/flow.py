"""A kernel's control flow graph. Each call gets its own copy of the callee, so callers are not confused."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from gpuinspect.analysis.kernel_code.sass.elf import INSTRUCTION_SIZE, KernelImage
from gpuinspect.analysis.kernel_code.sass.instructions import NUMBER, PREDICATE, REGISTER, Instruction
from gpuinspect.analysis.kernel_code.sass.limits import Deadline, Unanalysable
from gpuinspect.analysis.kernel_code.sass.opcodes import Kind
from gpuinspect.analysis.kernel_code.sass.spills import spill_replacements

_MOST_INSTRUCTIONS = 100_000
_DEEPEST_CALLS = 24
_PLAIN_BRANCH = {"U", "REL", "ABS", "NOINC", "NODEC"}  # other modifiers make it depend on the rest of the warp


@dataclass
class Block:
    """It ends with a jump to one of `targets` if all `conditions` hold, and else goes on to `next`."""

    instructions: list[Instruction] = field(default_factory=list)  # the only control among them is a foreign call
    conditions: tuple[str, ...] | None = ()  # None if they are unknown
    targets: list[int] = field(default_factory=list)  # none if the thread ends
    next: int | None = None

    @property
    def successors(self) -> list[int]:
        return self.targets if self.next is None else [*self.targets, self.next]


Flow = list[Block]  # the first is the entry


class _Place(NamedTuple):
    at: int
    returns: tuple[int, ...] = ()


class _Builder:
    def __init__(self, image: KernelImage, code: list[Instruction]) -> None:
        self._image, self._code = image, code
        self._leaders = {target for at in range(len(code)) for target in self._targets(at)}
        self._loaded_numbers = {
            int(instruction.sources[-1], 16)
            for instruction in code
            if instruction.name in ("MOV", "IMAD", "LEPC") and NUMBER.fullmatch("".join(instruction.sources[-1:]))
        }
        self._replacements = spill_replacements(image, code)
        self.places = [_Place(0)]
        self._numbers = {_Place(0): 0}

    def _targets(self, at: int) -> list[int]:
        instruction = self._code[at]
        if instruction.kind is not Kind.CONTROL:
            return []
        if instruction.name in ("BRX", "BRXU"):
            return self._image.branch_targets.get(at, [])
        if instruction.name == "CALL":
            if REGISTER.search("".join(instruction.sources)):
                return []
            if instruction.symbol or not instruction.has("REL"):
                start = self._image.functions.get(instruction.symbol or "")
                return [] if start is None else [start]
        if instruction.name in ("BRA", "CALL") and NUMBER.fullmatch(instruction.sources[-1]):
            return [int(instruction.sources[-1], 16) // INSTRUCTION_SIZE]
        return []

    def _will_return(self, at: int, target: int) -> bool:
        """The compiler also leaves loops with a CALL, for which it sets up no return address."""
        if self._code[at].symbol:
            return True
        start = max(start for start in self._image.functions.values() if start <= at)
        addresses = {(at + 1) * INSTRUCTION_SIZE, (at + 1 - start) * INSTRUCTION_SIZE}
        skips_a_branch = target == at + 2 and self._code[at].guard and self._code[at + 1].name == "BRA"
        return not skips_a_branch and not addresses.isdisjoint(self._loaded_numbers)

    def _number(self, place: _Place) -> int:
        if place not in self._numbers:
            self._numbers[place] = len(self.places)
            self.places.append(place)
        return self._numbers[place]

    def _destinations(self, at: int, returns: tuple[int, ...]) -> list[_Place] | None:
        """None for a call of code that is not in the cubin."""
        instruction, targets = self._code[at], self._targets(at)
        if instruction.name in ("EXIT", "BPT"):
            return [] if instruction.name == "EXIT" or instruction.has("TRAP") else [_Place(at + 1, returns)]
        if instruction.name == "RET" and returns:
            return [_Place(returns[-1], returns[:-1])]
        if instruction.name == "CALL" and not targets and instruction.has("ABS"):
            return None
        if not targets:
            raise Unanalysable(f"{instruction.name} to an unknown place")
        if instruction.name == "CALL" and self._will_return(at, targets[0]):
            if at + 1 in returns or len(returns) == _DEEPEST_CALLS:
                raise Unanalysable("recursion")
            returns = (*returns, at + 1)
        return [_Place(target, returns) for target in dict.fromkeys(targets)]

    def block_at(self, place: _Place) -> Block:
        block, (at, returns) = Block(), place
        while True:
            if not 0 <= at < len(self._code):
                raise Unanalysable("control leaves the code")
            instruction = self._code[at]
            if instruction.kind is Kind.CONTROL and (destinations := self._destinations(at, returns)) is not None:
                block.targets = [self._number(destination) for destination in destinations]
                block.conditions = _conditions(instruction)
                if block.conditions != ():
                    block.next = self._number(_Place(at + 1, returns))
                return block
            if instruction.guard not in ("!PT", "!UPT"):
                block.instructions += self._replacements.get(at, (instruction,))
            at += 1
            if at in self._leaders:
                block.targets = [self._number(_Place(at, returns))]
                return block


def _conditions(instruction: Instruction) -> tuple[str, ...] | None:
    if instruction.name == "BRA" and not _PLAIN_BRANCH.issuperset(instruction.modifiers):
        return None
    predicates = (instruction.guard, *instruction.sources)
    return tuple(name for name in predicates if PREDICATE.fullmatch(name) and name not in ("PT", "UPT"))


def build_flow(image: KernelImage, code: list[Instruction], deadline: Deadline) -> Flow:
    builder, size = _Builder(image, code), 0
    flow: Flow = []
    while len(flow) < len(builder.places):
        flow.append(builder.block_at(builder.places[len(flow)]))
        size += len(flow[-1].instructions) + 1
        if size > _MOST_INSTRUCTIONS:
            raise Unanalysable("too much code")
        deadline.check()
    return flow
