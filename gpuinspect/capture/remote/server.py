"""The far end of a remote run: records to a file, and sends that file as it grows. `client.py` has the protocol."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import zlib
from pathlib import Path
from typing import IO

from gpuinspect.capture.launch.request import collector_command
from gpuinspect.capture.remote import client
from gpuinspect.capture.remote.client import Frame
from gpuinspect.capture.toolkit.cache import cache_folder
from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.file.zip_members import WalkedZip

_POLL_SECONDS = 0.05


def stream_run(launch_words: list[str]) -> int:
    """The file is removed once the window has confirmed its end, and stays if the connection drops before that."""
    trace, received = _new_trace(), threading.Event()
    command = collector_command(trace, launch_words)
    collector = subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    )
    assert collector.stdin
    relay = threading.Thread(target=_relay_requests, args=(collector.stdin, received), daemon=True)
    relay.start()
    is_empty = False
    try:
        _send(client.greeting(str(trace)))
        is_empty = not _mirror(trace, collector)
        _send(Frame.END.encode())
        relay.join()
    except OSError:  # the connection has gone
        collector.stdin.close()
    status = collector.wait()
    with contextlib.suppress(OSError):
        os.killpg(collector.pid, signal.SIGKILL)  # what a killed collector leaves behind
    if received.is_set() or is_empty:
        shutil.rmtree(trace.parent, ignore_errors=True)
    return status if status >= 0 else 128 - status


def _new_trace() -> Path:
    for folder in (cache_folder(), None):
        with contextlib.suppress(OSError):
            if folder:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=folder), "run.gputrace")
    raise GpuInspectError("neither ~/.cache nor the temporary folder can be written: set XDG_CACHE_HOME")


def _relay_requests(collector: IO[bytes], received: threading.Event) -> None:
    with contextlib.suppress(OSError), collector, open(0, "rb", buffering=0, closefd=False) as requests:
        for request in requests:
            if request == client.RECEIVED:
                received.set()
                return
            with contextlib.suppress(OSError, ValueError):  # the program has ended already
                collector.close() if request == client.STOP else collector.write(request)


def _has_begun(trace: Path) -> bool:
    try:
        return trace.stat().st_size > 0
    except FileNotFoundError:
        return False


def _mirror(trace: Path, collector: subprocess.Popen[bytes]) -> int:
    """Until the collector has ended. Returns the size of the last file."""
    while not _has_begun(trace):
        if collector.poll() is not None and not _has_begun(trace):
            return 0
        time.sleep(_POLL_SECONDS)
    is_successor = False
    while True:
        with trace.open("rb", buffering=0) as file:
            sent = 0
            while True:
                exited = collector.poll() is not None
                if not os.path.samestat(status := os.fstat(file.fileno()), trace.stat()):
                    break
                end = status.st_size if exited else _end_of_whole_members(file, sent)
                for offset in range(sent, end, client.MOST_FRAME_BYTES):
                    size = min(client.MOST_FRAME_BYTES, end - offset)
                    _send(Frame.DATA.encode(os.pread(file.fileno(), size, offset)))
                if is_successor and end and not sent:
                    _send(Frame.CAUGHT_UP.encode())
                if exited:
                    return end
                sent = end
                time.sleep(_POLL_SECONDS)
        is_successor = True
        _send(Frame.NEW_FILE.encode())


def _end_of_whole_members(file: IO[bytes], offset: int) -> int:
    """A member's header is rewritten after its data, so its bytes are final only once its checksum is right."""
    members = WalkedZip(file)
    while (header := members.header_at(offset)) and header.size:
        if zlib.crc32(os.pread(file.fileno(), header.size, header.start)) != header.checksum:
            break
        offset = header.start + header.size
    return offset


def _send(data: bytes) -> None:
    with open(1, "wb", closefd=False) as output:
        output.write(data)
