"""Compare two runs: findings fixed and new, peaks, bytes by allocation line, and transfers."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpuinspect.cli import options as shared
from gpuinspect.errors import GpuInspectError

_FORMATS_BY_SUFFIX = {"": "text", ".txt": "text", ".log": "text", ".json": "json"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="BEFORE", help="a trace, or another tool's file")
    parser.add_argument("after", type=Path, metavar="AFTER", help="the one to compare it with")
    parser.add_argument("--format", choices=("text", "json"), help="by default text, or what OUT's suffix says")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="write here instead of to standard output")
    shared.add_error_exitcode_option(parser, "a new error or warning")
    shared.add_suppress_option(parser)


def main(options: argparse.Namespace) -> int:
    from gpuinspect.opening import open_trace
    from gpuinspect.report.diff import compare
    from gpuinspect.report.diff_views import render_json, render_text
    from gpuinspect.report.saving import save
    from gpuinspect.suppressions import Verdict

    suffix = options.output.suffix.lower() if options.output else ""
    if not (style := options.format or _FORMATS_BY_SUFFIX.get(suffix)):
        raise GpuInspectError(f"no diff format goes with {suffix}: use .txt or .json, or give --format")
    suppressions = shared.suppressions(options)
    diff = compare(open_trace(options.before), open_trace(options.after), suppressions)
    text = (render_json if style == "json" else render_text)(diff, (str(options.before), str(options.after)))
    if options.output:
        shared.spare_inputs(options.output, [options.before, options.after])
        save(options.output, text.encode(errors="backslashreplace"))
    else:
        print(text, end="")
    new = [change.after for change in diff.with_status("new") if change.after]
    return shared.exit_code(options, Verdict(new, []), 0)
