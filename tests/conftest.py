"""Fixtures for running the real recorder without a GPU, against the stand-in driver in `recorder/stand_in/`.

A test that launches a program itself, as the window does, asks for `on_stand_in`:

    def test_live(on_stand_in, tmp_path):
        command = [str(on_stand_in.program("races")), "live", str(tmp_path / "finish")]

That scenario allocates 1 MiB of device memory, 1 MiB of pinned and 4 B of mapped, makes one copy, one launch and one
early read, prints "waiting", and runs until the named file exists. `recorder/programs/` has the others.

`record` runs the real command to its end and returns a `Run`.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from gpuinspect import build
from gpuinspect.capture.toolkit.readiness import check_recorder

STAND_IN = Path(__file__).parent / "recorder" / "stand_in"
PROGRAMS = Path(__file__).resolve().parent / "recorder" / "programs"
GPUINSPECT = [sys.executable, "-m", "gpuinspect"]
OPTIONAL_LIBRARIES = {
    "libc10_cuda.so": "torch_allocator.cpp",
    "libcudart.so.12": "runtime.cpp",
    "libcudart.so.13": "runtime.cpp",
    "libcupti.so.12": "cupti.cpp",
    "libnvidia-ml.so.1": "nvml.cpp",
}


class StandIn:
    """The stand-in `libcuda.so.1` and `libcupti.so.13`, and programs that are linked to them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._programs: dict[tuple[str, ...], Path] = {}
        self._driver = folder / "libcuda.so.1"
        self._link_library(self._driver, STAND_IN / "driver.cpp", STAND_IN / "gpu.cpp")
        self._link_library(folder / "libcupti.so.13", STAND_IN / "cupti.cpp", self._driver)

    def _link_library(self, path: Path, *inputs: str | Path) -> None:
        self._compile("-shared", "-fPIC", f"-Wl,-soname,{path.name}", *inputs, "-ldl", "-o", path)

    @staticmethod
    def _compile(*arguments: str | Path) -> None:
        includes = [f"-isystem{folder}" for folder in build.cuda_include_folders() or []]
        build.run_compiler("-std=c++17", "-pthread", "-Wall", *includes, *arguments)

    @property
    def environment(self) -> dict[str, str]:
        """What to add to the environment of both gpuinspect and the program."""
        return {"LD_LIBRARY_PATH": ":".join(filter(None, [str(self.folder), os.environ.get("LD_LIBRARY_PATH")]))}

    def optional_library(self, name: str) -> Path:
        """One of OPTIONAL_LIBRARIES, compiled on first use, in a folder of its own."""
        path = self.folder / "optional" / name / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._link_library(path, f"-DMAJOR={path.suffix[1:]}", STAND_IN / OPTIONAL_LIBRARIES[name], self._driver)
        return path

    def environment_with(self, *libraries: str) -> dict[str, str]:
        """Like `environment`, with these optional libraries first on the search path."""
        folders = [str(self.optional_library(name).parent) for name in libraries]
        return {"LD_LIBRARY_PATH": ":".join([*folders, self.environment["LD_LIBRARY_PATH"]])}

    def program(self, name: str, flags: str = "-g") -> Path:
        """`recorder/programs/NAME.cpp`, compiled on first use. Its first argument selects a scenario."""
        if (name, flags) not in self._programs:
            path = self.folder / f"{name}{len(self._programs)}"
            self._compile(PROGRAMS / f"{name}.cpp", *flags.split(), self._driver, "-o", path)
            self._programs[name, flags] = path
        return self._programs[name, flags]


@dataclass
class Run:
    """A finished `gpuinspect record`."""

    exit_code: int
    stdout: str
    stderr: str
    trace: Path

    @cached_property
    def report(self) -> dict[str, Any]:
        command = [*GPUINSPECT, "report", str(self.trace), "--format", "json"]
        return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))

    @property
    def problems(self) -> list[dict[str, Any]]:
        """The findings, less the notes."""
        return [finding for finding in self.report["findings"] if finding["severity"] != "note"]


