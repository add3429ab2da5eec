"""Options that several commands share."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from gpuinspect.capture.targets import is_function, resolve_command
from gpuinspect.errors import GpuInspectError

if TYPE_CHECKING:
    from gpuinspect.suppressions import Suppression, Verdict

DEFAULT_MAX_EVENTS, _LEAST_MAX_EVENTS = 10_000_000, 1000


def _seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return value


def _exit_code(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 256):
        raise argparse.ArgumentTypeError(f"{text!r} is not an exit code from 0 to 255")
    return int(text)


def _thread_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) <= 1024):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of threads from 1 to 1024")
    return int(text)


def _event_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) >= _LEAST_MAX_EVENTS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of events from {_LEAST_MAX_EVENTS} up")
    return int(text)


def _pattern(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the regular expression is empty; --deep checks every kernel")
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None
    return text


def add_launch_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="stop the program after this long")
    parser.add_argument("--no-host-guard", action="store_true", help="do not watch host accesses, and preload nothing")
    parser.add_argument("--native", action="store_true", help="add native frames to every Python stack")
    parser.add_argument("--deep", action="store_true", help="check every memory access inside kernels; slower")
    help_text = "--deep, for only the kernels whose names match"
    parser.add_argument("--deep-kernels", type=_pattern, metavar="REGEX", help=help_text)
    help_text = f"keep at most this many events, the most recent; all are checked (default: {DEFAULT_MAX_EVENTS})"
    parser.add_argument("--max-events", type=_event_count, default=DEFAULT_MAX_EVENTS, metavar="N", help=help_text)
    parser.add_argument(
        "--threads", type=_thread_count, metavar="N", help="with FILE.py:FUNCTION, call it on N threads"
    )
    parser.add_argument("--python", metavar="INTERPRETER", help="for a script or a function (default: python on PATH)")
    help_text = "a program and its arguments, a script, or FILE.py:FUNCTION"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND ...", help=help_text)


def record_flags(options: argparse.Namespace) -> list[str]:
    """The launch options again as words, but for --threads and --python, which `launch_command` has applied."""
    switches = {"--no-host-guard": options.no_host_guard, "--native": options.native, "--deep": options.deep}
    flags = [flag for flag, given in switches.items() if given]
    flags += ["--timeout", str(options.timeout)] if options.timeout else []
    flags += [f"--deep-kernels={options.deep_kernels}"] if options.deep_kernels else []  # it may begin with a dash
    flags += ["--max-events", str(options.max_events)] if options.max_events != DEFAULT_MAX_EVENTS else []
    return flags


def options_first(words: Sequence[str]) -> list[str]:
    """In `work.py:step --threads 4` the options are ours, though they follow the target. The file's come after --."""
    ours = list(takewhile(lambda word: word != "--", words))
    target = next((word for word in ours if is_function(word)), None)
    if target is None:
        return list(words)
    ours.remove(target)
    return [*ours, "--", target, *words[len(ours) + 2 :]]


def launch_command(options: argparse.Namespace) -> list[str]:
    command: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise GpuInspectError("no program was given: put its command after --")
    return resolve_command(command, options.threads, options.python)


def add_suppress_option(parser: argparse.ArgumentParser) -> None:
    help_text = "set aside the findings that this TOML file lists; may be repeated"
    parser.add_argument("--suppress", type=Path, action="append", default=[], metavar="FILE", help=help_text)


def suppressions(options: argparse.Namespace) -> list[Suppression]:
    from gpuinspect.suppressions import load_suppressions

    return load_suppressions(options.suppress)


def spare_inputs(output: Path, inputs: Sequence[Path]) -> None:
    if os.path.exists(output) and any(map(output.samefile, inputs)):
        raise GpuInspectError(f"{output} is the trace itself; choose another name for the output")


def add_error_exitcode_option(parser: argparse.ArgumentParser, cause: str = "an error or a warning") -> None:
    parser.add_argument("--error-exitcode", type=_exit_code, metavar="N", help=f"exit with N if there is {cause}")


def exit_code(options: argparse.Namespace, verdict: Verdict, otherwise: int) -> int:
    failed = options.error_exitcode and (verdict.count("error") or verdict.count("warning"))
    return int(options.error_exitcode) if failed else otherwise
