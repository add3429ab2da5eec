"""Print a trace's summary and findings. Needs no GPU and no display."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpuinspect.cli import options as shared
from gpuinspect.errors import GpuInspectError

_FORMATS_BY_SUFFIX = {".json": "json", ".txt": "text", ".log": "text", "": "text"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="the trace, or those of a job's ranks")
    parser.add_argument("--format", choices=("text", "json"), help="by default text, or what OUT's suffix says")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="write here instead of to standard output")
    shared.add_error_exitcode_option(parser)
    shared.add_suppress_option(parser)


def _format(options: argparse.Namespace) -> str:
    suffix = options.output.suffix.lower() if options.output else ""
    if not options.format and suffix not in _FORMATS_BY_SUFFIX:
        raise GpuInspectError(f"no report format goes with {suffix}: use .txt or .json, or give --format")
    return str(options.format or _FORMATS_BY_SUFFIX[suffix])


def main(options: argparse.Namespace) -> int:
    from gpuinspect.opening import open_trace
    from gpuinspect.report.as_json import render_json
    from gpuinspect.report.as_text import render_text
    from gpuinspect.suppressions import apply_suppressions

    is_json, suppressions = _format(options) == "json", shared.suppressions(options)
    recording = open_trace(*options.files)
    verdict = apply_suppressions(recording, suppressions)
    text = render_json(recording, verdict) if is_json else render_text(recording, verdict)
    if not options.output:
        print(text, end="")
    else:
        try:
            if options.output.exists() and any(map(options.output.samefile, options.files)):
                raise GpuInspectError(f"{options.output} is the trace itself; choose another name for the report")
            options.output.write_text(text, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise GpuInspectError(f"cannot write {options.output}: {error.strerror}") from None
    return shared.exit_code(options, verdict, 0)
