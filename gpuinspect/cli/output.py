"""Where a command's result goes, and in which format."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuinspect.errors import GpuInspectError

_FORMATS_BY_SUFFIX = {"": "text", "txt": "text", "log": "text", "htm": "html"}


def _file_or_none(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def add_output_options(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument("--format", choices=formats, help="by default text, or what OUT's suffix says")
    help_text = "write here instead of to standard output"
    parser.add_argument("-o", "--output", type=_file_or_none, metavar="OUT", help=help_text)


def chosen_format(options: argparse.Namespace, command: str, formats: Sequence[str]) -> str:
    suffix = options.output.suffix.lower().removeprefix(".") if options.output else ""
    style: str = options.format or _FORMATS_BY_SUFFIX.get(suffix, suffix)
    if style not in formats:
        suffixes = ", ".join(".txt" if name == "text" else f".{name}" for name in formats)
        raise GpuInspectError(f"no {command} format goes with .{suffix}: use one of {suffixes}, or give --format")
    return style


def spare_inputs(output: Path | None, inputs: Sequence[Path]) -> None:
    if output and os.path.exists(output) and any(map(output.samefile, inputs)):
        raise GpuInspectError(f"{output} is the trace itself; choose another name for the output")


def deliver(result: str | bytes, output: Path | None) -> None:
    from gpuinspect.report.saving import save

    if output:
        save(output, result if isinstance(result, bytes) else result.encode(errors="backslashreplace"))
    elif isinstance(result, str):
        print(result, end="")
    elif sys.stdout:
        sys.stdout.buffer.write(result)
