"""The analysis's bookkeeping, in C++: lifetimes, order and last uses. It judges nothing."""

from pathlib import Path

LIBRARY = Path(__file__).with_name("libgpuinspect_core.so")


def is_built() -> bool:
    """Not on a machine without a compiler, where traces show the findings that they were saved with."""
    return LIBRARY.is_file()
