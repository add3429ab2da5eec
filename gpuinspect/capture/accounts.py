"""Who is running gpuinspect, and where: the names that a masked report hides."""

from __future__ import annotations

import contextlib
import getpass
import os
import platform


def current_accounts() -> list[tuple[str, ...]]:
    """User, host and home folder. A home that is a link is there twice, since paths may spell it either way."""
    user, home = "", os.path.expanduser("~")
    with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
        user = getpass.getuser()
    return [
        tuple(os.fsencode(name).decode(errors="replace") for name in (user, platform.node(), spelling))
        for spelling in dict.fromkeys([home, os.path.realpath(home) if os.path.isabs(home) else home])
    ]
