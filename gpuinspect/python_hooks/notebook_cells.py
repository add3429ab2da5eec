"""Makes each of IPython's cells a range, and leaves its source for the collector, since no file holds it."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import threading
import time
from types import CodeType

from . import ranges

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any

LOG = "cells.jsonl"  # in the spool folder
_TIMED = ("<timed exec>", "<timed eval>")  # what %%time calls the body of every cell


class _Cell:
    def __init__(self, source: str, info: Any = None, outer: _Cell | None = None) -> None:
        self.source, self.info, self.outer = source, info, outer
        self.name, self.offset, self.range = "", 0, 0


_running: dict[int, _Cell] = {}  # by thread
# The recorder knows code by its address, so a later cell's must never take an earlier one's place.
_compiled: list[CodeType] = []
_unnumbered = iter(range(1, 2**63))


def _blank_lines(text: str) -> int:
    """Those at the top, which IPython leaves out before it counts lines."""
    return text[: len(text) - len(text.lstrip())].count("\n")


def _log(cell: _Cell, file: str, offset: int, functions: list[tuple[str, int]] | None = None) -> None:
    entry = [time.monotonic_ns(), os.getpid(), file, cell.name, cell.source, offset, functions]
    with contextlib.suppress(OSError, KeyError):  # the recording may be over
        log = os.open(os.path.join(os.environ["GPUINSPECT_SPOOL"], LOG), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(log, json.dumps(entry).encode() + b"\n")
        finally:
            os.close(log)


def _before(info: Any) -> None:
    _running[threading.get_ident()] = _Cell(info.raw_cell, info, _running.get(threading.get_ident()))


def _after(result: Any) -> None:
    """IPython calls this for an empty cell too, which it never announced."""
    cell = _running.get(threading.get_ident())
    if not cell or getattr(result, "info", cell.info) is not cell.info:
        return
    if cell.range:
        ranges.end(cell.range)
    del _running[threading.get_ident()]
    if cell.outer:
        _running[threading.get_ident()] = cell.outer


def _name(cell: _Cell, file: str, number: int) -> None:
    own, outer = cell.source, cell.outer
    if outer and outer.name and (at := outer.source.rfind(own.rstrip("\n"))) >= 0:  # as %%capture runs its body
        cell.name, cell.source, cell.offset = outer.name, outer.source, outer.source.count("\n", 0, at)
    else:
        cell.name = f"cell {number}" if cell.info.store_history else f"unnumbered cell {next(_unnumbered)}"
        cell.range = ranges.begin(cell.name)
    _log(cell, file, cell.offset + _blank_lines(own))


def _lines(code: CodeType) -> Iterator[tuple[str, int]]:
    yield from {(code.co_name, line) for *_, line in code.co_lines() if line}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _lines(constant)


def _note_code(cell: _Cell, code: CodeType) -> None:
    _compiled.append(code)
    if code.co_filename in _TIMED and (found := re.match(r"\s*%%time\b.*\n", cell.info.raw_cell)):
        offset = cell.offset + found[0].count("\n") + _blank_lines(cell.info.raw_cell[found.end() :])
        _log(cell, code.co_filename, offset, list(_lines(code)))


def attach(module: ModuleType) -> None:
    """None of the wrappers is on the stack while a cell runs, so tracebacks stay as they were."""
    shell, compiler = module.InteractiveShell, module.CachingCompiler
    init_events, cache, compile_code = shell.init_events, compiler.cache, compiler.__call__

    @functools.wraps(init_events)
    def with_our_events(self: Any) -> None:
        init_events(self)
        self.events.register("pre_run_cell", _before)
        self.events.register("post_run_cell", _after)

    @functools.wraps(cache)
    def naming(self: Any, transformed_code: str, number: int = 0, *arguments: Any, **options: Any) -> Any:
        file = cache(self, transformed_code, number, *arguments, **options)
        if (cell := _running.get(threading.get_ident())) and not cell.name:
            _name(cell, file, number)
        else:  # run silently, as by %run of another notebook
            cell = _Cell(options.get("raw_code") or transformed_code)
            cell.name = f"unnumbered cell {next(_unnumbered)}"
            _log(cell, file, _blank_lines(cell.source))
        return file

    @functools.wraps(compile_code)
    def keeping(self: Any, *arguments: Any, **options: Any) -> Any:
        code = compile_code(self, *arguments, **options)
        if isinstance(code, CodeType) and (cell := _running.get(threading.get_ident())):
            _note_code(cell, code)
        return code

    shell.init_events, compiler.cache, compiler.__call__ = with_our_events, naming, keeping
