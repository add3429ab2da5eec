"""Decides whose code each stack frame is, so that a finding can point at the user's own line."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from gpuinspect.analysis.libraries import Role, roles_of_frame, roles_of_module
from gpuinspect.capture.symbols.kernel_lines import lines_before
from gpuinspect.trace.catalog import Frame

_RUNTIME_API = re.compile(r"cuda[A-Z]\w*$|cudaError cuda[A-Z]\w*<")  # the second are its header's templates
_LAUNCH_STUB = re.compile(r"__(wrapper__)?device_stub_")
_LIBRARY_FUNCTION = re.compile(r"(\w+ )?(std|__gnu_cxx|thrust|cub|cuda)::|_start$|__libc_")


def is_tool(module: str) -> bool:
    return Role.TOOL in roles_of_module(module)


def is_worth_resolving(module: str) -> bool:
    """Installed libraries have no lines, and reading the symbols of a large one takes seconds."""
    return not roles_of_module(module) & (Role.CUDA | Role.INSTALLED)


def _base_name(function: str) -> str:
    return re.split(r"[<(]", function.replace("(anonymous namespace)", ""))[0].split("::")[-1].split(" ")[-1]


def _owner(frame: Frame) -> str:
    roles = roles_of_frame(frame)
    # A statically linked runtime has no lines, which tells it from a user's own cudaCheck().
    if Role.CUDA in roles or (not frame.line and _RUNTIME_API.match(frame.function)):
        return "cuda"
    if "/gpuinspect/assets/examples/" in frame.file:
        return "user"
    if Role.INSTALLED in roles or not (frame.file or frame.module):
        return "library"
    return "library" if not frame.line and _LIBRARY_FUNCTION.match(frame.function) else "user"


def kernel_frames(cubin: str, kernel: str, offset: int, directory: str) -> list[Frame]:
    """The line of an instruction inside a kernel, and the user's own if that one is in a header such as CUDA's."""
    found = [
        Frame("", os.path.normpath(os.path.join(directory, row.file)), row.line, "", offset, "")
        for row in lines_before(Path(cubin), kernel, offset)
    ]
    own = next((frame for frame in found if _owner(frame) == "user"), None)
    return [replace(frame, owner=_owner(frame)) for frame in dict.fromkeys([*found[:1], own]) if frame]


def assign_owners(frames: list[Frame], runtime_call: bool) -> list[Frame]:
    """`runtime_call`: the stack was taken on entry to a function of the runtime API."""
    owners = [_owner(frame) for frame in frames]
    for index, frame in enumerate(frames[1:], 1):
        # nvcc gives each kernel a host function of the same name, whose line is the kernel's and not the launch's.
        stub, name = frames[index - 1].function, _base_name(frame.function)
        if _LAUNCH_STUB.search(stub) and name and (f"{len(name)}{name}" in stub or f"stub_{name}<" in stub):
            owners[index] = "cuda"
    # In a stripped program, only its place in the stack gives the runtime's function away.
    first = next((index for index, frame in enumerate(frames) if Role.DRIVER not in roles_of_frame(frame)), None)
    if runtime_call and first is not None and frames[first].module and not frames[first].function:
        owners[first] = "cuda"
    # A module without lines, such as the launcher that Triton compiles, says less than the Python line that calls it.
    if any(frame.line and not frame.module and owner == "user" for frame, owner in zip(frames, owners, strict=True)):
        owners = [
            "library" if owner == "user" and not frame.line else owner
            for frame, owner in zip(frames, owners, strict=True)
        ]
    return [replace(frame, owner=owner) for frame, owner in zip(frames, owners, strict=True)]
