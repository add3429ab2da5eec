"""Loads a pickle of plain data. Its opcodes are checked first, so it can neither run code nor hang the loader."""

from __future__ import annotations

import io
import pickle
import re
from typing import Any, NoReturn

from gpuinspect.importers.formats import Unreadable

_NEWEST_PROTOCOL = 5
_NAMES_CODE = b"c\x93Rbio\x81\x92PQ\x82\x83\x84"


def _counted(padding: bytes, longest: int) -> bytes:
    return b"(?:%b)" % b"|".join(rb"\x%02x%b.{%d}" % (size, padding, size) for size in range(longest + 1))


_INTEGER = rb"(?:K.|M..|J....|\x8a%b)" % _counted(b"", 9)
_FRAME = rb"\x95.{8}"
# Tuples are the only containers here that can be hashed, which takes for ever if they share parts. So they must be
# flat. A memo index must be small, since the loader makes room for all below it.
_HARMLESS = re.compile(
    b"(?:%b)*+"
    % b"|".join(
        [
            rb"[\x94(\]}aesuN\x88\x89)]",
            rb"h.|j....|q.|r...\x00|G.{8}",
            rb"%b(?:(?:%b)?%b(?:%b)?\x86)?" % (_INTEGER, _FRAME, _INTEGER, _FRAME),
            rb"[\x8cC]" + _counted(b"", 255),
            b"X" + _counted(rb"\x00\x00\x00", 255),
            _FRAME,
        ]
    ),
    re.DOTALL,
)


class _NoClasses(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("names a class")


def _check(data: bytes) -> None:
    if data[1] > _NEWEST_PROTOCOL:
        raise Unreadable(f"is a pickle of protocol {data[1]}, which is newer than gpuinspect reads")
    at = 2
    while True:
        found = _HARMLESS.match(data, at)
        at = found.end() if found else at
        opcode, number = data[at : at + 1], int.from_bytes(data[at + 1 : at + 5], "little")
        if opcode == pickle.STOP:
            return
        if opcode == pickle.BINUNICODE and at + 5 + number <= len(data):
            at += 5 + number
        elif opcode == pickle.LONG_BINPUT and number < at:
            at += 5
        elif opcode and opcode in _NAMES_CODE:
            raise Unreadable(
                "is a pickle that would run code, so it was not loaded; a PyTorch memory snapshot has none"
            )
        elif opcode in (b"", pickle.BINUNICODE) or (len(data) - at < 260 and not data.endswith(pickle.STOP)):
            raise Unreadable("is a pickle that was cut short, and no part of one can be read alone")
        else:
            raise Unreadable(f"is a damaged pickle, or no PyTorch memory snapshot: byte {at:,} is unexpected")


def load_plain(data: bytes) -> Any:
    _check(data)
    try:
        return _NoClasses(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, ValueError, TypeError, LookupError, AttributeError, OverflowError, EOFError):
        raise Unreadable("is a damaged pickle, or one that was cut short") from None
