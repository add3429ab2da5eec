"""A script that joins its input and output to the pdb inside a stopped program: `pdb_console.py FOLDER FRAME`."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import time

_PATIENCE_SECONDS = 15.0


def _connect(folder: str) -> socket.socket:
    """The program may still be waiting for the GIL."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        connection = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):
            os.chdir(folder)  # its path may be too long for an address
            connection.connect("pdb")
            return connection
        connection.close()
        time.sleep(0.05)
    sys.exit("gpuinspect: pdb did not start in the program")


def main(folder: str, frame: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with _connect(folder) as program, contextlib.suppress(OSError):
        program.sendall(f"{frame}\n".encode())
        sources = [program.fileno(), 0]
        while True:
            if 0 in (ready := select.select(sources, [], [])[0]):
                if typed := os.read(0, 4096):
                    program.sendall(typed)
                else:
                    sources.remove(0)
                    program.shutdown(socket.SHUT_WR)
            if program.fileno() in ready:
                if not (text := program.recv(1 << 16)):
                    return
                sys.stdout.buffer.write(text)
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
