"""Writes a report whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from gpuinspect.errors import GpuInspectError


def _replace(path: Path, parts: Iterable[bytes]) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    # Unlike a trace, a report is there to be shared: it gets a new file's usual permissions, or the old file's.
    temporary = path.with_name(f".gpuinspect-{secrets.token_hex(6)}.part")
    with open(temporary, "xb") as file:
        try:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary)
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


def save(path: Path, data: bytes | Iterable[bytes]) -> None:
    parts = [data] if isinstance(data, bytes) else data
    try:
        if path.exists() and (not path.is_file() or path.parent == Path("/dev")):
            with path.open("wb") as file:  # a pipe, or a stream such as /dev/stdout, must stay what it is
                file.writelines(parts)
        else:
            _replace(Path(os.path.realpath(path)), parts)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GpuInspectError(f"cannot write {path}: {error.strerror}") from None
