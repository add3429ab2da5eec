"""A private temporary folder that is removed even if its owner is killed."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gpuinspect.errors import GpuInspectError

# A shell waits for the pipe to close. The cleaning starts only if that happens without a last word.
_WATCH = 'read -r _ || exec "$@"'
_MOST_ROUNDS = 20


class Scratch:
    def __init__(self, ends_programs: bool = False) -> None:
        """`ends_programs`: if its owner is killed, so are the programs that spool to it."""
        try:
            self.folder = Path(tempfile.mkdtemp(prefix="gpuinspect-")).resolve()
        except OSError as error:
            raise GpuInspectError(f"cannot make a temporary folder ({error.strerror}): set TMPDIR") from None
        self._watcher: subprocess.Popen[bytes] | None = None
        clean_up = [sys.executable, "-P", "-m", __name__] if ends_programs else ["rm", "-rf", "--"]
        with contextlib.suppress(OSError):  # no shell: only a kill then leaves something behind
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "gpuinspect", *clean_up, self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of reach of what is sent to its owner's group
            )

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._watcher:
            self._watcher.communicate(b"\n")


def _programs_spooling_to(folder: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("GPUINSPECT_SPOOL") == folder and process.pid != os.getpid()
    ]


def _clean_up(folder: str) -> None:
    for _ in range(_MOST_ROUNDS):  # they may be forking
        if not (programs := _programs_spooling_to(folder)):
            break
        for program in programs:
            with contextlib.suppress(psutil.Error):
                program.kill()
        time.sleep(0.05)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up(sys.argv[1])
