"""What a trapped x86-64 instruction does, by Capstone. A page fault does not say how many bytes are touched."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

_LONGEST_SPIN_LOOP = 48  # bytes
_PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3" + bytes(range(0x40, 0x50))
_MASKED = re.compile(r"\{k|maskmov|gather|scatter")
_ARITHMETIC = re.compile(r"i?mul |v?(add|mul|div|fn?madd\d+)[sp][sd] |add \w+ ptr \[.*\], [a-z]")
# Capstone 5 gives these too many bytes. The pattern has far pointers, the x87's state, and a 16-bit movsxd.
_CORRECTED_WIDTHS = {"comisd": 8}
_OVERSIZED = re.compile(r"\b(l(call|jmp|[fgs]s)|f\w+env|(call|jmp) ptr|movsxd ([a-z]{2}|r\d+w))\b")


class _Instruction(NamedTuple):
    mnemonic: str  # with its prefixes, as in "lock xadd"
    operands: str
    end: int
    memory_width: int
    jump_target: int | None


@functools.lru_cache(maxsize=1024)
def _decode(code: bytes) -> list[_Instruction]:
    """As far as the bytes are valid. Addresses count from the first."""
    import capstone  # most traces have no host access, and importing takes a tenth of a second

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    return [
        _Instruction(
            found.mnemonic,
            found.op_str,
            found.address + found.size,
            min((operand.size for operand in found.operands if operand.type == capstone.CS_OP_MEM), default=1),
            found.operands[0].imm if found.group(capstone.CS_GRP_BRANCH_RELATIVE) else None,
        )
        for found in decoder.disasm(code, 0)
    ]


def _prefixes(code: bytes) -> bytes:
    return code.removesuffix(code.lstrip(_PREFIXES))


def _hides_16_bit_prefix(code: bytes) -> bool:
    """Capstone overlooks it beside a repeat prefix, as in `rep stosw`."""
    prefixes = _prefixes(code)
    return 0x66 in prefixes and (0xF2 in prefixes or 0xF3 in prefixes)


def access_width(code: bytes) -> int:
    """Never more than the instruction touches: 1 if in doubt."""
    if not _decode(code) or _hides_16_bit_prefix(code):
        return 1
    first = _decode(code)[0]
    text = f"{first.mnemonic} {first.operands}"
    if _MASKED.search(text) or _OVERSIZED.search(text):
        return 1
    return _CORRECTED_WIDTHS.get(first.mnemonic, first.memory_width) or 1


def is_atomic(code: bytes) -> bool:
    """A lock prefix, or an exchange, which needs none."""
    return 0xF0 in _prefixes(code) or any("xchg" in first.mnemonic.split() for first in _decode(code)[:1])


def loops_back(code: bytes) -> bool:
    """Whether a short conditional jump backwards follows at once, as it does in a spin loop."""
    return any(
        later.jump_target is not None and later.end - _LONGEST_SPIN_LOOP <= later.jump_target <= 0
        for later in _decode(code)[1:]
        if later.mnemonic not in ("jmp", "call")
    )


def computes_with(code: bytes) -> bool:
    """Whether the value goes straight into a product or a running sum, as a flag's never does."""
    return any(_ARITHMETIC.match(f"{each.mnemonic} {each.operands}") for each in _decode(code)[:2])
