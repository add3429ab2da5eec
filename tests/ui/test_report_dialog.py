"""The report dialog, and the pages that it previews."""

import threading

import pytest
from altered import MARKUP, crowded, renamed, run_with_an_argument, sample, with_output
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QGuiApplication, QImage
from PySide6.QtWidgets import QFileDialog

from gpuinspect.report.charts.drawing import Placed, Text
from gpuinspect.report.privacy.public_copy import Privacy
from gpuinspect.samples import SAMPLES
from gpuinspect.suppressions import Suppression, apply_suppressions
from gpuinspect_ui.dialogs.reports import dialog as dialog_module
from gpuinspect_ui.dialogs.reports.dialog import ReportDialog
from gpuinspect_ui.dialogs.reports.pages import MARGIN
from gpuinspect_ui.dialogs.reports.painting import Fonts
from gpuinspect_ui.dialogs.reports.rendering import render


def texts(drawing, x=0, y=0):
    """Each piece of text, with where its baseline begins on the page."""
    for shape in drawing.shapes:
        if isinstance(shape, Placed):
            yield from texts(shape.drawing, x + shape.x, y + shape.y)
        elif isinstance(shape, Text) and shape.text.strip():
            yield shape, x + shape.x, y + shape.baseline


def words(*pages):
    return "".join(shape.text for page in pages for shape, _, _ in texts(page))


def pages_of(recording, style):
    return render(recording, apply_suppressions(recording, []), Privacy(), style).pages


def assert_legible(page):
    fonts, boxes = Fonts(), []
    for shape, x, y in texts(page):
        width = fonts.width(shape.text.rstrip(), shape.font)
        left = x - width * {"start": 0, "middle": 0.5, "end": 1}[shape.anchor]
        assert MARGIN - 1 <= left <= left + width <= page.width - MARGIN + 1 and 20 < y < page.height - 20, shape
        assert not [box for box in boxes if abs(box[0] - y) < 11 and box[1] < left + width - 1 and left < box[2] - 1]
        boxes.append((y, left, left + width))


@pytest.mark.parametrize("name", [each.name for each in SAMPLES])
def test_no_text_leaves_its_page_or_covers_another(qapp, name):
    for page in pages_of(sample(name), "pdf"):
        assert_legible(page)


def test_very_long_names_are_wrapped_and_markup_shows_as_typed(qapp):
    recording = renamed(sample("mapped_read_before_sync"), "mapped_read", "W😀" * 300)
    recording = with_output(renamed(recording, "answer", MARKUP), ("W" * 500 + "\n") * 70)
    pages = pages_of(recording, "pdf")
    for page in pages:
        assert_legible(page)
    assert f"{MARKUP}<<<1, 1>>> writes that buffer" in words(*pages) and "\ufffd" not in words(*pages)


def test_a_story_stays_on_one_sheet(qapp):
    pages = [words(page) for page in pages_of(crowded(sample("pipeline"), 12), "pdf")]
    assert [page.count("error[") for page in pages] == [page.count("Fix") for page in pages]
    assert sum(page.count("Fix") for page in pages) == 12


@pytest.fixture
def open_dialog(qtbot):
    def show(recording, suppressions=()):
        dialog = ReportDialog(recording, suppressions, None)
        qtbot.addWidget(dialog)
        with qtbot.waitActive(dialog):
            dialog.show()
        return dialog

    return show


@pytest.fixture
def click(qtbot):
    def press(button):
        qtbot.waitUntil(button.isEnabled, timeout=30_000)
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton, pos=QPoint(8, button.height() // 2))

    return press


@pytest.fixture
def previewed(qtbot):
    def wait(dialog):
        qtbot.waitUntil(lambda: dialog.save_button.isEnabled() and dialog.preview.is_painted, timeout=30_000)
        return words(*dialog.rendered.pages)

    return wait


@pytest.fixture
def save_as(click, previewed, monkeypatch):
    def save(dialog, path):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        click(dialog.save_button)
        previewed(dialog)

    return save


def test_the_preview_starts_masked_and_follows_each_option(open_dialog, click, previewed):
    recording = renamed(run_with_an_argument(), "./mapped", "/home/lovelace/mapped")
    dialog = open_dialog(recording)
    assert "~/mapped" in previewed(dialog) and "lovelace" not in previewed(dialog)
    for choice, text in (("source", "int seen"), ("arguments", "sync bug"), ("output", "answer 0"), ("mask", "~/")):
        assert text in previewed(dialog)
        click(dialog.choices[choice])
        assert text not in previewed(dialog)
    assert "/home/lovelace/mapped" in previewed(dialog)


@pytest.mark.parametrize(("style", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("html", b"<!DOCTYPE")])
def test_what_was_previewed_is_saved(open_dialog, click, previewed, save_as, tmp_path, style, start):
    dialog = open_dialog(sample("pipeline"), [Suppression("out-of-bounds")])
    click(dialog.styles[style])
    assert "1 error (1 suppressed)." in previewed(dialog)
    save_as(dialog, tmp_path / "bug")
    data = (tmp_path / f"bug.{style}").read_bytes()
    assert data == dialog.rendered.data and data.startswith(start)
    assert dialog.status.text() == f"Saved as bug.{style}."


def test_a_name_that_will_not_do_is_explained_and_loses_nothing(open_dialog, save_as, tmp_path):
    dialog = open_dialog(sample("null_out_parameter"))
    (tmp_path / "old.png").write_text("old")
    for name, problem in (("missing/a.png", "cannot write"), ("a.pdf", "must end in .png"), ("old", "old.png exists")):
        save_as(dialog, tmp_path / name)
        assert problem in dialog.problem.text()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_copy_key_puts_the_picture_on_the_clipboard(open_dialog, previewed, qtbot):
    dialog = open_dialog(sample("null_out_parameter"))
    previewed(dialog)
    qtbot.keyClick(dialog.preview, Qt.Key.Key_C, Qt.KeyboardModifier.ControlModifier)
    qtbot.waitUntil(lambda: "clipboard" in dialog.status.text(), timeout=30_000)
    assert QGuiApplication.clipboard().image() == QImage.fromData(dialog.rendered.data)
    QGuiApplication.clipboard().clear()


def test_a_superseded_report_is_never_shown_or_saved(open_dialog, click, previewed, monkeypatch):
    go_on, threads = threading.Event(), set()

    def slow_render(*arguments):
        threads.add(threading.current_thread())
        assert go_on.wait(30)
        return render(*arguments)

    monkeypatch.setattr(dialog_module, "render", slow_render)
    dialog = open_dialog(sample("mapped_read_before_sync"))
    click(dialog.choices["source"])
    assert not dialog.save_button.isEnabled() and not dialog.copy_button.isEnabled()
    go_on.set()
    assert "int seen" not in previewed(dialog)
    assert threads and threading.main_thread() not in threads
