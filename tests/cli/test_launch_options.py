"""Which words of `run` and `record` are ours, and which are the program's."""

import argparse
import sys

import pytest

from gpuinspect.cli import run
from gpuinspect.cli.options import options_first


def request(line):
    run.add_arguments(parser := argparse.ArgumentParser())
    return run.request_from(parser.parse_args(options_first(parser, line.split())))


@pytest.mark.parametrize(
    ("line", "command", "options"),
    [
        ("work.py:step --threads 4", "work.py:step", "--threads 4"),
        (
            "--native work.py:step --deep --threads=4 -- --size 3",
            "work.py:step --size 3",
            "--threads 4 --native --deep",
        ),
        ("-oout --timeout 2.5 work.py:step --native", "work.py:step", "--native --timeout 2.5"),
        ("-- work.py:step --threads 4", "work.py:step --threads 4", ""),
        ("--env APP=m.py:f -- ./server", "./server", ""),
        ("--env APP=m.py:f work.py:step --env=B=n.py:g --deep", "work.py:step", "--deep"),
        ("uvicorn m.py:app --deep", "uvicorn m.py:app --deep", ""),
    ],
)
def test_options_may_follow_a_function_and_nothing_else(line, command, options):
    found = request(line)
    assert (" ".join(found.command), " ".join(found.options)) == (command, options)


@pytest.mark.skipif(sys.platform != "linux", reason="only the machine that records judges a pattern")
def test_kernels_are_matched_as_by_grep(cli):
    for pattern in ("add_[[:digit:]]+|scale", r"\<add\>", "add{,2}"):
        assert request(f"--deep-kernels {pattern} -- ./program").options == ("--deep-kernels", pattern)
    for pattern in (r"add_\d+", "(?i)add", "(add"):
        assert "grep -E" in cli("record", "-o", "out", "--deep-kernels", pattern, "--", "true").refusal()


def test_deep_first_takes_a_positive_number_and_implies_deep(cli):
    sampled = request("--ssh host work.py:step --deep-first=3 --native")
    assert (sampled.options, sampled.is_deep) == (("--native", "--deep-first", "3"), True)
    assert sampled.deepened().options == ("--native", "--deep")
    for count in ("0", "-1", "2.5", "x", "", "9" * 30):
        assert "number of launches" in cli("record", "-o", "out", f"--deep-first={count}", "--", "true").refusal()


@pytest.mark.skipif(sys.platform != "linux", reason="the recorder matches with glibc")
def test_the_recorder_can_read_the_patterns_for_libraries():
    from gpuinspect.analysis.libraries import Role
    from gpuinspect.capture.toolkit.deep import is_pattern, module_pattern

    assert all(is_pattern(module_pattern(roles)) for roles in (Role.OWN_KERNELS, Role.CUDA | Role.TOOL))
