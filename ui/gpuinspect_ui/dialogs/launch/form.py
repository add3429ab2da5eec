"""What the launch dialog holds, as it was typed. No Qt."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from gpuinspect.capture.launch.bounds import check_order
from gpuinspect.capture.launch.request import RunRequest, option
from gpuinspect.capture.launch.targets import is_function, is_managed_threads
from gpuinspect.cli.options import DEFAULT_MAX_EVENTS, add_launch_options
from gpuinspect.errors import GpuInspectError
from gpuinspect_ui.model.stop_options import ANY_ERROR, BREAK_ON, STOP_AT, check_can_stop, values_of

if TYPE_CHECKING:
    from gpuinspect.trace.header import Manifest


def _split(text: str, what: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise GpuInspectError(f"cannot read the {what}: {str(error).lower()}") from None


def _parse_options(words: list[str]) -> argparse.Namespace:
    """By the command's own parser, so that the dialog refuses exactly what the collector would."""
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_launch_options(parser)
    try:
        return parser.parse_args(words)
    except argparse.ArgumentError as error:
        raise GpuInspectError(str(error).removeprefix("argument ")) from None


@dataclass(frozen=True)
class LaunchForm:
    program: str = ""
    arguments: str = ""
    folder: str = ""
    environment: str = ""  # a NAME=value a line
    python: str = ""
    threads: str = ""
    host_guard: bool = True
    native: bool = False
    no_pools: bool = False
    deep: bool = False
    deep_kernels: str = ""
    deep_first: str = ""
    breaks: bool = False
    break_on: str = ""  # rules, between commas or spaces; by default any error
    stop_at: str = ""
    timeout: str = ""
    max_events: str = ""
    keep_from: str = ""
    keep_until: str = ""
    host: str = ""
    remote_gpuinspect: str = ""

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> LaunchForm:
        values = asdict(LaunchForm())
        return LaunchForm(**values | {key: saved[key] for key in values if type(saved.get(key)) is type(values[key])})

    @staticmethod
    def of_trace(manifest: Manifest) -> LaunchForm:
        command, python, threads = manifest.command, "", ""
        if is_managed_threads(command):
            python, _, script, function, threads, *arguments = command
            command = [f"{script}:{function}", *arguments]
        return LaunchForm(
            program=shlex.join(command[:1]),
            arguments=shlex.join(command[1:]),
            folder=manifest.directory,
            python=python,
            threads=threads,
            host_guard=manifest.host_guard,
            deep=manifest.deep,
            deep_first=str(manifest.deep_first or ""),
        )

    @staticmethod
    def of_request(request: RunRequest) -> LaunchForm:
        options = _parse_options(list(request.options))
        return LaunchForm(
            program=shlex.quote(request.command[0]),
            arguments=shlex.join(request.command[1:]),
            folder=request.folder,
            environment="\n".join(request.environment),
            python=options.python or "",
            threads=str(options.threads or ""),
            host_guard=not options.no_host_guard,
            native=options.native,
            no_pools=options.no_pools,
            deep=request.is_deep,
            deep_kernels=options.deep_kernels or "",
            deep_first=str(options.deep_first or ""),
            breaks=bool(values_of(request, BREAK_ON)),
            break_on=", ".join(values_of(request, BREAK_ON)),
            stop_at="".join(values_of(request, STOP_AT)[-1:]),
            timeout=f"{options.timeout:g}" if options.timeout else "",
            max_events=str(options.max_events) if options.max_events != DEFAULT_MAX_EVENTS else "",
            keep_from=str(options.keep_from or ""),
            keep_until=str(options.keep_until or ""),
            host=request.host,
            remote_gpuinspect=request.remote_gpuinspect,
        )

    @property
    def target(self) -> str:
        """The first word of the command, if it can be told."""
        try:
            return next(iter(self._program_words()), "")
        except GpuInspectError:
            return ""

    @property
    def takes_python(self) -> bool:
        return is_function(self.target) or self.target.endswith(".py")

    @property
    def conditions(self) -> list[str]:
        """Of `--break-on`."""
        return (self.break_on.replace(",", " ").split() or [ANY_ERROR]) if self.breaks else []

    def request(self) -> RunRequest:
        """Raises GpuInspectError for the first thing that is wrong."""
        if not self._program_words():
            raise GpuInspectError("name a program, a script or a function")
        command = [*self._program_words(), *_split(self.arguments, "arguments")]
        host, kernels, first = self.host.strip(), self.deep_kernels * self.deep, self.deep_first.strip() * self.deep
        switches = {
            "--no-host-guard": not self.host_guard,
            "--native": self.native,
            "--no-pools": self.no_pools,
            "--deep": self.deep and not (kernels or first),
        }
        options = [
            *option("--threads", self.threads.strip() * is_function(self.target)),
            *option("--python", self._expanded(self.python.strip()) * self.takes_python),
            *(flag for flag, given in switches.items() if given),
            *option("--deep-kernels", kernels),
            *option("--deep-first", first),
            *(word for condition in self.conditions for word in option(BREAK_ON, condition)),
            *option(STOP_AT, self.stop_at.strip()),
            *option("--timeout", self.timeout.strip()),
            *option("--max-events", self.max_events.strip()),
            *option("--keep-from", self.keep_from.strip()),
            *option("--keep-until", self.keep_until.strip()),
        ]
        parsed = _parse_options(options)
        check_order(parsed.keep_from, parsed.keep_until)
        request = RunRequest(
            tuple(map(self._expanded, command)),
            tuple(options),
            self._expanded(self.folder.strip()),
            tuple(line.lstrip() for line in self.environment.split("\n") if line.strip()),
            host,
            self.remote_gpuinspect.strip() if host else "",
        )
        request.check()
        check_can_stop(request)
        return request

    def _program_words(self) -> list[str]:
        """A whole command may be pasted here, and so may a path with spaces and no quotes."""
        text = self.program.strip()
        path = os.path.join(self._expanded(self.folder.strip()), self._expanded(text))
        if (
            " " in text
            and not self.host.strip()
            and os.path.isfile(path.rpartition(":")[0] if is_function(text) else path)
        ):
            return [text]
        return _split(text, "program")

    def _expanded(self, word: str) -> str:
        """On another host, ~ is for that host to expand."""
        is_home = word == "~" or word.startswith("~/")
        return os.path.expanduser(word) if is_home and not self.host.strip() else word
