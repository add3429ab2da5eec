"""What a target's words become."""

import os
import sys
from pathlib import Path

import pytest

from gpuinspect.capture.launch.targets import HOOKS_FOLDER, is_function, resolve_command
from gpuinspect.errors import GpuInspectError

RUNNER = str(HOOKS_FOLDER / "managed_threads.py")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    Path("bin").mkdir()
    Path("folder.py").mkdir()
    for name, text, mode in (
        ("plain.py", "#!/bin/sh\n", 0o644),
        ("own.py", "#!/bin/sh\n", 0o755),
        ("marked.py", "print()\n", 0o755),
        ("a b:c.py", "", 0o644),
        ("bin/python3", "#!/bin/sh\n", 0o755),
        ("bin/tool.py", "#!/bin/sh\n", 0o755),
    ):
        Path(name).write_text(text)
        Path(name).chmod(mode)


@pytest.mark.parametrize(
    ("words", "options", "command"),
    [
        (["./solver", "in.py:f"], {}, ["./solver", "in.py:f"]),
        (["plain.py", "-x"], {}, ["python3", "plain.py", "-x"]),
        (["marked.py"], {}, ["python3", "marked.py"]),
        (["own.py", "-x"], {}, ["./own.py", "-x"]),
        (["own.py"], {"python": "pypy"}, ["pypy", "own.py"]),
        (["tool.py", "-x"], {}, ["tool.py", "-x"]),
        (["plain.py:step"], {}, ["python3", RUNNER, "plain.py", "step", "1"]),
        (["a b:c.py:größe", "-x"], {"threads": 3, "python": "pypy"}, ["pypy", RUNNER, "a b:c.py", "größe", "3", "-x"]),
    ],
)
def test_targets(words, options, command):
    assert resolve_command(words, **options) == command
    assert is_function(words[0]) == (RUNNER in command)


def test_the_interpreter_is_the_users_python_and_ours_only_for_want_of_one():
    os.link("bin/python3", "bin/python")
    assert resolve_command(["plain.py"])[0] == "python"
    for name in ("bin/python", "bin/python3"):
        os.unlink(name)
    assert resolve_command(["plain.py"])[0] == sys.executable


@pytest.mark.parametrize(
    ("word", "options", "reason"),
    [
        ("missing.py", {}, "missing.py: no such file"),
        ("missing.py:step", {}, "missing.py: no such file"),
        ("folder.py", {}, "folder.py: no such file"),
        ("plain.py", {"threads": 2}, "--threads needs a function"),
        ("./solver", {"python": "pypy"}, "--python goes with a script"),
    ],
)
def test_refusals(word, options, reason):
    with pytest.raises(GpuInspectError, match=reason):
        resolve_command([word], **options)
