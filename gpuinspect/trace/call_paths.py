"""What a stack says about who holds memory: its telling frames, and its place in a PyTorch program."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple

from gpuinspect.trace.catalog import COMPILED_CODE, LEFT_OUT, Frame, is_compiled_call
from gpuinspect.trace.catalog import GENERATED_BY_TORCH as GENERATED_BY_TORCH

_COMPILED = Frame(COMPILED_CODE, "", None, "", 0, "library")
_PACKAGE = re.compile(r"[/\\](?:site|dist)-packages[/\\](\w+)")
_ARRAY_LIBRARIES = ("torch", "cupy", "cupyx", "jax", "numba", "numba_cuda")
_MODULE_CALLS = ("_call_impl", "_wrapped_call_impl")
_MOST_FRAMES_OF_AN_OPTIMIZER = 3


def _is_in_torch(frame: Frame, path: str) -> bool:
    return frame.file.replace("\\", "/").endswith(f"/torch/{path}")


def _name(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def library_of(frame: Frame) -> str:
    """Its package, or else its file."""
    if re.search(GENERATED_BY_TORCH, frame.file):
        return "torch"
    found = _PACKAGE.search(frame.file or frame.module)
    is_package = found and found[1] != "nvidia"  # which only collects cuBLAS, cuDNN and the like
    return found[1] if found and is_package else PurePosixPath(frame.module or frame.file).name


def is_module_call(frame: Frame) -> bool:
    return _name(frame) in _MODULE_CALLS and _is_in_torch(frame, "nn/modules/module.py")


def outside_modules(frames: Sequence[Frame]) -> Sequence[Frame]:
    """The frames from where the outermost module is called or moved. All of them, if none is."""
    inside = [
        index
        for index, frame in enumerate(frames)
        if is_module_call(frame) or (_name(frame) == "_apply" and _is_in_torch(frame, "nn/modules/module.py"))
    ]
    return frames[inside[-1] + 1 :] if inside else frames


def calls_backward(frames: Sequence[Frame]) -> bool:
    return any(_is_in_torch(frame, "autograd/__init__.py") for frame in frames)


def optimizer_caller(frames: Sequence[Frame]) -> tuple[Frame, ...] | None:
    """The frames outside an optimizer's step, if this is its own work and not that of a closure."""
    steps = [i for i, f in enumerate(frames) if _name(f) == "wrapper" and _is_in_torch(f, "optim/optimizer.py")]
    inner = [frame for frame in frames[: steps[0]] if not frame.module] if steps else []
    is_own = len(inner) <= _MOST_FRAMES_OF_AN_OPTIMIZER or all(
        "/optim" in frame.file or "/torch/utils/" in frame.file for frame in inner
    )
    return tuple(frames[steps[-1] + 1 :]) if steps and is_own else None


def _is_plumbing(frame: Frame) -> bool:
    """Decorators and dispatch, which every path has."""
    is_helper = "<locals>" in frame.function or _name(frame) in ("__call__", "_make_grads", "_engine_run_backward")
    starts_a_thread = not frame.function and library_of(frame).startswith(("libc.so", "libstdc++.so"))
    is_plumbing = is_helper or starts_a_thread or is_module_call(frame)
    return frame.owner == "cuda" or (frame.owner == "library" and is_plumbing)


def _with_compiled_code(frames: Sequence[Frame]) -> Iterator[Frame]:
    """Outermost first. All that a line of the user's runs through torch.compile becomes one frame."""
    is_inside = False
    for frame in reversed(frames):
        if frame.is_compiled and not is_inside:
            yield _COMPILED
        is_inside = frame.owner != "user" and (is_inside or frame.is_compiled)
        if not is_inside:
            yield frame


def lacks_caller(frames: Sequence[Frame]) -> bool:
    """As on the backward thread, where even a compiled pass has no frame of the program's."""
    is_only_compiled = is_compiled_call(frames) and all(frame.owner != "user" for frame in frames)
    return is_only_compiled or not any(frame.line for frame in frames)


def call_path(frames: Sequence[Frame], folded: bool = False) -> list[Frame]:
    """Outermost first. A run of one library's frames becomes one if they have no names, or if `folded`."""
    path = [frame for frame in _with_compiled_code(frames) if not _is_plumbing(frame)]
    if any(frame.owner == "user" for frame in path):
        while path[0].owner != "user" and path[0].module:  # how the C library starts a program or a thread
            del path[0]
    merged: list[Frame] = []
    for library, run in groupby(path, lambda frame: _is_merged(frame, folded) and library_of(frame)):
        merged += [Frame(library, "", None, "", 0, "library")] if library else run
    return merged


def _is_merged(frame: Frame, folded: bool) -> bool:
    return frame.owner == "library" and frame not in (LEFT_OUT, _COMPILED) and (folded or not frame.function)


def frame_label(frame: Frame) -> str:
    function = frame.function.partition("(")[0] or frame.function
    function = "" if frame.cell and function == "<module>" else function
    return f"{function} ({frame.place})" if function and frame.line else frame.place


class Site(NamedTuple):
    """The innermost line outside the array library, and what it calls in there."""

    frame: Frame | None
    callee: str

    @property
    def place(self) -> str:
        return self.frame.place + " (compiled)" * (self.callee == COMPILED_CODE) if self.frame else "unknown"

    @property
    def label(self) -> str:
        if not self.frame:
            return "an unknown place"
        return frame_label(self.frame) + (f" → {self.callee}" if self.callee else "")


def site_of(frames: Sequence[Frame]) -> Site:
    callee, path = "", call_path(frames)
    for frame in reversed(path):
        if frame.owner == "user" or (frame.line and not frame.module and library_of(frame) not in _ARRAY_LIBRARIES):
            return Site(frame, callee)
        if callee != COMPILED_CODE and (frame.line or frame is _COMPILED):
            callee = frame.function
    return Site(path[-1] if path else None, "")


def module_family(path: str) -> str:
    """The same for a module in each layer."""
    return re.sub(r"(?<![^.])\d+(?![^.])", "*", path)
