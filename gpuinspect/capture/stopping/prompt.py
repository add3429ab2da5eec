"""The prompt that `record` shows in its terminal while the program is stopped. A thread of the supervisor's runs it."""

from __future__ import annotations

import contextlib
import os
import select
import subprocess
import termios
import threading
from pathlib import Path

from gpuinspect.capture.stopping.control import StopControl
from gpuinspect.capture.stopping.looking import list_buffers, look_at, save
from gpuinspect.capture.stopping.messages import Debugger, Stop
from gpuinspect.capture.stopping.stop_text import describe_stop, stack_lines
from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.file.reader import TraceReader
from gpuinspect.trace.recording import Recording
from gpuinspect.wording import printable

_POLL_SECONDS = 0.1
_HELP = """\
  continue, c                  let the program go on
  stop, q                      end the program, and report what was found so far
  threads, t                   every thread's stack
  buffers, b                   the live buffers, with their numbers
  look N [TYPE [FIRST]], l     buffer N as hex, or as float32, int64 and so on, from element FIRST
  save N TYPE FILE             buffer N as a .npy file
  gdb, pdb                     attach a debugger
"""


def _is_in_foreground(terminal: int) -> bool:
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(terminal) == os.getpgrp()
    return False


def open_prompt(folder: Path, trace: Path) -> Prompt | None:
    """None if nobody could answer."""
    if os.isatty(0) or os.isatty(2):
        with contextlib.suppress(OSError):
            if _is_in_foreground(terminal := os.open("/dev/tty", os.O_RDWR)):
                return Prompt(terminal, StopControl(folder), trace)
            os.close(terminal)
    return None


class Prompt:
    def __init__(self, terminal: int, control: StopControl, trace: Path) -> None:
        self._terminal, self.control, self._trace = terminal, control, trace
        self.wants_end = False  # the user has asked to end the program
        self.is_debugging = False  # Ctrl+C is then the debugger's

    def start(self) -> None:
        threading.Thread(target=self._run, name="prompt", daemon=True).start()

    def close(self) -> None:
        self.control.close()

    def _run(self) -> None:
        with contextlib.closing(self.control), contextlib.suppress(OSError, termios.error):
            while not self.wants_end and (stop := self.control.wait()):
                self._attend(stop)
            while self.control.stop:  # the supervisor ends it, which must come before it can go on
                select.select([], [], [], _POLL_SECONDS)

    def _attend(self, stop: Stop) -> None:
        if not _is_in_foreground(self._terminal):
            self._say(f"gpuinspect: {printable(stop.summary)}; in the background, so it continues\n")
            self.control.resume()
            return
        with contextlib.closing(TraceReader(self._trace, merging=False)) as reader, contextlib.ExitStack() as stack:
            reader.poll()
            recording = reader.recording(live=True)
            # The program may have switched off the echo, or the editing of lines.
            stack.callback(termios.tcsetattr, self._terminal, termios.TCSANOW, termios.tcgetattr(self._terminal))
            modes = termios.tcgetattr(self._terminal)
            modes[0] |= termios.ICRNL
            modes[1] |= termios.OPOST
            modes[3] |= termios.ICANON | termios.ECHO | termios.ISIG
            termios.tcsetattr(self._terminal, termios.TCSANOW, modes)
            self._say(f"\n{describe_stop(stop, recording.catalog)}")
            self._say("continue, stop, threads, buffers, look, save, gdb, pdb or help?\n")
            while not self.wants_end and (words := self._ask(stop)) is not None:
                try:
                    self._obey(words, stop, recording)
                except GpuInspectError as error:
                    self._say(f"{printable(str(error))}\n")

    def _ask(self, stop: Stop) -> list[str] | None:
        """None once the program is no longer stopped. The end of input continues it."""
        if self.control.stop is stop:
            self._say("(gpuinspect) ")
        while self.control.stop is stop:
            if select.select([self._terminal], [], [], _POLL_SECONDS)[0]:
                return os.fsdecode(os.read(self._terminal, 4096) or b"continue").split()
        return None

    def _obey(self, words: list[str], stop: Stop, recording: Recording) -> None:
        match words:
            case []:
                pass
            case ["continue" | "c"]:
                self.control.resume()
            case ["stop" | "q" | "quit"]:
                self.wants_end = True
            case ["threads" | "t" | "bt"]:
                self._say("".join(f"{line}\n" for thread in stop.threads for line in stack_lines(thread)))
            case ["buffers" | "b"]:
                self._say(list_buffers(recording, stop))
            case ["look" | "l", number, *rest] if len(rest) <= 2:
                self._say(look_at(self.control, recording, stop, number, *rest))
            case ["save", number, kind, file]:
                self._say(save(self.control, recording, stop, number, kind, Path(file)))
            case ["gdb"]:
                self._debug("gdb")
            case ["pdb"]:
                self._debug("pdb")
            case _:
                self._say(_HELP)

    def _debug(self, debugger: Debugger) -> None:
        command = self.control.debugger_command(debugger)
        self.is_debugging = True
        try:
            subprocess.run(command, stdin=self._terminal, stdout=self._terminal, stderr=self._terminal, check=False)
        finally:
            self.is_debugging = False

    def _say(self, text: str) -> None:
        with open(self._terminal, "w", errors="backslashreplace", closefd=False) as terminal:
            terminal.write(text)
