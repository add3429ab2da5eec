"""Compare two runs: findings fixed and new, peaks, bytes by allocation line, and transfers."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpuinspect.cli import options as shared
from gpuinspect.cli.output import add_output_options, chosen_format, deliver, spare_files

_FORMATS = ("text", "json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="BEFORE", help="a trace, or another tool's file")
    parser.add_argument("after", type=Path, metavar="AFTER", help="the one to compare it with")
    add_output_options(parser, _FORMATS)
    shared.add_error_exitcode_option(parser, "a new error or warning")
    shared.add_suppress_option(parser)


def main(options: argparse.Namespace) -> int:
    from gpuinspect.opening import open_trace
    from gpuinspect.report.conclusion import conclude
    from gpuinspect.report.diff.compare import compare
    from gpuinspect.report.diff.views import render_json, render_text
    from gpuinspect.suppressions import Verdict

    style, suppressions = chosen_format(options, "diff", _FORMATS), shared.suppressions(options)
    before, after = open_trace(options.before), open_trace(options.after)
    diff = compare(before, after, suppressions)
    spare_files(options, [options.before, options.after], before, after)
    render = render_json if style == "json" else render_text
    deliver(render(diff, (str(options.before), str(options.after))), options.output)
    new = [change.after for change in diff.with_status("new") if change.after]
    return conclude(after, Verdict(new, [])).exit_code(options.error_exitcode)
