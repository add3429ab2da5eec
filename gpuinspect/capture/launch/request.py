"""A run that the window is asked for: what, where and how."""

from __future__ import annotations

import os
import re
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from gpuinspect.errors import GpuInspectError

# No part may look like an option, to ssh or to the ProxyCommand that ssh hands it to.
_HOST = re.compile(r"(?!(.*[@/\[])?-)[\w.@:%+/\[\]-]+")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=.*", re.DOTALL)


def option(name: str, value: str) -> list[str]:
    """An option and its value as words, or none without a value."""
    if not value:
        return []
    return [f"{name}={value}"] if value.startswith("-") else [name, value]


def collector_command(trace: Path, words: list[str]) -> list[str]:
    """The collector pauses and resumes on lines that say so, and stops the program when its input closes."""
    return [sys.executable, "-P", "-m", "gpuinspect", "record", "--supervised", "-o", str(trace), *words]


@dataclass(frozen=True)
class RunRequest:
    command: tuple[str, ...]  # begins with a program, a script or FILE.py:FUNCTION
    options: tuple[str, ...] = ()  # of `gpuinspect record`
    folder: str = ""  # by default the current one, or the home folder of another host
    environment: tuple[str, ...] = ()  # additions, as NAME=value
    host: str = ""
    remote_gpuinspect: str = ""

    def check(self) -> None:
        if self.host and not _HOST.fullmatch(self.host):
            raise GpuInspectError(f"{self.host!r} is not an ssh host: write HOST or USER@HOST")
        if self.remote_gpuinspect and not self.host:
            raise GpuInspectError("--remote-gpuinspect goes with --ssh")
        if self.folder and not self.host and not os.path.isdir(self.folder):
            raise GpuInspectError(f"the folder {self.folder} does not exist")
        for entry in self.environment:
            if not _VARIABLE.fullmatch(entry):
                raise GpuInspectError(f"{entry!r} does not set a variable: write NAME=value")
        if "\0" in self.command_line:
            raise GpuInspectError("a command cannot hold a null character")

    @property
    def launch_words(self) -> list[str]:
        return [*self.options, "--", *self.command]

    @property
    def command_line(self) -> str:
        """What to type into a shell for the same run."""
        words = [*option("--ssh", self.host), *option("--remote-gpuinspect", self.remote_gpuinspect)]
        words += option("--cwd", self.folder)
        words += [word for entry in self.environment for word in option("--env", entry)]
        return shlex.join(["gpuinspect", "run", *words, *self.launch_words])

    @property
    def is_deep(self) -> bool:
        return any(word.startswith("--deep") for word in self.options)

    def deepened(self) -> RunRequest:
        """With every launch checked."""
        options = self.options
        if "--deep-first" in options:
            at = options.index("--deep-first")
            options = (*options[:at], *options[at + 2 :])
        request = replace(self, options=options)
        return request if request.is_deep else replace(self, options=(*options, "--deep"))
