"""Record a program without a window, and print its findings."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from gpuinspect.capture.output_names import expand
from gpuinspect.cli import options as shared
from gpuinspect.errors import TraceError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="the trace to write; %%r is the rank, %%p the process id and %%h the host",
    )
    parser.add_argument("--supervised", action="store_true", help=argparse.SUPPRESS)  # for the window
    shared.add_error_exitcode_option(parser)
    shared.add_suppress_option(parser)
    shared.add_launch_options(parser)


def main(options: argparse.Namespace) -> int:
    from gpuinspect.capture.toolkit.readiness import require_recordable

    command = shared.launch_command(options)
    suppressions = [] if options.supervised else shared.suppressions(options)
    require_recordable(command, shared.is_deep(options))
    options.output = options.output if options.supervised else expand(options.output)
    # Only now: these need Linux.
    from gpuinspect.capture.collector import record
    from gpuinspect.capture.launch.program import Launch
    from gpuinspect.report.formats.as_text import render_text
    from gpuinspect.suppressions import apply_suppressions
    from gpuinspect.trace.file.reader import read_trace

    launch = Launch(
        command,
        host_guard=not options.no_host_guard,
        native_stacks=options.native,
        timeout=options.timeout,
        supervised=options.supervised,
        deep=shared.is_deep(options),
        deep_kernels=options.deep_kernels or "",
        max_events=options.max_events,
    )
    ending = record(launch, options.output)
    if options.supervised:
        return 0
    try:
        recording = read_trace(options.output)
    except TraceError as error:
        print(f"gpuinspect: nothing was checked: {error}", file=sys.stderr)
        return ending.exit_code or int(options.error_exitcode or 0)
    verdict = apply_suppressions(recording, suppressions)
    print(f"\ngpuinspect: recorded {options.output}\n", file=sys.stderr)
    print(render_text(recording, verdict, with_summary=False), end="", file=sys.stderr)
    return shared.exit_code(options, verdict, recording, ending.exit_code)
