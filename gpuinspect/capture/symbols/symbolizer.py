"""Turns addresses into functions and lines, with binutils' addr2line."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
from typing import NamedTuple

from gpuinspect.capture.symbols.addr2line_fix import FileCorrections

_LINE = re.compile(r"(.*):(\d+|\?)(?: \(discriminator \d+\))?")


class Symbol(NamedTuple):
    function: str
    file: str
    line: int | None


UNKNOWN = Symbol("", "", None)


def find_addr2line() -> str | None:
    return shutil.which("addr2line")


class Symbolizer:
    """Keeps one addr2line running per module, since reading a module's debug information is the slow part."""

    def __init__(self) -> None:
        self._program = find_addr2line()
        self._helpers: dict[str, subprocess.Popen[str] | None] = {}
        self._corrections: dict[str, FileCorrections] = {}
        self._known: dict[tuple[str, int], list[Symbol]] = {}

    def close(self) -> None:
        for helper in filter(None, self._helpers.values()):
            helper.kill()
            with contextlib.suppress(OSError, ValueError):
                helper.communicate()
        self._helpers.clear()

    def pids(self) -> set[int]:
        return {helper.pid for helper in self._helpers.values() if helper}

    def resolve(self, module: str, offset: int) -> list[Symbol]:
        """The function at an address, after those that were inlined into it."""
        if (module, offset) not in self._known:
            try:
                self._known[module, offset] = self._corrected(module, offset, self._ask(module, offset)) or [UNKNOWN]
            except OSError:
                self._known[module, offset] = [UNKNOWN]
        return self._known[module, offset]

    def _corrected(self, module: str, offset: int, symbols: list[Symbol]) -> list[Symbol]:
        if not symbols or not symbols[0].line:
            return symbols
        if module not in self._corrections:
            self._corrections[module] = FileCorrections(module)
        return [symbols[0]._replace(file=self._corrections[module].file_at(offset, symbols[0].file)), *symbols[1:]]

    def _helper(self, module: str) -> subprocess.Popen[str] | None:
        if module not in self._helpers and self._program:
            self._helpers[module] = subprocess.Popen(
                [self._program, "--addresses", "--functions", "--inlines", "--demangle", f"--exe={module}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                errors="replace",
                env={},  # in particular no DEBUGINFOD_URLS, with which it would wait on the network
                start_new_session=True,  # out of reach of Ctrl+C
            )
        return self._helpers.get(module)

    def _ask(self, module: str, offset: int) -> list[Symbol]:
        helper = self._helper(module)
        if not helper or not helper.stdin or not helper.stdout or not offset:
            return []
        # An answer has no end mark, so a second question provides one.
        helper.stdin.write(f"{offset:x}\n0\n")
        helper.stdin.flush()
        lines = []
        while (line := helper.stdout.readline().rstrip("\n")) and int(_address(line) or "1", 16):
            lines.append(line)
        helper.stdout.readline()
        helper.stdout.readline()
        answer = lines[next((i for i, line in enumerate(lines) if _address(line)), 0) + 1 :]
        return [_parse(function, place) for function, place in zip(answer[::2], answer[1::2], strict=False)]


def _address(line: str) -> str | None:
    return line if re.fullmatch(r"0x[0-9a-f]{8,16}", line) else None


def _parse(function: str, place: str) -> Symbol:
    found = _LINE.fullmatch(place)
    line = int(found[2]) if found and found[2] != "?" else 0
    return Symbol("" if function == "??" else function, found[1] if found and line else "", line or None)
