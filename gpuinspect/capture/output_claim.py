"""Which file a new trace may replace: only an empty one, or a trace that is no longer being recorded."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
import sys
from pathlib import Path
from typing import IO

from gpuinspect.errors import GpuInspectError, TraceError
from gpuinspect.trace.file.reader import TraceReader

# One byte far past the end is locked, since on SMB a lock keeps readers from the bytes that it covers.
_LOCKED_BYTE = 1 << 62


def is_trace(path: Path) -> bool:
    try:
        TraceReader(path).close()
    except TraceError:
        return False
    return True


def lock(file: IO[bytes]) -> bool:
    """Until the file is closed. False if another has the lock; a file system without locks refuses nobody."""
    if sys.platform == "linux":
        import fcntl

        try:
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqq", fcntl.F_WRLCK, os.SEEK_SET, _LOCKED_BYTE, 1, 0))
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


def _is_a_standard_stream(status: os.stat_result) -> bool:
    for stream in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(status, os.fstat(stream)):
                return True
    return False


def _obstacle(path: Path, file: IO[bytes]) -> str | None:
    # A recording that has just compacted its trace has let go of the file that we opened.
    if not lock(file) or not os.path.samestat(status := os.fstat(file.fileno()), path.stat()):
        return "another recording is writing it; give each its own name, with %r for the rank or %p for the process id"
    if _is_a_standard_stream(status):
        return "the program's output goes there"
    if status.st_size and not is_trace(path):
        return "it exists, and is no trace that this version can read; choose another name, or remove it first"
    return None


def claim_output(path: Path) -> IO[bytes]:
    """The file, locked and still whole."""
    try:
        if path.exists() and not path.is_file():
            raise GpuInspectError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'no regular file'}")
        with contextlib.ExitStack() as resources:
            # A trace holds source code and program output, so only its owner may read it.
            file = resources.enter_context(open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb"))
            if obstacle := _obstacle(path, file):
                raise GpuInspectError(f"cannot write {path}: {obstacle}")
            resources.pop_all()
            return file
    except OSError as error:
        raise GpuInspectError(f"cannot write {path}: {error.strerror}") from None


def check_output(path: Path) -> None:
    """Raises what `claim_output` would, and leaves nothing behind."""
    existed = os.path.exists(path)
    claim_output(path).close()
    if not existed:
        path.resolve().unlink()
