"""Launch a program, here or over ssh, and show it live in the window."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from pathlib import Path

from gpuinspect.capture.request import RunRequest, option
from gpuinspect.cli import options as shared
from gpuinspect.cli.view import open_window
from gpuinspect.errors import GpuInspectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="also save the trace here")
    parser.add_argument("--cwd", default="", metavar="FOLDER", help="run the program in this folder")
    help_text = "set this variable for the program; may be repeated"
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE", help=help_text)
    parser.add_argument("--ssh", metavar="HOST", help="run on this host, through your ssh and its settings")
    help_text = "with --ssh, the gpuinspect there if it is not on the PATH, as in .venv/bin/gpuinspect"
    parser.add_argument("--remote-gpuinspect", default="", metavar="PATH", help=help_text)
    parser.add_argument("--stream", action="store_true", help=argparse.SUPPRESS)  # the far end of --ssh
    shared.add_suppress_option(parser)
    shared.add_launch_options(parser)


def request_from(options: argparse.Namespace) -> RunRequest:
    """Scripts and functions stay as they were typed, since only the machine that runs them can look them up."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise GpuInspectError("no program was given: put its command after --")
    if options.ssh == "":
        raise GpuInspectError("--ssh needs a host")
    flags = [*option("--threads", str(options.threads or "")), *option("--python", options.python or "")]
    flags += shared.record_flags(options)
    request = RunRequest(
        tuple(command), tuple(flags), options.cwd, tuple(options.env), options.ssh or "", options.remote_gpuinspect
    )
    request.check()
    return request if request.host else replace(request, folder=os.path.abspath(request.folder))


def main(options: argparse.Namespace) -> int:
    request = request_from(options)
    if options.stream:
        from gpuinspect.capture.stream import stream_run

        return stream_run(request.launch_words)
    if not (request.host or options.cwd or options.env):  # else only the collector can tell, and the window shows it
        from gpuinspect.capture.readiness import require_recordable

        require_recordable(shared.launch_command(options))
    if options.output:
        from gpuinspect.capture.trace_file import TraceFile

        TraceFile(options.output).close()
    alternative = "`gpuinspect record -o FILE -- COMMAND` records and prints the findings"
    return open_window(options, alternative, lambda window: window.run(request, options.output))
