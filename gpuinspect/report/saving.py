"""Writes a report whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from pathlib import Path

from gpuinspect.errors import GpuInspectError


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    # Unlike a trace, a report is there to be shared: it gets a new file's usual permissions, or the old file's.
    temporary = path.with_name(f".gpuinspect-{secrets.token_hex(6)}.part")
    with open(temporary, "xb") as file:
        try:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary)
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


def save(path: Path, data: bytes) -> None:
    try:
        if path.exists() and (not path.is_file() or path.parent == Path("/dev")):
            path.write_bytes(data)  # a pipe, or a stream such as /dev/stdout, must stay what it is
        else:
            _replace(Path(os.path.realpath(path)), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GpuInspectError(f"cannot write {path}: {error.strerror}") from None
