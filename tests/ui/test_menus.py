"""What the menus and the toolbar do with an open recording."""

import json
from collections import Counter

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QImage
from PySide6.QtWidgets import QApplication, QLabel

from gpuinspect.samples import SAMPLES
from gpuinspect.suppressions import (
    Suppression,
    apply_suppressions,
    load_suppressions,
    parse_suppressions,
    suppression_for,
)
from gpuinspect.trace.file.reader import read_trace
from gpuinspect_ui.dialogs.compare import DiffDialog
from gpuinspect_ui.dialogs.reports.dialog import ReportDialog
from gpuinspect_ui.dialogs.shortcuts import ShortcutList
from gpuinspect_ui.shell.commands.suppressing import SuppressionsDialog


def test_a_screenshot_of_the_window_goes_to_a_file_and_of_a_pane_to_the_clipboard(user, tmp_path):
    workspace = user.open("pipeline")
    user.will_choose_file(tmp_path / "shot")
    user.press("Ctrl+Shift+S")
    user.wait((tmp_path / "shot.png").exists)
    assert QImage(str(tmp_path / "shot.png")).size() == user.window.size()
    QApplication.clipboard().clear()
    user.click_menu("File", "Screenshot", "Copy a pane", "Transfers")
    user.wait(lambda: not QApplication.clipboard().image().isNull())
    assert QApplication.clipboard().image().size() == workspace.transfers.size()
    assert workspace.transfers.model.rowCount()


def test_the_report_opens_with_a_preview(user):
    user.open("mapped_read_before_sync")
    user.click_tool(user.window.menus.report)
    dialog = user.dialog(ReportDialog)
    user.wait(lambda: dialog.rendered)
    user.click(dialog.close_button)


def test_an_export_opens_again_as_another_tools_file(user, tmp_path):
    user.open("mapped_read_before_sync")
    user.will_choose_file(tmp_path / "out")
    user.press("Ctrl+E")
    user.wait(lambda: "Exported" in user.window.status.currentMessage())
    assert json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    user.open(tmp_path / "out.json", view=None)
    assert user.window.badge.text() == "IMPORTED" and not user.window.menus.run_again.isEnabled()
    workspace = user.window.workspace  # it has no allocations, so the room goes to what it does have
    user.wait(lambda: not workspace.time_use.visibleRegion().isEmpty())
    assert workspace.memory.visibleRegion().isEmpty() and not workspace.timeline.visibleRegion().isEmpty()
    user.click_view("Problems")
    assert "“gpuinspect record”" in workspace.findings.empty.text()


def test_the_chosen_filter_decides_the_kind_of_an_export(user, tmp_path):
    user.open("null_out_parameter")
    user.will_choose_file(tmp_path / "null_out_parameter-export.json", kind="Tables for a spreadsheet (*.csv)")
    user.click_menu("File", "Export")
    user.wait((tmp_path / "null_out_parameter-export.csv").exists)


@pytest.mark.parametrize("entry", ["Tab 1", "An earlier"])
def test_comparing_with_another_tab_or_a_file(user, up_to_date, entry):
    user.open("mapped_read_before_sync")
    user.open("clean_pointer_passed_between_threads")
    user.will_choose_file(up_to_date("mapped_read_before_sync"))
    user.click_menu("File", "Compare", entry)
    user.wait(lambda: (dialog := user.window.findChild(DiffDialog)) and dialog.diff)
    assert "fixed" in user.dialog(DiffDialog).verdict.text()
    assert user.window.windowTitle().startswith("clean_pointer")


def test_the_toolbar_filters_the_tables_of_its_own_tab(user, qtbot):
    user.open("null_out_parameter")
    workspace, box = user.open("pipeline"), user.window.menus.search.text
    qtbot.keyClicks(box, "mapped")
    user.wait(lambda: workspace.allocations.model.rowCount() == 2)
    user.wait(lambda: workspace.transfers.filter.text() == "mapped")
    user.click_recording(1)
    assert not box.text() and not user.window.workspace.allocations.filter.text()


def test_suppressing_shows_the_file_applies_it_and_can_be_undone(user, qtbot, tmp_path):
    window, file = user.window, tmp_path / "suppressions.toml"
    file.write_text('# kept\n[[suppress]]\nrule = "leak"')
    workspace = user.open("pipeline")
    before = window.document.snapshot.findings
    workspace.selection.suppress_requested.emit(before[0])
    dialog = user.dialog(SuppressionsDialog)
    qtbot.keyClicks(dialog.text, "on purpose")
    user.click(dialog.save)
    user.wait(lambda: window.document.snapshot.findings == before[1:])
    assert file.read_text().startswith("# kept")
    assert load_suppressions([file], tmp_path)[1] == Suppression(before[0].rule, "pipeline.cu", "work", "on purpose")

    user.click_menu("File", "Suppressions")
    dialog, saved = user.dialog(SuppressionsDialog), file.read_text()
    qtbot.keyClicks(dialog.text, "nonsense")
    user.click(dialog.save)
    assert "not valid TOML" in dialog.problem.text() and file.read_text() == saved
    dialog.text.selectAll()
    qtbot.keyClick(dialog.text, Qt.Key.Key_Delete)
    user.click(dialog.save)
    user.wait(lambda: window.document.snapshot.findings == before)


def test_every_findings_suppression_matches_it_after_a_round_trip(tmp_path):
    for recording in (read_trace(sample.trace) for sample in SAMPLES):
        for finding in recording.findings:
            entries = parse_suppressions(suppression_for(recording, finding).as_toml(), tmp_path)
            assert finding in apply_suppressions(recording, entries).suppressed
    odd = Suppression("leak", 'a"\\b\x7f\n.cu', "é😀", "x")
    assert parse_suppressions(odd.as_toml(), tmp_path) == [odd]


def test_the_list_of_keys_has_every_shortcut_and_none_is_ambiguous(user):
    user.open("pipeline")
    user.press("F1")
    listed = {line.text() for line in user.dialog(ShortcutList).findChildren(QLabel)}
    actions = [action for action in user.window.menuBar().findChildren(QAction) if action.isVisible()]
    keys = Counter(action.shortcut().toString() for action in actions if not action.shortcut().isEmpty())
    assert set(keys) <= listed and set(keys.values()) == {1}
