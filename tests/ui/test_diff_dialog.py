from pathlib import Path

import pytest
from altered import MARKUP, renamed
from PySide6.QtCore import Qt

from gpuinspect.opening import open_trace
from gpuinspect_ui.dialogs.compare import DiffDialog

RECORDINGS = Path(__file__).parents[1] / "recordings"


@pytest.fixture
def dialog(qtbot):
    name = "scratch_leaked_on_early_return"
    runs = [renamed(open_trace(RECORDINGS / f"{name}.{kind}.gputrace"), name, MARKUP) for kind in ("bug", "ok")]
    dialog = DiffDialog(*runs, (MARKUP, "fixed"))
    qtbot.addWidget(dialog)
    with qtbot.waitSignal(dialog.ready):
        dialog.show()
    return dialog


def test_it_shows_the_fix_and_keeps_text_as_text(dialog):
    assert dialog.verdict.text() == "Findings: 1 fixed."
    assert "memory from one line piles up" in dialog.findings.toPlainText()
    assert "-4 MiB" in dialog.figures.toPlainText()
    assert f"{MARKUP}.cu:12" in dialog.findings.toPlainText()
    assert f"{MARKUP}.cu:12" in dialog.figures.toPlainText()


def test_swap_copy_and_escape(dialog, qtbot, qapp):
    with qtbot.waitSignal(dialog.ready):
        qtbot.mouseClick(dialog.swap_button, Qt.MouseButton.LeftButton)
    assert dialog.verdict.text() == "Findings: 1 new."
    assert "+4 MiB" in dialog.figures.toPlainText()
    qtbot.mouseClick(dialog.copy_button, Qt.MouseButton.LeftButton)
    assert qapp.clipboard().text().startswith(f"before: fixed\nafter:  {MARKUP}\n\nNew:")
    qtbot.keyClick(dialog, Qt.Key.Key_Escape)
    assert not dialog.isVisible()
