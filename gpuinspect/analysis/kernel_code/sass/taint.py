"""What a kernel may do through each word of its parameters: a forward taint analysis.

An access goes through a word if the word's upper half reaches the upper half of the address. Lower halves also flow
into other pointers' offsets, as when code aligns its accesses.
"""

from __future__ import annotations

import functools
import heapq
import operator
from collections.abc import Iterable

from gpuinspect.analysis.kernel_code.facts import Use
from gpuinspect.analysis.kernel_code.sass.elf import KernelImage
from gpuinspect.analysis.kernel_code.sass.flow import Flow
from gpuinspect.analysis.kernel_code.sass.instructions import NUMBER, REGISTER, Instruction, bank_operand, registers
from gpuinspect.analysis.kernel_code.sass.limits import Deadline
from gpuinspect.analysis.kernel_code.sass.loops import flattened, nested_order
from gpuinspect.analysis.kernel_code.sass.opcodes import Kind
from gpuinspect.analysis.kernel_code.sass.taint_state import Taint, TaintState

_ANY_PARAMETER, _FROM_MEMORY = 1, 2  # the bits above these stand for four bytes of the parameters each
_ADDRESS_OF_PARAMETERS = {7: 0x40, 8: 0x40, 9: 0x198, 10: 0x348, 11: 0x348, 12: 0x348}  # where the driver puts it
_ACCESSES = {Kind.LOAD: Use.READ, Kind.STORE: Use.WRITE, Kind.ATOMIC: Use.ATOMIC}
_ARGUMENT_REGISTERS = {"vprintf": 4, "malloc": 2, "free": 2, "__assertfail": 0}  # of the driver's own functions
# No pointer survives these.
_ROUNDING_OPCODES = ("FADD", "FMUL", "FFMA", "DADD", "DMUL", "DFMA", "HADD2", "HMUL2", "HFMA2", "MUFU")
_SETS_LOWER_16_BITS = "0x7610"
_ORDERING_OPCODES = ("ACQBULK", "PREEXIT", "UTMAREDG", "UBLKRED")


def _union(taints: Iterable[Taint]) -> Taint:
    return functools.reduce(operator.or_, taints, 0)


def _orders_memory(instruction: Instruction) -> bool:
    """Narrower scopes reach no other kernel, and -G ends every kernel with a fence of scope VC."""
    if instruction.name == "MEMBAR":
        return not instruction.has("CTA", "SM", "VC")
    if instruction.kind in (Kind.LOAD, Kind.STORE):
        return instruction.has("STRONG", "MMIO") and not instruction.has("CTA", "SM")
    return instruction.kind in (Kind.ATOMIC, Kind.UNKNOWN) or instruction.name in _ORDERING_OPCODES


