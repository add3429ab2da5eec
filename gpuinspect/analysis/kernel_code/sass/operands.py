"""The symbolic values of an instruction's operands."""

from __future__ import annotations

from gpuinspect.analysis.kernel_code.sass.elf import KernelImage
from gpuinspect.analysis.kernel_code.sass.expressions import TRUE, UNKNOWN, ZERO, Expressions, Value
from gpuinspect.analysis.kernel_code.sass.instructions import (
    NUMBER,
    PREDICATE,
    REGISTER,
    address_operand,
    bank_operand,
    registers,
)
from gpuinspect.analysis.kernel_code.steps import ALL_BITS, LOW_HALF, Op

Registers = dict[str, Value]  # with the predicates; one that is missing is unknown

_SPECIAL = [f"SR_{name}.{axis}" for name in ("TID", "CTAID") for axis in "XYZ"]
_FIRST_SIZE = len(_SPECIAL)


class Operands:
    def __init__(self, image: KernelImage, build: Expressions) -> None:
        self.build = build
        self.registers: Registers = {}
        self.guard = TRUE  # of the instruction at hand
        self._parameters = image.parameters
        # Where the driver puts ntid and nctaid.
        self._sizes = (0x360, 0x364, 0x368, 0x370, 0x374, 0x378) if image.architecture >= 100 else range(0, 24, 4)
        self._bank_values: dict[tuple[int, int], Value] = {}

    def _register(self, name: str) -> Value:
        return self.build.assuming(self.guard, self.registers.get(name, UNKNOWN))

    def predicate(self, operand: str) -> Value:
        if not PREDICATE.fullmatch(operand):
            return UNKNOWN
        value = TRUE if operand.endswith("T") else self._register(operand.lstrip("!"))
        return self.build.negation(value) if operand.startswith("!") else value

    def half(self, operand: str) -> Value:
        """As 32 bits."""
        if NUMBER.fullmatch(operand):
            return self.build.constant(int(operand, 16) & LOW_HALF)
        if operand.startswith("-"):
            return self.build.low(self.build.apply(Op.SUBTRACT, ZERO, self.half(operand[1:])))
        if operand.startswith("~"):
            return self.build.inverted(self.half(operand[1:]))
        if operand in ("RZ", "URZ", "SRZ"):
            return ZERO
        if operand == "SR_LMEMHIOFF":  # the stack's limit, which -G checks; assume that it does not overflow
            return ZERO
        if operand in _SPECIAL:
            return self.build.leaf(Op.GEOMETRY, _SPECIAL.index(operand))
        return self._register(operand) if REGISTER.fullmatch(operand) else self.from_bank(operand, 4)

    def whole(self, operand: str) -> Value:
        """As 64 bits."""
        if NUMBER.fullmatch(operand):
            number = int(operand, 16)
            return UNKNOWN if 2**31 <= number < 2**32 else self.build.constant(number)  # its sign is in doubt
        if operand.startswith("-"):
            return self.build.apply(Op.SUBTRACT, ZERO, self.whole(operand[1:]))
        if operand.startswith("~"):
            return self.build.with_constant(Op.XOR, self.whole(operand[1:]), ALL_BITS)
        if operand in ("RZ", "URZ", "SRZ"):
            return ZERO
        if REGISTER.fullmatch(operand):
            return self.build.apply(Op.PAIR, *map(self._register, registers(operand, 2)))
        return self.build.apply(Op.PAIR, self.from_bank(operand, 4), self.from_bank(operand, 4, skip=4))

    def address(self, operand: str) -> tuple[Value, int]:
        """A base, and a constant to add to it."""
        address = address_operand(operand)
        if not address or (address.register and address.is_pair and address.uniform_register):
            return UNKNOWN, 0
        base = (self.whole if address.is_pair else self.half)(address.register or "RZ")
        return self.build.sum(base, self.whole(address.uniform_register or "URZ")), address.offset

    def from_bank(self, operand: str, size: int, skip: int = 0) -> Value:
        """Up to four bytes of constant memory."""
        bank = bank_operand(operand) if operand.startswith("c[") and operand.endswith("]") else None
        index = self.build.number(self.half(bank.register or "RZ")) if bank else None
        if not bank or bank.bank != 0 or index is None:
            return UNKNOWN
        key = index + bank.offset + skip, size
        if key not in self._bank_values:
            self._bank_values[key] = self._bank_value(*key)
        return self._bank_values[key]

    def _bank_value(self, address: int, size: int) -> Value:
        build = self.build
        if address in self._sizes:
            value = build.leaf(Op.GEOMETRY, _FIRST_SIZE + self._sizes.index(address))
            return value if size == 4 else build.with_constant(Op.AND, value, (1 << 8 * size) - 1)
        # Small parameters share four bytes with each other and with padding, on which nothing can depend.
        pieces = []
        for index, (start, length) in enumerate(self._parameters):
            first, end = max(address, start), min(address + size, start + length)
            while first < end:
                offset, skipped = (first - start) // 8 * 8, (first - start) % 8
                count = min(end - first, 8 - skipped)
                piece = self._bytes_of(build.leaf(Op.PARAMETER, index, offset), skipped, count)
                pieces.append(build.with_constant(Op.SHIFT_LEFT, piece, 8 * (first - address)))
                first += count
        return build.low(build.sum(*pieces)) if pieces else UNKNOWN

    def _bytes_of(self, word: Value, skipped: int, count: int) -> Value:
        if count == 4 and skipped in (0, 4):
            return self.build.high(word) if skipped else self.build.low(word)
        shifted = self.build.with_constant(Op.SHIFT_RIGHT, word, 8 * skipped)
        return self.build.with_constant(Op.AND, shifted, (1 << 8 * count) - 1)
