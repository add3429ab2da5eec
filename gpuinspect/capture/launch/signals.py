"""A signal that is sent to `record` reaches the program once, and one that kills the program kills `record`."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import time
from pathlib import Path

JOB_STOPS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
ENDINGS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})
# All but those that cannot be caught, and those that are about this process's own faults, limits and children.
PASSED_ON = frozenset(
    {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGXCPU, signal.SIGIO}
    | {signal.SIGABRT, signal.SIGCONT, signal.SIGWINCH, signal.SIGURG, signal.SIGPWR, *ENDINGS, *JOB_STOPS}
    | set(range(signal.SIGRTMIN, signal.SIGRTMAX + 1))
)
_SETTLING_SECONDS = 0.03  # schedulers signal a job's processes one by one
_SET_DUMPABLE = 4


class _Witness:
    """An idle process in our group, on which signals stay pending.

    Nothing in a signal says whether it went to us alone or, as Ctrl+C does, to the program too. The witness shows that.
    """

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):  # the program may then get a signal twice
            self.process = subprocess.Popen(
                ["cat"],
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON),
            )

    def pending(self) -> set[int]:
        with contextlib.suppress(OSError):
            if self.process and (
                found := re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self.process.pid}/status").read_text())
            ):
                return {number for number in PASSED_ON if int(found[1], 16) >> (number - 1) & 1}
        return set()

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()


class Signals:
    """Catches signals from now on. It is readable when one has come, or a child has ended. For the main thread."""

    def __init__(self) -> None:
        self._caught: list[int] = []
        self._witness = _Witness()
        self._readable, self._writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writable, warn_on_full_buffer=False)
        # Ignored ones too, since the program may set a handler of its own.
        self._before = {number: signal.signal(number, self._catch) for number in (*PASSED_ON, signal.SIGCHLD)}
        self._mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, self._before)

    def fileno(self) -> int:
        return self._readable

    def pids(self) -> set[int]:
        return {self._witness.process.pid} if self._witness.process else set()

    def was_ignored(self, number: int) -> bool:
        return self._before[number] == signal.SIG_IGN

    def restore_for_program(self) -> None:
        """Between fork and exec. What was ignored or blocked stays so, as under nohup."""
        for number in self._before:
            signal.signal(number, signal.SIG_IGN if self.was_ignored(number) else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def take(self) -> list[tuple[int, bool]]:
        """The signals since the last call, each with whether our whole process group got it."""
        with contextlib.suppress(BlockingIOError):
            os.read(self._readable, 1 << 16)
        if not self._caught:
            return []
        time.sleep(_SETTLING_SECONDS)
        if shared := self._witness.pending():
            used, self._witness = self._witness, _Witness()
            shared |= used.pending()
            used.close()
        # A pending stop and a pending SIGCONT cancel each other.
        shared |= JOB_STOPS if signal.SIGCONT in shared else set()
        caught, self._caught = self._caught, []
        return [(number, number in shared) for number in caught]

    def stop_self(self, number: int) -> None:
        """Returns once we are continued."""
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, self._catch)

    def close(self) -> None:
        self._witness.close()
        signal.set_wakeup_fd(-1)
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        os.close(self._readable)
        os.close(self._writable)

    def _catch(self, number: int, _: object) -> None:
        if number != signal.SIGCHLD:
            self._caught.append(number)


def die_by(number: int) -> None:
    """A shell tells that from an exit with 128 + N: it leaves a loop, and names the signal. Process 1 returns."""
    ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0)  # our core dump would replace the program's
    with contextlib.suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
