"""Reads the message and the frames of a Python traceback."""

from __future__ import annotations

import os
import re

from gpuinspect.capture.symbols import frames
from gpuinspect.trace.catalog import Frame

_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9})(?:, in (.*))?$', re.MULTILINE)
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)


def parse_traceback(text: str, directory: str) -> tuple[str, list[Frame]]:
    """Innermost frame first. Where a message quotes a worker's traceback, that exception is the one returned."""
    found = list(_FRAME.finditer(text))
    message = _UNINDENTED.search(text, found[-1].end() if found else 0)
    stack = []
    for file, line, function in (match.groups("") for match in reversed(found)):
        path = file if file.startswith("<") else os.path.normpath(os.path.join(directory, file))
        # Cython names its sources as they lay where the library was built.
        is_elsewhere = file.endswith((".pyx", ".pxd", ".pxi")) and not os.path.exists(path)
        stack += [] if frames.is_tool(path) or is_elsewhere else [Frame(function, path, int(line) or None, "", 0, "")]
    return text[message.start() :].strip() if message else "", frames.assign_owners(stack, False)
