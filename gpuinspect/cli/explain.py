"""Describe a rule, with a faulty and a fixed example."""

from __future__ import annotations

import argparse
import difflib

from gpuinspect.errors import GpuInspectError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", nargs="?", metavar="RULE", help="the rule's name; without it, all are listed")


def main(options: argparse.Namespace) -> int:
    from gpuinspect.report.rule_text import RULES_BY_NAME, explanation, rule_list

    name = (options.rule or "").lower().replace("_", "-")
    if name and name not in RULES_BY_NAME:
        close = difflib.get_close_matches(name, RULES_BY_NAME, 1)
        advice = f"did you mean {close[0]}?" if close else "`gpuinspect explain` lists them"
        raise GpuInspectError(f"no rule is named {options.rule}; {advice}")
    print(explanation(RULES_BY_NAME[name]) if name else rule_list(), end="")
    return 0
