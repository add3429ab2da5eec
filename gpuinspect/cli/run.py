"""Launch a program and show it live in the window."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpuinspect.cli import options as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="also save the trace here")
    shared.add_suppress_option(parser)
    shared.add_launch_options(parser)


def main(options: argparse.Namespace) -> int:
    from gpuinspect.capture.readiness import require_recordable
    from gpuinspect.capture.trace_file import TraceFile

    command, suppressions = shared.launch_command(options), shared.suppressions(options)
    require_recordable(command)
    if options.output:
        TraceFile(options.output).close()
    shared.require_display("`gpuinspect record -o FILE -- COMMAND` records and prints the findings")
    from gpuinspect_ui import app

    flags = ["--no-host-guard"] * options.no_host_guard + ["--native"] * options.native
    flags += ["--timeout", str(options.timeout)] if options.timeout else []
    return app.main(command=command, record_options=flags, save_to=options.output, suppressions=suppressions)
