"""Runs the independent parts of one program of the sweep. A part that raises does not stop the others."""

import sys
import time
import traceback

_parts = []


def part(function):
    _parts.append(function)
    return function


def run_parts(synchronize):
    """Prints a line for each part, and exits with 1 if any raised."""
    raised = []
    for function in _parts:
        start = time.monotonic()
        try:
            function()
            synchronize()
        except Exception:
            traceback.print_exc(file=sys.stdout)
            raised.append(function.__name__)
        outcome = "RAISED" if function.__name__ in raised else "ok"
        print(f"part {function.__name__}: {outcome}, {time.monotonic() - start:.1f} s", flush=True)
    sys.exit(f"parts that raised: {', '.join(raised)}" if raised else 0)
