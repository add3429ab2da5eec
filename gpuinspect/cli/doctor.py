"""Check whether this machine can record and open the window."""

from __future__ import annotations

import argparse
import platform

from gpuinspect.version import VERSION


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit code is 0 if recording can work here, and 1 if not."


def main(options: argparse.Namespace) -> int:
    from gpuinspect.capture.toolkit.readiness import Check, check_deep, check_machine
    from gpuinspect_ui.display import display_problem

    problem = display_problem()
    checks = [
        *check_machine(),
        check_deep(),
        Check("Window", not problem, problem or "a window can open", required=False),
    ]
    print(f"gpuinspect {VERSION}, Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
    for check in checks:
        print(f"{'ok' if check.ok else 'FAIL' if check.required else 'warn':<6}{check.subject:<14}{check.detail}")
    can_record = all(check.ok for check in checks if check.required)
    print(
        "\nReady to record."
        if can_record
        else "\nThis machine cannot record. Saved traces and `gpuinspect demo` still work."
    )
    return 0 if can_record else 1
