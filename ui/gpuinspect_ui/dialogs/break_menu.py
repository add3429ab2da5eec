"""The choice of findings at which a run stops, for the launch dialog and the Run menu."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtWidgets import QMenu

from gpuinspect_ui.model.stop_options import ANY_ERROR


def list_conditions(menu: QMenu, chosen: Sequence[str], choose: Callable[[list[str]], object]) -> None:
    """`choose` gets all that are chosen after a click."""
    from gpuinspect.analysis.rules import RULE_NAMES

    def toggle(name: str, is_chosen: bool) -> None:
        choose([other for other in chosen if other != name] + [name] * is_chosen)

    for name in (ANY_ERROR, *RULE_NAMES):
        action = menu.addAction("Any error" if name == ANY_ERROR else name)
        action.setCheckable(True)
        action.setChecked(name in chosen)
        action.toggled.connect(partial(toggle, name))
        if name == ANY_ERROR:
            menu.addSeparator()
