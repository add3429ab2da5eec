from typing import NamedTuple

import pytest

from gpuinspect.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def refusal(self):
        """The one line of a command that was refused."""
        assert (self.code, self.out, self.err.count("\n")) == (2, "", 1), self
        assert self.err.startswith("gpuinspect: ")
        return self.err


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder and with no display."""
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)

    def run(*words):
        try:
            code = main([str(word) for word in words])
        except SystemExit as exit:
            code = exit.code
        return Result(code, *capsys.readouterr())

    return run
