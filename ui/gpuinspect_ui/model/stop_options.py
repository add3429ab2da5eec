"""The options of a run that say where it stops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpuinspect.capture.launch.request import RunRequest, option
from gpuinspect.errors import GpuInspectError

BREAK_ON, STOP_AT = "--break-on", "--stop-at"
ANY_ERROR = "error"
NOT_OVER_SSH = (
    "a run over ssh cannot be stopped at a finding, since its memory and the debuggers are on the other host: "
    "log in there, and use gpuinspect record --break-on"
)


def _split(request: RunRequest, name: str) -> tuple[list[str], list[str]]:
    """That option's values, and the words of the others."""
    values, others, words = [], [], iter(request.options)
    for word in words:
        if word == name:
            values.append(next(words, ""))
        elif word.startswith(f"{name}="):
            values.append(word.removeprefix(f"{name}="))
        else:
            others.append(word)
    return values, others


def values_of(request: RunRequest, name: str) -> list[str]:
    return _split(request, name)[0]


def with_values(request: RunRequest, name: str, values: Sequence[str]) -> RunRequest:
    """In place of those that the option had."""
    words = [word for value in values for word in option(name, value)]
    return replace(request, options=(*_split(request, name)[1], *words))


def check_can_stop(request: RunRequest) -> None:
    if request.host and (values_of(request, BREAK_ON) or values_of(request, STOP_AT)):
        raise GpuInspectError(NOT_OVER_SSH)
