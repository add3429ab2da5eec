"""The loop that watches the program, empties its spools into the pipeline, and samples NVML."""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import astuple, replace
from datetime import UTC, datetime
from pathlib import Path

from gpuinspect.analysis import ANALYSIS_VERSION
from gpuinspect.capture.decode import RecordedProcess
from gpuinspect.capture.interning import Definitions
from gpuinspect.capture.launch.output import Piece, ProgramOutput
from gpuinspect.capture.launch.program import Launch, Program
from gpuinspect.capture.launch.scratch import Scratch
from gpuinspect.capture.pipeline import Pipeline
from gpuinspect.capture.spool import Spool
from gpuinspect.capture.symbols.symbolizer import Symbolizer
from gpuinspect.capture.toolkit.nvml import Nvml
from gpuinspect.capture.trace_file import TraceFile
from gpuinspect.trace.header import Ending, Manifest

POLL_SECONDS = 0.04
SAMPLE_NANOSECONDS = 100_000_000
# How long to wait for background processes that have not started CUDA yet, once the program itself has ended.
STRAGGLER_NANOSECONDS = 2_000_000_000
_BUSY_SLOTS = 50_000


def record(launch: Launch, path: Path) -> Ending:
    """Runs the program to its end. Must be called on the main thread, since it handles signals."""
    with ExitStack() as stack:
        nvml = stack.enter_context(closing(Nvml()))
        scratch = stack.enter_context(closing(Scratch()))
        manifest = Manifest(
            command=[os.fsencode(word).decode(errors="replace") for word in launch.command],
            directory=os.fsencode(os.getcwd()).decode(errors="replace"),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            driver=nvml.driver,
            host_guard=launch.host_guard,
            deep=launch.deep,
            analysis_version=ANALYSIS_VERSION,
        )
        trace = stack.enter_context(closing(TraceFile(path, launch.max_events)))
        symbolizer = stack.enter_context(closing(Symbolizer()))
        return _Collector(launch, scratch, trace, nvml, symbolizer).run(manifest)


