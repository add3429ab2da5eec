"""A run on another host, over the standard streams of one ssh connection.

The only word that the user's login shell sees is `sh`, which then reads a script from its input. That is how arguments
arrive unchanged under any shell. The script starts `gpuinspect run --stream`, which writes a greeting and then
frames that mirror its trace file, and reads the lines "pause", "resume", "stop" and "received".
"""

from __future__ import annotations

import json
import os
import posixpath
import shlex
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import IO

from gpuinspect.capture.launch.request import RunRequest

STOP, RECEIVED = b"stop\n", b"received\n"
_GREETING = b"gpuinspect stream 1 "
_NOT_FOUND, _SSH_FAILED = 127, 255
_LONGEST_LINE = 1 << 16
_FRAME_HEADER = struct.Struct("<BI")
MOST_FRAME_BYTES = 1 << 18


class Frame(IntEnum):
    DATA = 0  # to append to the newest file
    NEW_FILE = 1  # the collector has replaced its trace with a compact one, which follows from its beginning
    CAUGHT_UP = 2  # the new file now holds all that the old one did
    END = 3  # to be answered with "received"

    def encode(self, data: bytes = b"") -> bytes:
        return _FRAME_HEADER.pack(self, len(data)) + data


def read_frames(stream: IO[bytes]) -> Iterator[tuple[Frame, bytes]]:
    """Until the stream ends, or holds something else."""
    while len(header := stream.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
        kind, size = _FRAME_HEADER.unpack(header)
        if kind > Frame.END or size > MOST_FRAME_BYTES:
            return
        yield Frame(kind), stream.read(size)


def ssh_command(host: str) -> list[str]:
    settings = ("ClearAllForwardings=yes", "RemoteCommand=none", "ServerAliveInterval=15")
    return ["ssh", "-T", *(f"-o{setting}" for setting in settings), "--", host, "sh"]


def _path(path: str) -> str:
    """Quoted, and with ~ standing for the other host's home folder."""
    return '"$HOME"' + shlex.quote(path[1:]) if path == "~" or path.startswith("~/") else shlex.quote(path)


def start_script(request: RunRequest) -> bytes:
    lines = [f"export {shlex.quote(entry)}" for entry in request.environment]
    folder, program = posixpath.split(request.remote_gpuinspect or "gpuinspect")
    if folder:  # first on the PATH, as if its environment were activated, so that scripts get the same Python
        lines.append(f"[ -x {_path(request.remote_gpuinspect)} ] || exit {_NOT_FOUND}")
        lines.append(f'PATH="$(cd -- {_path(folder)} >/dev/null && pwd):$PATH"')
    else:  # where pipx and `pip install --user` put it, and where only an interactive shell tends to look
        lines.append('PATH="$PATH:$HOME/.local/bin"')
    if request.folder:
        complaint = shlex.quote(f"the folder {request.folder} does not exist")
        lines.append(f"cd -- {_path(request.folder)} 2>/dev/null || {{ printf '%s\\n' {complaint} >&2; exit 2; }}")
    options = [
        _path(word) if before == "--python" else shlex.quote(word)
        for before, word in zip(("", *request.options), request.options, strict=False)
    ]
    words = [*options, "--", _path(request.command[0]), *map(shlex.quote, request.command[1:])]
    lines.append(f"exec {shlex.quote(program)} run --stream {' '.join(words)}")
    # In braces, so that sh has read all of it before anything else reads the same input.
    return os.fsencode("{\n" + "\n".join(lines) + "\n}\n")


def greeting(trace: str) -> bytes:
    return b"\n" + _GREETING + json.dumps(trace).encode() + b"\n"


def read_greeting(stream: IO[bytes]) -> str | None:
    """Where the other host keeps the trace. Skips whatever its start-up files print. None if nothing greets."""
    while line := stream.readline(_LONGEST_LINE):
        if line.startswith(_GREETING):
            try:
                return str(json.loads(line.removeprefix(_GREETING)))
            except (ValueError, RecursionError):
                return None
    return None


def explain_failure(request: RunRequest, status: int, last_words: str) -> str:
    """Why no trace came."""
    host = request.host
    if status == _NOT_FOUND and request.remote_gpuinspect:
        return (
            f"{host} has no program {request.remote_gpuinspect}: name the `gpuinspect` in an environment's bin folder"
        )
    if status == _NOT_FOUND:
        return (
            f"gpuinspect was not found on {host}: install it there, with `pip install --user .` in a copy of its "
            "source, or name one in a virtual environment with --remote-gpuinspect ENV/bin/gpuinspect"
        )
    if status == _SSH_FAILED:
        return f"ssh cannot connect to {host}: {last_words.removeprefix('ssh: ') or 'it gave no reason'}"
    if "unrecognized arguments" in last_words:
        return f"the gpuinspect on {host} is older than this one: upgrade it ({last_words})"
    return f"on {host}: {last_words or f'gpuinspect ended with code {status}'}"
