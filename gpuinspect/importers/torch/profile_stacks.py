"""Python stacks in a torch.profiler trace: nested function events, or in older files a text on each operator."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Sequence

from gpuinspect.importers.draft import DEEPEST_STACK, Draft, clean
from gpuinspect.trace.catalog import Frame

_FRAME = re.compile(r"\((\d{1,9})\): ")
# The profiler takes the folders of sys.path off its paths, and with them the sign that a file is installed.
_LIBRARY = re.compile(r"torch\w*/|triton/|numpy/|<frozen |<built-in")


def _frame(text: str) -> Frame | None:
    if not (found := _FRAME.search(text)):
        return None
    file = text[: found.start()].replace("\\", "/")
    installed = _LIBRARY.match(file) or file.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names
    return Frame(text[found.end() :], file, int(found[1]) or None, "", 0, "library" if installed else "")


class PythonStacks:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._frames: dict[str, Frame | None] = {}
        self._texts: dict[str, str] = {}
        # By thread: start, negated end, text, and whether that is a whole stack.
        self._spans: dict[int, list[tuple[int, int, str, bool]]] = defaultdict(list)
        self._known: dict[tuple[str, ...], int] = {}

    def add_function(self, thread: int, start: int, end: int, name: str) -> None:
        if self._parsed(name):
            self._spans[thread].append((start, -end, self._texts.setdefault(name, name), False))

    def add_operator(self, thread: int, start: int, end: int, text: str) -> None:
        self._spans[thread].append((start, -end, self._texts.setdefault(text, text), True))

    def at(self, threads: Sequence[int], times: Sequence[int]) -> list[int]:
        """The stack of each thread at the time that goes with it, or 0."""
        stacks = [0] * len(times)
        waiting = {thread: sorted(spans, key=lambda span: span[:2])[::-1] for thread, spans in self._spans.items()}
        entered: dict[int, list[tuple[int, int, str, bool]]] = defaultdict(list)
        for row in sorted(range(len(times)), key=times.__getitem__) if waiting else ():
            time, ahead, inside = times[row], waiting.get(threads[row], []), entered[threads[row]]
            while ahead and ahead[-1][0] <= time:
                while inside and -inside[-1][1] < -ahead[-1][1]:
                    inside.pop()
                inside.append(ahead.pop())
            while inside and -inside[-1][1] < time:
                inside.pop()
            if inside and inside[-1][3]:
                stacks[row] = self._stack(tuple(inside[-1][2].split(";")))
            elif inside:
                stacks[row] = self._stack(tuple(span[2] for span in inside[: -DEEPEST_STACK - 1 : -1] if not span[3]))
        return stacks

    def _parsed(self, text: str) -> Frame | None:
        if text not in self._frames:
            self._frames[text] = _frame(clean(text))
        return self._frames[text]

    def _stack(self, texts: tuple[str, ...]) -> int:
        if texts not in self._known:
            self._known[texts] = self._draft.stack(filter(None, map(self._parsed, texts)))
        return self._known[texts]
