"""The stacks of a memory snapshot, which may mix Python's frames with those of C++."""

from __future__ import annotations

import re
from typing import Any

from gpuinspect.importers.draft import clean
from gpuinspect.trace.catalog import Frame

_NATIVE_FILE = re.compile(r"^(\?\?|<invalid>|)$|\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inc|tcc|S|s|so[.\d]*)$")
# What takes the stack, allocates and dispatches is in every stack, and says nothing about the memory.
_PLUMBING = re.compile(
    r"(\w+ )?(torch::(unwind::|CapturedTraceback|cuda::|\(anonymous namespace\)::gather)|c10::|std::"
    r"|at::(detail::|_ops::|\S*(empty|set_output|create_out|resize|TensorIterator)|\(anonymous))"
)
_BACKWARD_STEP = re.compile(r"torch::autograd::(generated::\w+|AccumulateGrad)::apply")
_WINDOWS_LIBRARY = re.compile(r"^\w:/.*/(Lib/|lib/(site-packages|\w+\.py$))")


def _python_frame(name: str, file: str, line: int) -> Frame:
    file = file.replace("\\", "/")
    return Frame(name, file, line or None, "", 0, "library" if _WINDOWS_LIBRARY.match(file) else "")


def snapshot_frames(listed: list[Any]) -> list[Frame]:
    """The Python frames. The backward pass has none, and gets its C++ frames from its step or operator outwards."""
    frames = [(clean(f["name"]), clean(f["filename"]), max(0, int(f["line"] or 0)) % 2**32) for f in listed]
    if python := [frame for frame in frames if "::" not in frame[0] and not _NATIVE_FILE.search(frame[1])]:
        return [_python_frame(*frame) for frame in python]
    names = [name for name, _, _ in frames if "::" in name]
    steps = (index for index, name in enumerate(names) if _BACKWARD_STEP.match(name))
    telling = (index for index, name in enumerate(names) if not _PLUMBING.match(name))
    first = next(steps, next(telling, len(names)))
    # Without lines, or the few that the C++ runtime has would be taken for the place.
    return [Frame(name, "", None, "", 0, "library") for name in names[first:]]
