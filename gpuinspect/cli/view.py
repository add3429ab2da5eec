"""Open the window, on the start page or on a trace."""

from __future__ import annotations

import argparse
from pathlib import Path

from gpuinspect.cli.options import add_suppress_option, require_display, suppressions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a trace to open in the window")
    add_suppress_option(parser)


def main(options: argparse.Namespace) -> int:
    if options.file:
        from gpuinspect.opening import check_readable

        check_readable(options.file)
    require_display("`gpuinspect report FILE` prints a trace, and `gpuinspect demo` a sample")
    from gpuinspect_ui import app

    return app.main(trace=options.file, suppressions=suppressions(options))
