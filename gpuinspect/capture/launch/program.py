"""Starts the program, and ends it and its children on request."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Collection, Mapping

import psutil

from gpuinspect.capture.launch.environment import Launch
from gpuinspect.capture.launch.signals import Signals
from gpuinspect.errors import GpuInspectError

GRACE_SECONDS = 3.0
_SET_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


class Program:
    def __init__(
        self,
        launch: Launch,
        environment: Mapping[str, str],
        inherited: Collection[int],
        replaced: Mapping[int, int],
        signals: Signals,
    ) -> None:
        """It gets the `inherited` descriptors, some of them `replaced`."""

        def prepare() -> None:
            for descriptor, replacement in replaced.items():
                os.dup2(replacement, descriptor)
            signals.restore_for_program()
            if launch.supervised:
                end_with_parent()

        # Orphans become our children, so that stopping finds them.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # Our helpers, and any that a shell has left us, as for `> >(tee log)`.
        self._earlier_children, self._signals = set(psutil.Process().children()), signals
        try:
            self._process = subprocess.Popen(
                launch.command,
                env=environment,
                stdin=subprocess.DEVNULL if launch.supervised else None,
                pass_fds=[descriptor for descriptor in inherited if descriptor > 2],
                preexec_fn=prepare,
            )
        except OSError as error:
            raise GpuInspectError(f"cannot run {launch.command[0]}: {error.strerror}") from None
        self._kill_at: float | None = None
        self.is_suspended = False

    @property
    def status(self) -> int | None:
        """As subprocess gives it, once `reap` has seen the first process end."""
        return self._process.returncode

    def reap(self) -> None:
        """Every child: to the program, an orphan that is not reaped looks alive."""
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = child
                if pid == self._process.pid and self.status is None:
                    self.is_suspended = os.WIFSTOPPED(status)
                    if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                        self._process.returncode = os.waitstatus_to_exitcode(status)

    def pass_on(self, number: int, went_to_our_group: bool) -> None:
        if self.status is not None:
            return
        with contextlib.suppress(OSError):
            if not went_to_our_group:
                os.kill(self._process.pid, number)
            elif (group := os.getpgid(self._process.pid)) != os.getpgrp():  # as `timeout` makes one
                os.killpg(group, number)

    def family(self) -> list[psutil.Process]:
        """The program's processes that still run."""
        members: list[psutil.Process] = []
        for child in set(psutil.Process().children()) - self._earlier_children:
            if child.pid not in self._signals.pids():
                with contextlib.suppress(psutil.Error):
                    members += filter(_is_running, [child, *child.children(recursive=True)])
        return sorted(members, key=lambda member: member.pid)

    def set_paused(self, paused: bool) -> None:
        """Work that is already queued on the GPU runs on."""
        for member in self.family():
            with contextlib.suppress(psutil.Error):
                member.suspend() if paused else member.resume()

    def stop(self) -> None:
        """Asks first, and kills on a later call once the grace period is over."""
        first = self._kill_at is None
        self._kill_at = self._kill_at or time.monotonic() + GRACE_SECONDS
        for member in self.family():
            with contextlib.suppress(psutil.Error):
                if first:
                    member.terminate()
                    member.resume()
                elif time.monotonic() > self._kill_at:
                    member.kill()


def _is_running(process: psutil.Process) -> bool:
    try:
        # A main thread that has ended looks like a zombie while other threads run on.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False
