"""Gets a copy of the program's output, wherever that changes nothing for the program.

A file is the program's own, and is read back. A pipe is replaced by a pipe like it, which is passed on. Anything else,
such as a terminal, is the program's own too, and is not copied. In the window, the program gets a terminal of ours.

A process of its own does all that. It outlives the rest of gpuinspect for as long as anything can write to it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pty
import select
import stat
import termios
import threading
import time
from collections.abc import Collection
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from gpuinspect.capture.launch.descriptors import open_descriptors
from gpuinspect.capture.launch.helper import fork_helper
from gpuinspect.capture.launch.kept_output import KeptOutput

_POLL_SECONDS = 0.04
_FILE_POLL_SECONDS = 0.2  # on NFS, each look makes the program's writes go to the server
_MOST_BYTES = 1 << 20  # at a time; no pipe holds more
_MOST_LAST_READS = 64  # a background process may keep writing


class _Source:
    """One of the program's streams, or both. This plain one keeps nothing."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.descriptors: set[int] = set()  # those that `follow` needs
        self.programs_end: int | None = None  # if the program does not get the stream itself
        self.caught_up = threading.Event()

    def follow(self, kept: KeptOutput, finishing: threading.Event) -> None:
        """Sets `caught_up`, or returns, once it has all that was written before `finishing` was set."""


class _Uncopied(_Source):
    def __init__(self, stream: int, name: str, place: str) -> None:
        super().__init__(stream)
        self._notice = f"[{name} went to {place}, and is not in the trace]\n"

    def follow(self, kept: KeptOutput, finishing: threading.Event) -> None:
        kept.add(2, self._notice.encode())


class _File(_Source):
    def __init__(self, stream: int) -> None:
        super().__init__(stream)
        appends = fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_APPEND
        self._position = os.fstat(stream).st_size if appends else os.lseek(stream, 0, os.SEEK_CUR)
        self._file = os.open(f"/proc/self/fd/{stream}", os.O_RDONLY)
        self.descriptors = {self._file}

    def follow(self, kept: KeptOutput, finishing: threading.Event) -> None:
        is_last = False
        while not is_last:
            is_last = finishing.wait(_FILE_POLL_SECONDS)
            size = os.fstat(self._file).st_size
            position = self._position if size >= self._position else 0  # it was truncated
            while (position := position + kept.skip(size - position)) < size:
                kept.add(self.stream, os.pread(self._file, length := min(size - position, _MOST_BYTES), position))
                position += length
            self._position = size


class _Channel(_Source):
    def __init__(self, stream: int, ends: tuple[int, int], passes_on: bool) -> None:
        super().__init__(stream)
        self._ours, self.programs_end = ends
        self._passes_on = passes_on
        self.descriptors = {self._ours, stream} if passes_on else {self._ours}

    def follow(self, kept: KeptOutput, finishing: threading.Event) -> None:
        watched, last_reads = select.poll(), 0
        for descriptor in self.descriptors:
            watched.register(descriptor, select.POLLIN if descriptor == self._ours else 0)
        try:
            while True:
                is_finishing = finishing.is_set() and not self.caught_up.is_set()
                ready = dict(watched.poll(0 if is_finishing else _POLL_SECONDS * 1000))
                if ready.keys() - {self._ours}:  # our reader has gone, and closing passes that on to the program
                    return
                if ready:
                    if not (data := os.read(self._ours, _MOST_BYTES)):
                        return
                    kept.add(self.stream, data)
                    if self._passes_on:
                        _pass_on(self.stream, data)
                last_reads += is_finishing
                if is_finishing and (not ready or last_reads > _MOST_LAST_READS):
                    self.caught_up.set()
        finally:
            for descriptor in self.descriptors:
                os.close(descriptor)


def _pass_on(pipe: int, data: bytes) -> None:
    """Whole lines go in writes that the kernel never splits, since other programs may share the pipe."""
    start, rest = 0, memoryview(data)
    while start < len(data):
        end = data.endswith(b"\n") and data.rfind(b"\n", start, start + select.PIPE_BUF) + 1
        try:
            start += os.write(pipe, rest[start : end or len(data)])
        except BlockingIOError:
            select.select([], [pipe], [])


