"""Launch a program, here or over ssh, and show it live in the window."""

from __future__ import annotations

import argparse
import contextlib
import os
from dataclasses import replace
from pathlib import Path

from gpuinspect.capture.launch.request import RunRequest
from gpuinspect.capture.output_names import expand
from gpuinspect.cli import options as shared
from gpuinspect.cli.view import open_window
from gpuinspect.errors import GpuInspectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "also save the trace here; %%p is the process id and %%h the host"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=help_text)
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
    command, flags = tuple(shared.typed_command(options)), tuple(shared.launch_flags(options))
    if options.ssh == "":
        raise GpuInspectError("--ssh needs a host")
    request = RunRequest(command, flags, options.cwd, tuple(options.env), options.ssh or "", options.remote_gpuinspect)
    request.check()
    return request if request.host else replace(request, folder=os.path.abspath(request.folder))


def main(options: argparse.Namespace) -> int:
    request = request_from(options)
    if options.stream:
        from gpuinspect.capture.remote.server import stream_run

        return stream_run(request.launch_words)
    if not (request.host or options.env):  # else only the collector can tell, and the window shows it
        from gpuinspect.capture.toolkit.readiness import require_recordable

        with contextlib.chdir(request.folder):
            require_recordable(shared.launch_command(options), shared.is_deep(options))
    output = options.output and expand(options.output)
    if output:
        from gpuinspect.capture.output_claim import check_output

        check_output(output)
    alternative = "`gpuinspect record -o FILE -- COMMAND` records and prints the findings"
    return open_window(options, alternative, lambda window: window.run(request, output))