class Recording(subprocess.Popen[str]):
    """A `gpuinspect record` that is under way, with pipes for its three streams."""

    def __init__(self, command: list[str], options: list[str], trace: Path, environment: dict[str, str]) -> None:
        self.trace = trace
        super().__init__(
            [*GPUINSPECT, "record", "-o", str(trace), *options, "--", *command],
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=trace.parent,
            start_new_session=True,  # whether the tests have a terminal must not matter
        )

    def wait_for(self, line: str) -> None:
        assert self.stdout and f"{line}\n" in iter(self.stdout.readline, ""), self.communicate()

    def finish(self, text: str = "") -> Run:
        stdout, stderr = self.communicate(text, timeout=60)
        assert "Traceback" not in stderr, stderr
        return Run(self.returncode, stdout, stderr, self.trace)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory: pytest.TempPathFactory) -> StandIn:
    if reason := build.obstacle():
        pytest.skip(reason)
    assert check_recorder().ok, check_recorder().detail
    return StandIn(tmp_path_factory.mktemp("stand_in"))


@pytest.fixture
def on_stand_in(stand_in: StandIn, monkeypatch: pytest.MonkeyPatch) -> StandIn:
    """Every process that this test starts finds the stand-in as its driver."""
    for name, value in stand_in.environment.items():
        monkeypatch.setenv(name, value)
    return stand_in


@pytest.fixture
def start_recording(stand_in: StandIn, tmp_path: Path) -> Iterator[Callable[..., Recording]]:
    """`start_recording(*command, options=[...], VARIABLE=value)`."""
    started: list[Recording] = []

    def start(*command: str | Path, options: Sequence[str] = (), **variables: str) -> Recording:
        environment = {**stand_in.environment, "TMPDIR": str(tmp_path), **variables}
        started.append(Recording([*map(str, command)], [*options], tmp_path / f"{len(started)}.gputrace", environment))
        return started[-1]

    yield start
    for recording in started:
        with recording:
            recording.kill()


@pytest.fixture
def record(start_recording: Callable[..., Recording]) -> Callable[..., Run]:
    """Like `start_recording`, but waits for the end."""
    return lambda *command, **settings: start_recording(*command, **settings).finish()


@dataclass
class Outcome:
    """One scenario's part in a recording of several."""

    output: str
    exit_code: int
    findings: list[dict[str, Any]]

    @property
    def problems(self) -> list[dict[str, Any]]:
        return [finding for finding in self.findings if finding["severity"] != "note"]


@pytest.fixture(scope="session")
def record_scenarios(stand_in: StandIn, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., dict[str, Outcome]]:
    """`record_scenarios(program, names, VARIABLE=value)`: runs each under one shell, since starting costs most."""
    script = """ulimit -c 0; program=$1; shift
        for name; do "$program" $name > $name 2>&1 & wait $!; echo $name $! $?; done"""

    def run(program: Path, names: Iterable[str], **variables: str) -> dict[str, Outcome]:
        folder = tmp_path_factory.mktemp("scenarios")
        command = ["sh", "-c", script, "sh", str(program), *names]
        whole = Recording(
            command, ["--timeout", "50"], folder / "all.gputrace", stand_in.environment | variables
        ).finish()
        assert whole.exit_code == 0, whole.stdout + whole.stderr
        return {
            name: Outcome(
                (folder / name).read_text(),
                int(status),
                [finding for finding in whole.report["findings"] if finding["pid"] == int(pid)],
            )
            for name, pid, status in map(str.split, whole.stdout.splitlines())
        }

    return run


@pytest.fixture(scope="session")
def marks_of() -> Callable[..., list[str | None]]:
    """For findings or other places in a report: the `@MARK` that ends each one's line in `recorder/programs/`."""
    marks = {
        (str(path), number): line.rpartition(" @")[2]
        for path in PROGRAMS.glob("*.*")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if " @" in line
    }
    return lambda *places: [marks.get((place["location"]["file"], place["location"]["line"])) for place in places]