def _pipe_like(pipe: int) -> tuple[int, int]:
    ours, theirs = os.pipe()
    os.set_blocking(theirs, os.get_blocking(pipe))
    with contextlib.suppress(OSError):
        fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
    return ours, theirs


def _windows_terminal() -> tuple[int, int]:
    """With a terminal, a program prints each line as it comes."""
    try:
        ours, theirs = pty.openpty()
    except OSError:
        return os.pipe()
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    termios.tcsetwinsize(theirs, (40, 120))
    return ours, theirs


def _source(stream: int, name: str) -> _Source:
    with contextlib.suppress(OSError):
        mode = os.fstat(stream).st_mode
        if os.isatty(stream):
            return _Uncopied(stream, name, "a terminal")
        if stat.S_ISSOCK(mode):
            return _Uncopied(stream, name, "a socket")
        if stat.S_ISREG(mode):
            return _File(stream)
        if stat.S_ISFIFO(mode) and fcntl.fcntl(stream, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
            return _Channel(stream, _pipe_like(stream), passes_on=True)
    return _Source(stream)


def _sources(inherited: Collection[int], supervised: bool) -> dict[int, _Source]:
    """Streams that go to one place share a source, which keeps their order."""
    if supervised:
        return dict.fromkeys((1, 2), _Channel(1, _windows_terminal(), passes_on=False))
    streams = [descriptor for descriptor in sorted(inherited) if descriptor]
    sources: dict[int, _Source] = {}
    for stream in (1, 2):
        if stream in streams and stream not in sources:
            alike = [other for other in streams if os.path.sameopenfile(stream, other)]
            name = "standard error" if stream == 2 else "the output" if 2 in alike else "standard output"
            sources |= dict.fromkeys(alike, _source(stream, name))
    return sources


class ProgramOutput:
    """`copy` delivers lists of pieces, and ends after `finish`. `done` becomes readable once all is passed on."""

    def __init__(self, inherited: Collection[int], supervised: bool) -> None:
        by_descriptor = _sources(inherited, supervised)
        sources = set(by_descriptor.values())
        # The program's descriptors that are to be ends of our channels.
        self.replaced = {
            descriptor: source.programs_end
            for descriptor, source in by_descriptor.items()
            if source.programs_end is not None
        }
        self.copy, copying = Pipe(duplex=False)
        _, self.done = fork_helper(lambda requests: _serve(sources, KeptOutput(time.monotonic_ns), copying, requests))
        copying.close()
        for source in sources:
            for descriptor in source.descriptors - {source.stream}:
                os.close(descriptor)

    def close_programs_ends(self) -> None:
        for descriptor in set(self.replaced.values()):
            os.close(descriptor)
        self.replaced = {}

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            self.done.send(None)


def _serve(sources: set[_Source], kept: KeptOutput, copying: Connection, requests: Connection) -> None:
    needed = {copying.fileno(), requests.fileno()}.union(*(source.descriptors for source in sources))
    for descriptor in set(open_descriptors()) - needed:
        os.close(descriptor)
    os.chdir("/")
    finishing, finished = threading.Event(), threading.Event()

    def follow(source: _Source) -> None:
        with contextlib.suppress(OSError):  # a terminal's end of file, or our reader has gone
            source.follow(kept, finishing)
        source.caught_up.set()

    def send_copy() -> None:
        with contextlib.suppress(OSError), copying:
            while not finished.wait(_POLL_SECONDS):
                if pieces := kept.take():
                    copying.send(pieces)
            copying.send(kept.take(last=True))

    threads = [threading.Thread(target=follow, args=(source,)) for source in sources]
    threads.append(threading.Thread(target=send_copy))
    for thread in threads:
        thread.start()
    with contextlib.suppress(EOFError, OSError):
        requests.recv()
    finishing.set()
    for source in sources:
        source.caught_up.wait()
    finished.set()
    requests.close()
    for thread in threads:
        thread.join()
