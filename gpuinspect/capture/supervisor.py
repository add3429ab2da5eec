"""The process that the user started: it is the program's parent, and stands in for it until it has ended.

It does nothing that is likely to fail or to take long. The collector is its child, and the program outlives both.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

import psutil

from gpuinspect.capture.collector import Concluded, Ended, Following, Job, Signalled, Started, Stopping, collect
from gpuinspect.capture.launch.descriptors import let_go
from gpuinspect.capture.launch.environment import recorded_environment
from gpuinspect.capture.launch.helper import fork_helper, tell, warn
from gpuinspect.capture.launch.output import ProgramOutput
from gpuinspect.capture.launch.program import GRACE_SECONDS, Program, end_with_parent
from gpuinspect.capture.launch.scratch import Scratch
from gpuinspect.capture.launch.signals import ENDINGS, JOB_STOPS, Signals
from gpuinspect.capture.stopping.prompt import Prompt, open_prompt
from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.header import Ending

# How long to wait for background processes that have not started CUDA yet, once the program itself has ended.
STRAGGLER_SECONDS = 2.0
_POLL_SECONDS = 0.1
_MOST_NAMES = 3


class Outcome(NamedTuple):
    ending: Ending
    exit_code: int | None  # the conclusion's; None if the recording failed
    fatal_signal: int  # the one that should end `record` in turn, or 0
    interrupted: bool  # by Ctrl+C, which a shell needs to see whatever was found


def record(job: Job, inherited: Collection[int]) -> Outcome:
    """Runs the program to its end, and prints the conclusion. For the main thread of a process with no other work."""
    with ExitStack() as stack:
        output = ProgramOutput(inherited, job.launch.supervised)
        scratch = stack.enter_context(closing(Scratch(ends_programs=job.launch.supervised)))
        prompt = None
        if job.launch.can_stop and not job.launch.supervised and (prompt := open_prompt(scratch.folder, job.path)):
            stack.enter_context(closing(prompt))
            job = replace(job, launch=replace(job.launch, control=str(prompt.control.path)))
        environment = recorded_environment(job.launch, scratch.folder)
        collector = stack.enter_context(closing(_CollectorProcess(job, scratch, output, inherited)))
        signals = stack.enter_context(closing(Signals()))
        started = Started(time.monotonic_ns(), time.time_ns())
        program = Program(job.launch, environment, inherited, output.replaced, signals)
        collector.send(started)
        output.close_programs_ends()
        let_go(set(inherited) - ({0, 2} if job.launch.supervised else {2}))
        return _Supervisor(job, program, collector, output, signals, started.clock_origin, prompt).run()


class _CollectorProcess:
    def __init__(self, job: Job, scratch: Scratch, output: ProgramOutput, inherited: Collection[int]) -> None:
        """Returns once it is ready or has failed. Raises its refusal, if the trace cannot be written."""

        def work(supervisor: Connection) -> None:
            if job.launch.supervised:
                end_with_parent()
            output.close_programs_ends()
            output.done.close()
            let_go(set(inherited) - {2})
            collect(job, scratch.folder, output.copy, supervisor)

        self.pid, self.connection = fork_helper(work)
        self._process = psutil.Process(self.pid)
        self._folder = scratch.folder
        output.copy.close()
        self.processes = 0  # that it records now
        self.conclusion: Concluded | None = None
        self.failure = ""
        if isinstance(first := self.receive(), GpuInspectError):
            raise first

    @property
    def is_working(self) -> bool:
        return not self.connection.closed

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` will find out
            self.connection.send(message)

    def receive(self) -> object:
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            message = RuntimeError("its collector crashed or was killed")
        if isinstance(message, Following):
            self.processes = message.processes
        else:
            self.connection.close()
            self.processes = 0
            if isinstance(message, Concluded):
                self.conclusion = message
            else:
                self.failure = str(message)
        return message

    def discard_spools(self) -> None:
        """With nobody to empty them, those of a long job would fill the disk."""
        with contextlib.suppress(OSError):
            for spool in self._folder.glob("*.spool"):
                spool.unlink()

    def kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._process.kill()

    def close(self) -> None:
        """If the program did not start, the collector first removes the file that it made."""
        self.connection.close()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self.pid, 0)


class _Supervisor:
    def __init__(
        self,
        job: Job,
        program: Program,
        collector: _CollectorProcess,
        output: ProgramOutput,
        signals: Signals,
        clock_origin: int,
        prompt: Prompt | None,
    ) -> None:
        self._prompt = prompt
        self._launch, self._program, self._collector = job.launch, program, collector
        self._output, self._signals, self._clock_origin = output, signals, clock_origin
        self._stop_reason = ""  # why gpuinspect is ending the program
        self._endings: list[int] = []  # the signals that asked the program to end
        self._late_endings: list[int] = []  # those that came after it had, and so are meant for us
        self._job_stop = 0  # as from Ctrl+Z, until the program has stopped too
        self._has_warned = False

    def run(self) -> Outcome:
        if self._prompt:
            self._prompt.start()
        while self._program.status is None:
            self._attend()
            if self._collector.failure:
                self._collector.discard_spools()
                self._warn_once("the program runs on unrecorded")
        while self._prompt and self._prompt.is_debugging:  # gdb still has the terminal
            self._attend()
        gap = _describe_survivors(self._await_family())
        ending = self._ending(self._program.status)
        self._output.finish()
        self._finish(Ended(ending, gap))
        conclusion = self._collector.conclusion
        if conclusion:
            tell(conclusion.text)
        else:
            self._warn_once("there is no verdict")
        interrupted = signal.SIGINT in {*self._late_endings, *{*self._endings} & {ending.signal}}
        fatal_signal = signal.SIGINT if interrupted else 0 if self._stop_reason else ending.signal
        return Outcome(ending, conclusion.exit_code if conclusion else None, fatal_signal, interrupted)

    def _warn_once(self, consequence: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"the recording failed ({self._collector.failure}); {consequence}")

    def _now(self) -> int:
        return time.monotonic_ns() - self._clock_origin

    def _ending(self, status: int) -> Ending:
        exit_code, reason = 128 - status if status < 0 else status, self._stop_reason
        if not reason and exit_code - 128 in self._endings:
            reason = "interrupted" if exit_code - 128 == signal.SIGINT else "stopped"
        handled = self._endings[-1] if self._endings and not reason and status >= 0 else 0
        return Ending(exit_code, max(0, -status), reason, self._now(), handled_signal=handled)

    def _await_family(self) -> list[psutil.Process]:
        """Processes that use CUDA are waited for, and others briefly, since they may be daemons. Returns those left."""
        patient_until = time.monotonic() + STRAGGLER_SECONDS
        while True:
            family, is_recording = self._program.family(), self._collector.processes
            if is_recording and not self._endings:
                patient_until = time.monotonic() + STRAGGLER_SECONDS
            is_over = time.monotonic() > patient_until or not self._collector.is_working
            if not (family or is_recording) or self._late_endings or (is_over and not (self._stop_reason and family)):
                return family
            self._attend()

    def _finish(self, ended: Ended) -> None:
        """Ctrl+C cuts this short, but not at once: an impatient second one must not cost the trace its end."""
        patient_until, is_passed_on = time.monotonic() + GRACE_SECONDS, False
        while not is_passed_on or self._collector.is_working:
            signals_before = len(self._late_endings)
            self._attend(*([] if is_passed_on else [self._output.done]), is_finishing=True)
            is_cut_short = len(self._late_endings) > signals_before and time.monotonic() > patient_until
            if is_cut_short and is_passed_on:
                self._collector.kill()
            if not is_passed_on and (is_cut_short or self._output.done.poll()):
                is_passed_on = True
                self._collector.send(ended)

    def _attend(self, *also: Connection, is_finishing: bool = False) -> None:
        """Waits a moment for something to happen, and deals with it."""
        takes_requests = self._launch.supervised and not self._stop_reason and not is_finishing
        watched: list[Connection | int] = [self._signals.fileno(), *also, *[0] * takes_requests]
        ready = wait(watched + [self._collector.connection] * self._collector.is_working, _POLL_SECONDS)
        if self._collector.connection in ready:
            self._collector.receive()
        had_ended = self._program.status is not None
        self._program.reap()  # first: a signal that has ended it is then among those that follow
        for number, went_to_our_group in self._signals.take():
            self._on_signal(number, went_to_our_group, had_ended)
        if self._job_stop and self._program.is_suspended:
            self._signals.stop_self(self._job_stop)
            self._job_stop = 0
        if 0 in ready:
            self._on_requests(os.read(0, 4096))
        if is_finishing:
            return
        if self._launch.timeout is not None and self._now() > self._launch.timeout * 1e9:
            self._request_stop("timed out")
        if self._prompt and self._prompt.wants_end:
            self._request_stop("stopped")
        if self._stop_reason:
            self._program.stop()

    def _on_signal(self, number: int, went_to_our_group: bool, had_ended: bool) -> None:
        if number == signal.SIGINT and self._prompt and self._prompt.is_debugging:
            return
        self._program.pass_on(number, went_to_our_group)
        if self._signals.was_ignored(number):
            return
        if number in JOB_STOPS and had_ended:
            self._signals.stop_self(number)
        elif number in JOB_STOPS or number == signal.SIGCONT:
            self._job_stop = number if number in JOB_STOPS else 0
        elif number in ENDINGS and had_ended:
            self._late_endings.append(number)
        elif number in ENDINGS:
            self._endings.append(number)
            if self._prompt:
                self._prompt.control.resume()  # a stopped program gets its signals only when it goes on

    def _on_requests(self, requests: bytes) -> None:
        if not requests:
            self._request_stop("stopped")
        for request in requests.split():
            if request in (b"pause", b"resume"):
                self._program.set_paused(request == b"pause")

    def _request_stop(self, reason: str) -> None:
        if not self._stop_reason:
            self._stop_reason = reason
            self._collector.send(Stopping())
            self._program.stop()
            self._collector.send(Signalled())


def _describe_survivors(survivors: list[psutil.Process]) -> str:
    names = []
    for process in survivors:
        with contextlib.suppress(psutil.Error):
            names.append(f"{os.fsencode(process.name()).decode(errors='replace')} (process {process.pid})")
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    listed = ", ".join(names[:_MOST_NAMES]) + more
    return listed and (
        f"{listed} ran on after the program had ended, and went unrecorded from then on; have the program wait for "
        "its children"
    )
