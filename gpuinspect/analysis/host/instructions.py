"""Just enough x86-64 to tell how many bytes a trapped load or store touches. A page fault does not say."""

from __future__ import annotations

_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")
_SIZED_OPCODES = frozenset(b"\x69\x6b\x81\x83\x85\x87\x89\x8b\xa5\xa7\xab\xad\xaf\xc1\xc7\xd1\xd3\xf7\xff")
_FLOAT_OPCODES = frozenset(b"\x10\x11\x28\x29\x2b\x51\x54\x55\x56\x57\x58\x59\x5b\x5c\x5d\x5e\x5f\xc2")
_INTEGER_VECTOR_OPCODES = frozenset(b"\x6f\x74\x75\x76\x7f\xd4\xdb\xe7\xeb\xef\xfa\xfb\xfe")


def _escaped_width(opcode: int, prefix: int, wide: bool, operand: int, vector: int) -> int:
    """For the opcodes behind 0F."""
    if opcode in _FLOAT_OPCODES:
        return {0xF3: 4, 0xF2: 8}.get(prefix, vector)
    if opcode in _INTEGER_VECTOR_OPCODES:
        return vector if prefix else 8  # MMX
    if opcode in (0x2C, 0x2D, 0x5A):
        return 4 if prefix == 0xF3 else 8
    if opcode in (0x2E, 0x2F):
        return 8 if prefix == 0x66 else 4
    if opcode in (0x2A, 0x6E, 0x7E):
        return 8 if wide or (opcode, prefix) == (0x7E, 0xF3) else 4
    if opcode in (0xAF, 0xB1, 0xC1) or 0x40 <= opcode <= 0x4F:
        return operand
    return {0xB7: 2, 0xBF: 2, 0x12: 8, 0x13: 8, 0x16: 8, 0x17: 8, 0xD6: 8}.get(opcode, 1)


def access_width(code: bytes) -> int:
    """Never more than the instruction touches: 1 if it is not a common one."""
    code = code.ljust(24, b"\0")
    start = next(index for index, byte in enumerate(code) if byte not in _PREFIXES)
    prefix = next((byte for byte in (0xF2, 0xF3, 0x66) if byte in code[:start]), 0)
    has_rex = code[start] & 0xF0 == 0x40
    wide = has_rex and bool(code[start] & 8)
    opcode, *rest = code[start + has_rex :]
    operand = 8 if wide else 2 if 0x66 in code[:start] else 4
    implied = (0, 0x66, 0xF3, 0xF2)
    if opcode == 0x0F:
        return _escaped_width(rest[0], prefix, wide, operand, 16)
    if opcode == 0xC5:
        return _escaped_width(rest[1], implied[rest[0] & 3], False, 1, 32 if rest[0] & 4 else 16)
    if opcode == 0xC4 and rest[0] & 0x1F == 1:
        return _escaped_width(rest[2], implied[rest[1] & 3], rest[1] > 0x7F, 1, 32 if rest[1] & 4 else 16)
    if opcode == 0x62 and rest[0] & 7 == 1 and not rest[2] & 0x17:  # EVEX, with no mask and no broadcast
        return _escaped_width(rest[3], implied[rest[1] & 3], rest[1] > 0x7F, 1, 16 << min(rest[2] >> 5 & 3, 2))
    if opcode < 0x40 and opcode & 7 < 4:
        return operand if opcode & 1 else 1
    return 4 if opcode == 0x63 else operand if opcode in _SIZED_OPCODES else 1


def is_atomic(code: bytes) -> bool:
    """A lock prefix, or an exchange, which needs none."""
    opcode = next((byte for byte in code if byte not in _PREFIXES and byte & 0xF0 != 0x40), 0)
    return 0xF0 in code[:2] or opcode in (0x86, 0x87)


def loops_back(code: bytes) -> bool:
    """Whether a short conditional jump backwards follows at once, as it does in a spin loop."""
    return any(0x72 <= code[at] <= 0x7F and 0xD0 <= code[at + 1] <= 0xFE - at for at in range(2, len(code) - 1))
