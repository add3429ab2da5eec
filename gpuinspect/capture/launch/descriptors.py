"""The descriptors that gpuinspect was started with. They are meant for the program."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable


def open_descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")]


def inherited_descriptors() -> list[int]:
    """Call it before a library opens any. A closed standard stream is plugged, in a way that no child inherits."""
    inherited = [descriptor for descriptor in open_descriptors() if os.get_inheritable(descriptor)]
    while (plug := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(plug)
    return inherited


def let_go(descriptors: Iterable[int]) -> None:
    """Of pipes and sockets, so that the other side sees their end as soon as the program closes them."""
    with open(os.devnull, "r+b") as nothing:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                if stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
                    os.dup2(nothing.fileno(), descriptor)
