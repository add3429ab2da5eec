"""Unix sockets in a private folder, whose path may be longer than the 108 bytes of a socket's address."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from pathlib import Path


def _open(path: Path, attach: Callable[[socket.socket, str], None]) -> socket.socket:
    folder, opened = os.open(path.parent, os.O_PATH), socket.socket(socket.AF_UNIX)
    try:
        attach(opened, f"/proc/self/fd/{folder}/{path.name}")
    except OSError:
        opened.close()
        raise
    finally:
        os.close(folder)
    return opened


def listen_at(path: Path) -> socket.socket:
    listener = _open(path, socket.socket.bind)
    listener.listen(socket.SOMAXCONN)
    return listener


def connect_to(path: Path) -> socket.socket:
    return _open(path, socket.socket.connect)