class _Analysis:
    def __init__(self, image: KernelImage) -> None:
        self._image = image
        self._base = min((parameter.address for parameter in image.parameters), default=0)
        self._end = max((parameter.address + parameter.size for parameter in image.parameters), default=0)
        self._state = TaintState()
        self._loaded: Taint = 0
        self._stored: Taint = 0
        self._lost: Taint = 0  # went where it cannot be followed
        self._reached = dict.fromkeys(_ACCESSES.values(), 0)
        self.synchronizes = False

    def run(self, flow: Flow, deadline: Deadline) -> None:
        ranks = {block: rank for rank, block in enumerate(flattened(nested_order(flow, deadline)))}
        entries, queue, queued = {0: TaintState()}, [(0, 0)], {0}
        while queue:
            deadline.check()
            _, number = heapq.heappop(queue)
            queued.remove(number)
            self._state = entries[number].copy()
            for instruction in flow[number].instructions:
                self._step(instruction)
            for successor in flow[number].successors:
                if successor not in entries:
                    entries[successor] = self._state.copy()
                elif not entries[successor].absorb(self._state):
                    continue
                if successor not in queued:
                    queued.add(successor)
                    heapq.heappush(queue, (ranks[successor], successor))
        self.synchronizes |= any(_orders_memory(instruction) for block in flow for instruction in block.instructions)

    def use_of(self, address: int, size: int) -> Use:
        reached = _union(self._reached.values())
        # What was stored matters only if something that was loaded becomes an address.
        lost = self._lost | (self._stored if (reached | self._lost) & _FROM_MEMORY else 0)
        whole, upper = self._bytes(address, size), self._bytes(address + 4, 4)
        if size == 8:
            if (reached | lost) & _ANY_PARAMETER or lost & upper:
                return Use.UNKNOWN
            if accesses := [use for use, taint in self._reached.items() if taint & upper]:
                return functools.reduce(operator.or_, accesses)
            if reached & whole:  # perhaps as a 32-bit distance from another pointer
                return Use.UNKNOWN
        return Use.VALUE if self._loaded & (whole | _ANY_PARAMETER) else Use.NONE

    def _bytes(self, address: int, size: int) -> Taint:
        """The taint of a part of constant bank 0."""
        if address & ~7 == _ADDRESS_OF_PARAMETERS[self._image.architecture // 10]:
            return _ANY_PARAMETER
        if not self._base <= address < self._end:
            return 0
        first, last = (address - self._base) // 4, (address + size - 1 - self._base) // 4
        return _union(_FROM_MEMORY << 1 + index for index in range(first, last + 1))

    def _read(self, operand: str, width: int, guard: str) -> list[Taint]:
        if bank := bank_operand(operand):
            if bank.bank != 0:
                return [0] * width
            index = self._state.constants.get(bank.register) if bank.register else 0
            if isinstance(index, int):
                taints = [self._bytes((index + bank.offset) % 2**16 // 4 * 4 + 4 * lane, 4) for lane in range(width)]
            else:
                taints = [_ANY_PARAMETER] * width
            self._loaded |= _union(taints)
            return taints
        if "c[" in operand.replace("desc[", "") or "cx[" in operand:
            self._loaded |= _ANY_PARAMETER
            return [_ANY_PARAMETER] * width
        return [self._state.read(name, guard) for name in registers(operand, width)] or [0] * width

    def _everything_in(self, operands: Iterable[str], width: int, guard: str) -> Taint:
        return _union(taint for operand in operands for taint in self._read(operand, width, guard))

    def _access(self, use: Use, operand: str, guard: str) -> None:
        address = operand[operand.rindex("[") :]
        for found in REGISTER.finditer(address):
            if not address.startswith(".U32", found.end()):
                self._reached[use] |= self._read(found[0], 2, guard)[1]

    def _step(self, instruction: Instruction) -> None:
        kind, guard, written = instruction.kind, instruction.guard, instruction.written
        addresses = [operand for operand in instruction.sources if "[" in operand]
        data = [operand for operand in instruction.sources if "[" not in operand]
        results, constant = [_FROM_MEMORY] * len(written), None
        if kind in (Kind.ARITHMETIC, Kind.COMPARISON):
            results, constant = self._arithmetic(instruction), self._constant(instruction)
        elif kind in (Kind.FRESH, Kind.MATRIX, Kind.INERT):
            self._everything_in(addresses, 2, guard)
            results = [0] * len(written)
        elif kind in _ACCESSES and addresses:
            self._access(_ACCESSES[kind], addresses[-1], guard)
            if kind is not Kind.LOAD:
                self._stored |= self._everything_in(data, min(instruction.source_width(0), 4), guard)
        elif kind in (Kind.ON_CHIP_LOAD, Kind.ON_CHIP_STORE, Kind.TEXTURE):
            self._stored |= self._everything_in(data, instruction.source_width(0), guard)
            if kind is Kind.TEXTURE or instruction.name.startswith("SU"):
                self._loaded |= _ANY_PARAMETER  # the handle may be named by its place
        elif (
            instruction.name == "UBLKCP"
            and len(addresses) == 2
            and instruction.modifiers[:2] in (("G", "S"), ("S", "G"))
        ):
            stores = instruction.modifiers[0] == "G"
            self._access(Use.WRITE if stores else Use.READ, addresses[0 if stores else 1], guard)
        elif instruction.name == "CALL":
            self._foreign_call(instruction)
        else:
            self._lost |= _ANY_PARAMETER
            self._loaded |= _ANY_PARAMETER
        for lane, (register, taint) in enumerate(zip(written, results, strict=True)):
            self._state.write(register, guard, taint, None if lane else constant)
        for name in instruction.clobbered[len(written) if kind is not Kind.COMPARISON else 0 :]:
            self._state.constants.pop(name, None)
            if "P" in name:
                self._state.forget_guard(name)

    def _arithmetic(self, instruction: Instruction) -> list[Taint]:
        sources = [
            self._read(operand, instruction.source_width(position), instruction.guard)
            for position, operand in enumerate(instruction.sources)
        ]
        if instruction.name in _ROUNDING_OPCODES:
            sources = []
        elif instruction.name == "PRMT" and instruction.sources[1] == _SETS_LOWER_16_BITS:
            sources = sources[:1]  # the rest is whatever the register held before
        elif instruction.name == "BMOV":  # barrier registers are not followed
            self._stored |= _union(map(_union, sources))
        # Operands as wide as the result keep their halves apart.
        width = len(instruction.written)
        spread = _union(_union(source) for source in sources if len(source) != width)
        return [spread | _union(source[lane] for source in sources if len(source) == width) for lane in range(width)]

    def _constant(self, instruction: Instruction) -> int | str | None:
        """-G reads each parameter through an index register, and calls go through bank 4."""
        is_sum = instruction.name in ("IADD", "IADD3", "VIADD") and not instruction.modifiers
        is_move = instruction.name in ("MOV", "LDC") or (instruction.has("MOV") and instruction.sources[0] == "RZ")
        if not (is_sum or is_move) or instruction.symbol:
            return None
        values = [self._constant_in(operand) for operand in instruction.sources if operand not in ("RZ", "URZ")]
        if len(values) == 1:
            return values[0]
        numbers = [value for value in values if isinstance(value, int)]
        return sum(numbers) % 2**32 if len(numbers) == len(values) and (is_sum or not values) else None

    def _constant_in(self, operand: str) -> int | str | None:
        if NUMBER.fullmatch(operand):
            return int(operand, 16) % 2**32
        if (bank := bank_operand(operand)) and bank.bank == 4:
            index = self._state.constants.get(bank.register) if bank.register else 0
            return self._image.imports.get(index + bank.offset) if isinstance(index, int) else None
        return self._state.constants.get(operand)

    def _foreign_call(self, instruction: Instruction) -> None:
        callee = instruction.symbol or self._state.constants.get(instruction.sources[0].split()[0])
        count = _ARGUMENT_REGISTERS.get(str(callee))
        if count is None:
            self.synchronizes = True
        if count != 0:
            arguments = registers("R4", 250 if count is None else count)
            self._lost |= _FROM_MEMORY | _union(self._state.read(name, instruction.guard) for name in arguments)
        for register in registers("R4", 12):
            self._state.write(register, "", self._state.read(register, "") | _FROM_MEMORY)


def possible_uses(image: KernelImage, flow: Flow, deadline: Deadline) -> tuple[tuple[tuple[Use, ...], ...], bool]:
    """The uses of each parameter's words, and whether the kernel synchronizes."""
    analysis = _Analysis(image)
    analysis.run(flow, deadline)
    uses = tuple(
        tuple(analysis.use_of(address + offset, min(8, size - offset)) for offset in range(0, size, 8))
        for address, size in image.parameters
    )
    return uses, analysis.synchronizes
