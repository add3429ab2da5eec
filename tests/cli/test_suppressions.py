"""Suppressions, from a file and from pyproject.toml."""

import json
from pathlib import Path

import pytest

from gpuinspect.samples import find_sample

TRACE = find_sample("mapped_read_before_sync").trace
BY_RULE = '[[suppress]]\nrule = "unsynchronized-host-read"\nreason = "café"\n'


def is_suppressed(cli, *options):
    report = json.loads(cli("report", TRACE, "--format", "json", *options).out)
    outcome = len(report["findings"]), len(report["suppressed"])
    assert outcome in ((0, 1), (1, 0))
    return not report["findings"]


def test_suppressed_findings_fail_nothing_but_a_failed_program_does(cli):
    Path("all.toml").write_text('[[suppress]]\nrule = "*"\n')
    succeeded, options = find_sample("pipeline").trace, ["--error-exitcode", "7", "--suppress", "all.toml"]
    assert cli("report", succeeded, *options[:2]).code == cli("report", TRACE, *options).code == 7
    assert cli("report", succeeded, *options).code == 0


@pytest.mark.parametrize(
    ("entry", "matches"),
    [
        ('rule = "unsynchronized-host-read"', True),
        ('rule = "unsynchronized-*"', True),
        ('rule = "leak"', False),
        ('file = "mapped_read_before_sync.cu"', True),
        ('file = "./mapped_*.cu"', True),
        ('file = "before_sync.cu"', False),
        ('function = "main"', True),
        ('function = "mai"', False),
        ('rule = "leak"\nfunction = "main"', False),
        ('file = "other.cu"\nfunction = "main"', False),
    ],
)
def test_every_given_pattern_must_match(cli, entry, matches):
    Path("known.toml").write_text(f"[[suppress]]\n{entry}\n")
    assert is_suppressed(cli, "--suppress", "known.toml") == matches


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows_are_read_and_the_suppressed_are_counted(cli, encoding):
    Path("known.toml").write_text(BY_RULE, encoding=encoding, newline="\r\n")
    assert cli("report", TRACE, "--suppress", "known.toml").out.endswith("No findings (1 suppressed).\n")


def test_the_nearest_pyproject_applies_in_its_subfolders(cli, monkeypatch):
    Path("pyproject.toml").write_text(BY_RULE.replace("suppress", "tool.gpuinspect.suppress"), encoding="utf-8")
    Path("build").mkdir()
    monkeypatch.chdir("build")
    assert is_suppressed(cli)
    Path("pyproject.toml").write_bytes(b"another project's, and not even TOML or UTF-8: \xe9")
    assert not is_suppressed(cli)


def test_a_file_may_say_that_it_is_empty(cli):
    Path("known.toml").write_text("suppress = []")
    assert not is_suppressed(cli, "--suppress", "known.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "has no [[suppress]] table"),
        (b"[tool.gpuinspect]\n# nothing yet", "has no [[suppress]] table"),
        (b'[[supress]]\nrule = "leak"', "unknown setting 'supress'"),
        (b"[[suppress]\n", "not valid TOML"),
        (b"# caf\xe9\n", "not UTF-8"),
        (b'rule = "leak"', "each suppression is a [[suppress]] table"),
        (b'suppress = ["leak"]', "expected a table"),
        (b'[[suppress]]\nrule = "leek"', "try 'leak'"),
        (b'[[suppress]]\nrules = "leak"', "unknown key 'rules'"),
        (b'[[suppress]]\nrule = "leak"\n[[suppress]]\nfile = ""', "suppression 2: file must be a string"),
        (b'[[suppress]]\nreason = "all of it"', "give a rule, a file or a function"),
    ],
)
def test_a_mistake_in_the_file_is_named(cli, text, cause):
    Path("known.toml").write_bytes(text)
    message = cli("report", TRACE, "--suppress", "known.toml").refusal()
    assert "known.toml" in message
    assert cause in message