class _Collector:
    def __init__(self, launch: Launch, scratch: Scratch, trace: TraceFile, nvml: Nvml, symbolizer: Symbolizer) -> None:
        self._launch, self._trace, self._nvml, self._symbolizer = launch, trace, nvml, symbolizer
        self._scratch, self._folder = scratch, scratch.folder
        # What was in use before the program began, in case NVML does not say which share is the program's.
        self._usage_before = {gpu.uuid: nvml.usage(gpu.uuid, ()) for gpu in nvml.gpus()}
        self._clock_origin, self._started_ns = time.monotonic_ns(), time.time_ns()
        self._definitions = Definitions()
        self._running: dict[Spool, RecordedProcess] = {}
        self._next_sample = 0
        self._stop_reason = ""
        self._interrupted = False

    def _now(self) -> int:
        return time.monotonic_ns() - self._clock_origin

    def _helpers(self) -> set[int]:
        return self._symbolizer.pids() | self._scratch.pids()

    def run(self, manifest: Manifest) -> Ending:
        output = ProgramOutput(not self._launch.supervised, self._now)
        with self._handling_signals():
            self._program = Program(self._launch, self._folder, output)
            self._trace.begin(replace(manifest, started_ns=self._started_ns))
            self._pipeline = Pipeline(self._trace, self._definitions, self._now)
            try:
                status = self._follow(output)
                self._collect(output.finish(), last=True)
                if self._interrupted and status in (-signal.SIGINT, 128 + signal.SIGINT):
                    self._stop_reason = self._stop_reason or "interrupted"
                ending = Ending(128 - status if status < 0 else status, max(0, -status), self._stop_reason, self._now())
            except BaseException:
                while not self._program.stop(self._helpers):
                    time.sleep(POLL_SECONDS)
                raise
            finally:
                self._pipeline.finish(quietly=self._launch.supervised)
            self._pipeline.check()
            self._trace.finish(ending)
            return ending

    def _follow(self, output: ProgramOutput) -> int:
        ended_at = None
        while True:
            status = self._program.poll()
            busy = self._collect(output.take())
            if self._launch.timeout is not None and self._now() > self._launch.timeout * 1e9:
                self._request_stop("timed out")
            if self._stop_reason:
                if self._program.stop(self._helpers) and status is not None:
                    return status
            elif status is not None and not self._running:
                ended_at = ended_at or self._now()
                if not self._program.family(self._helpers) or self._now() - ended_at > STRAGGLER_NANOSECONDS:
                    return status
            self._wait_for_requests(0 if busy else POLL_SECONDS)

    def _wait_for_requests(self, seconds: float) -> None:
        watched = [sys.stdin] if self._launch.supervised and not self._stop_reason else []
        if not select.select(watched, [], [], seconds)[0]:
            return
        requests = os.read(sys.stdin.fileno(), 4096)
        if not requests:
            self._request_stop("stopped")
        for request in requests.split():
            if request in (b"pause", b"resume"):
                self._program.set_paused(request == b"pause", self._helpers)

    def _request_stop(self, reason: str) -> None:
        """A signal's handler calls this at any moment."""
        self._stop_reason = self._stop_reason or reason

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        def on_signal(number: int, _: object) -> None:
            if number in (signal.SIGUSR1, signal.SIGUSR2):
                self._program.send(number)
            elif number == signal.SIGINT and _terminal_reaches_program() and self._program.poll() is None:
                self._interrupted = True  # the program got it too, and may well carry on
            else:
                self._request_stop("interrupted" if number == signal.SIGINT else "stopped")

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
        # What is ignored stays so for the program, as under nohup.
        previous = {n: signal.signal(n, on_signal) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _collect(self, output: list[Piece], last: bool = False) -> bool:
        """One round. True if more is waiting."""
        if self._stop_reason:
            self._pipeline.stopping()
        self._adopt_spools(last)
        for piece in output:
            self._definitions.add_row("output", *piece)
        self._sample()
        self._pipeline.check()
        return any([self._empty(spool, last) for spool in list(self._running)])  # noqa: C419

    def _empty(self, spool: Spool, last: bool) -> bool:
        """A batch at a time, so that every spool gets its turn. True if more is waiting."""
        process, is_alive = self._running[spool], not last and spool.writer_is_alive()
        while True:
            while self._pipeline.is_full:
                if not last:
                    return False
                self._pipeline.check()
                time.sleep(POLL_SECONDS)
            self._pipeline.add(process, spool.read(is_alive))
            if not (last and spool.backlog):
                break
        if is_alive or spool.backlog:
            return spool.backlog > _BUSY_SLOTS or not is_alive
        self._pipeline.end(process, spool.lost)
        del self._running[spool]
        spool.close()
        return False

    def _adopt_spools(self, last: bool) -> None:
        for path in sorted(self._folder.glob("*.spool"), key=lambda path: path.stem.partition("-")[2].zfill(20)):
            try:
                spool = Spool(path, self._clock_origin)
            except (OSError, ValueError):
                self._definitions.add_row("gaps", 0, "one process was not recorded: its spool could not be read", True)
            else:
                self._running[spool] = RecordedProcess(self._definitions, self._symbolizer)
        for path in self._folder.glob("*.failed") if last else ():
            pid = path.stem.partition("-")[0]
            self._definitions.add_row(
                "gaps", 0, f"process {pid} was not recorded: no room for its spool; set TMPDIR", True
            )

    def _sample(self) -> None:
        if self._now() < self._next_sample or not self._running:
            return
        self._next_sample = self._now() + SAMPLE_NANOSECONDS
        pids = {process.row.pid for process in self._running.values()}
        for uuid in sorted({uuid for process in self._running.values() for uuid in process.device_uuids}):
            if before := self._usage_before.pop(uuid, None):
                self._definitions.add_row("samples", 0, uuid, *astuple(before))
            if usage := self._nvml.usage(uuid, pids):
                self._definitions.add_row("samples", self._now(), uuid, *astuple(usage))


def _terminal_reaches_program() -> bool:
    """Whether Ctrl+C goes to our process group, which the program shares."""
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
