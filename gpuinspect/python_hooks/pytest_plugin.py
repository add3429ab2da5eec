"""Logs when each of pytest's tests runs. `capture/suite_log.py` reads the log.

The log is a file beside the spools, since a test may begin before CUDA has started, and may never end.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import itertools
import json
import os
import sys
import time

from . import ranges, recorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

LOG_NAME = "tests.jsonl"
# Out of reach of the tests that fake the clock or the file system.
_now = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)
_open, _write, _close = functools.partial(os.open), functools.partial(os.write), functools.partial(os.close)
_pid, _dumps = functools.partial(os.getpid), functools.partial(json.dumps)
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT


class _Log:
    def __init__(self, folder: str) -> None:
        self._path, self._numbers = os.path.join(folder, LOG_NAME), itertools.count(1)
        self.is_in_test = False
        self.tested_in = 0  # a pid

    def add(self, **entry: object) -> None:
        try:
            file = _open(self._path, _FLAGS, 0o600)  # each time, so that no test finds a descriptor of ours
            try:
                _write(file, f"{_dumps({'pid': _pid(), 'time': _now(), **entry})}\n".encode())
            finally:
                _close(file)
        except OSError as error:
            recorder.name_gap(f"some tests are missing: their log could not be written ({error.strerror})")

    def begin(self, kind: str, name: str, file: str = "", line: int = 0) -> int:
        self.add(begin=(number := next(self._numbers)), kind=kind, name=name, file=file, line=line)
        return number

    def finish(self) -> None:
        """At exit, just before Python's own last collection. What a test's buffers outlive now, they have leaked."""
        if self.tested_in != _pid():
            return
        if gc.isenabled():
            gc.collect()
        try:
            tensors = list(_live_tensors(sys.modules["torch"])) if "torch.cuda" in sys.modules else []
        except Exception as error:
            recorder.name_gap(f"tests were not checked for leaks: the hook does not fit this PyTorch ({error})")
        else:
            self.add(tensors=tensors)


def _live_tensors(torch: Any) -> Iterator[tuple[int, bool]]:
    """Each one's address, and whether it holds an autograd graph. A subclass could run the program's code."""
    tensor, parameter = torch.Tensor, torch.nn.Parameter
    for found in gc.get_objects():
        if type(found) is tensor or type(found) is parameter:
            with contextlib.suppress(RuntimeError):  # some have no storage
                if found.is_cuda:
                    yield found.data_ptr(), found.grad_fn is not None


def _plugin(hookimpl: Any, log: _Log) -> object:
    """Its hooks are wrappers, which are on no test's stack."""
    outcomes: set[str] = set()

    def pytest_runtest_protocol(item: Any) -> Iterator[None]:
        outcomes.clear()
        log.is_in_test, log.tested_in = True, _pid()
        line = item.location[1]
        # The range starts outside the test, so that it is not taken for one of the test's own.
        started = ranges.begin(item.nodeid)
        number = log.begin("test", item.nodeid, str(getattr(item, "path", "")), 0 if line is None else line + 1)
        yield
        ranges.end(started)
        log.add(end=number, outcome=next((own for own in ("failed", "skipped", "passed") if own in outcomes), ""))
        log.is_in_test = False

    def pytest_runtest_logreport(report: Any) -> None:
        if report.when == "call" or not report.passed:
            outcomes.add(report.outcome)

    def pytest_fixture_setup(fixturedef: Any) -> Iterator[None]:
        """A fixture that outlives a test is set up in the first one's time, and torn down in the last one's."""
        if fixturedef.scope == "function":
            yield
            return
        begin = functools.partial(log.begin, "fixture", f"{fixturedef.argname} ({fixturedef.scope})")
        teardown: list[int] = []
        fixturedef.addfinalizer(lambda: log.add(end=teardown.pop()) if teardown else None)  # the first added runs last
        setup = begin()
        yield
        log.add(end=setup)
        fixturedef.addfinalizer(lambda: teardown.append(begin()))

    plugin, wrapper = type(sys)("gpuinspect"), hookimpl(hookwrapper=True, tryfirst=True)
    hooks = wrapper(pytest_runtest_protocol), wrapper(pytest_fixture_setup), pytest_runtest_logreport
    vars(plugin).update({hook.__name__: hook for hook in hooks})
    return plugin


def attach(config_module: Any) -> None:
    if not (folder := os.environ.get("GPUINSPECT_SPOOL")):
        return
    log, get_config, hookimpl = _Log(folder), config_module.get_config, config_module.hookimpl

    @functools.wraps(get_config)
    def get_watched_config(*arguments: Any, **options: Any) -> Any:
        config = get_config(*arguments, **options)
        if not log.is_in_test:  # a session that a test runs is part of that test
            config.pluginmanager.register(_plugin(hookimpl, log), "_gpuinspect")
        return config

    config_module.get_config = get_watched_config
    atexit.register(log.finish)
