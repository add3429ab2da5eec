"""The rules, one to a file. A file in this folder is all that it takes to add one."""

import importlib
import pkgutil

from gpuinspect.analysis.rule import Rule


def _find_rules() -> tuple[type[Rule], ...]:
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    rules = [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Rule) and value.__module__ == module.__name__
    ]
    return tuple(sorted(rules, key=lambda rule: (rule.precedence, rule.name)))


RULES = _find_rules()
RULE_NAMES = tuple(sorted(rule.name for rule in RULES))
