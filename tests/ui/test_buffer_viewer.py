"""The buffer viewer, on bytes that the test holds."""

import threading

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QWidget
from stop_steps import cell, screenshot

from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.contents import TYPES, ArrayLayout
from gpuinspect_ui.dialogs.contents.viewer import BufferViewer
from gpuinspect_ui.model.buffer_pages import Pages
from gpuinspect_ui.model.live_buffers import KnownBuffer
from gpuinspect_ui.style.theme import theme

ADDRESS = 0x7F00_0000_0000


class Memory:
    def __init__(self, data):
        self.data, self.is_stopped, self.gate, self.largest = data, True, threading.Event(), 0
        self.gate.set()

    def read(self, address, size):
        assert threading.current_thread() is not threading.main_thread()
        self.gate.wait(10)
        if not self.is_stopped:
            raise GpuInspectError("the program is no longer stopped")
        self.largest = max(self.largest, size)
        return self.data[address - ADDRESS :][:size]


@pytest.fixture
def look(qtbot):
    parent = QWidget()
    parent.resize(1366, 768)
    qtbot.addWidget(parent)
    if not QApplication.instance().styleSheet():
        theme.choose("light")

    def open_viewer(memory, type_name="", shape=""):
        viewer = BufferViewer(parent, memory.read, lambda: memory.is_stopped)
        viewer.offer([KnownBuffer(1, ADDRESS, len(memory.data), "buffer #1 <b>", "a.cu:3", type_name, shape)], 1)
        viewer.show()
        return viewer

    return open_viewer


@pytest.fixture
def small_pages(monkeypatch):
    for module in ("model.buffer_pages", "sources.buffer_reader"):
        monkeypatch.setattr(f"gpuinspect_ui.{module}.PAGE_BYTES", 64)


def click(qtbot, widget, *position):
    qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier, *position)


def show_tab(qtbot, viewer, index):
    click(qtbot, viewer.tabs, viewer.tabs.tabRect(index).center())
    qtbot.wait(1)


def test_values_plot_and_hex_follow_the_type_and_shape(look, qtbot):
    values = np.arange(12, dtype=np.float32)
    values[[5, 7]] = np.nan, -np.inf
    viewer = look(Memory(values.tobytes()))
    qtbot.waitUntil(lambda: viewer.counts.text() == "12 values: 1 NaN, 1 infinite, 1 zero; from 0 to 11")
    assert [cell(viewer, *at) for at in ((0, 5), (1, 1), (1, 2))] == ["nan", "11.0", None]
    show_tab(qtbot, viewer, 1)
    assert viewer.plot.marks.getData()[0].tolist() == [5, 7] and len(viewer.plot.curve.yData) == 12
    qtbot.keyClicks(viewer.shape, "3,-1")
    qtbot.waitUntil(lambda: viewer.plot.image.image is not None and viewer.plot.image.image.shape == (3, 4))
    show_tab(qtbot, viewer, 2)
    assert viewer.hex.model().index(0, 0).data().startswith("00000000  00 00 00 00 00 00 80 3f")
    qtbot.waitUntil(lambda: viewer.first_bad.text().endswith("[1, 1]"))
    click(qtbot, viewer.first_bad)
    assert viewer.values.isVisible() and viewer.values.currentIndex().data() == "nan"
    viewer.values.selectAll()
    viewer.values.actions()[0].trigger()
    assert QApplication.clipboard().text().splitlines()[1] == "4.0\tnan\t6.0\t-inf"
    qtbot.keyClicks(viewer.shape, "0")
    assert viewer.message.isVisible() and "is not a shape" in viewer.message.text() and not viewer.save.isEnabled()


@pytest.mark.parametrize("data", [np.random.default_rng(0).bytes(4800), b"\xff" * 48], ids=["random", "all NaN"])
def test_any_bytes_can_be_plotted_as_any_type(look, qtbot, data):
    viewer = look(Memory(data))
    show_tab(qtbot, viewer, 1)
    for shape in ("", "3,-1"):
        viewer.shape.setText(shape)
        for name in TYPES:
            viewer.type_choice.setCurrentText(name)
            qtbot.waitUntil(viewer.plot.isVisible)
            viewer.grab()


def test_a_large_buffer_is_paged_and_counted_as_a_whole(look, qtbot, small_pages):
    values = np.arange(2 * 10 * 4, dtype=np.float32).reshape(2, 10, 4)
    values[1, 9, 2] = np.inf
    memory = Memory(values.tobytes() + b"\0")
    viewer = look(memory, "float32", "2, 10, 4")
    qtbot.waitUntil(lambda: viewer.counts.text() == "80 values: 0 NaN, 1 infinite, 1 zero; from 0 to 79")
    assert viewer.page.text() == "1 of 6" and "1 byte left over  ·  showing [0, 0:4, :]" in viewer.part.text()
    qtbot.keyClick(viewer.page, Qt.Key.Key_Up)
    qtbot.waitUntil(lambda: cell(viewer) == "16.0")
    click(qtbot, viewer.first_bad)
    qtbot.waitUntil(lambda: viewer.values.currentIndex().data() == "inf")
    assert "[1, 8:10, :]" in viewer.part.text() and memory.largest == 64
    screenshot(viewer, "paged_buffer")


@pytest.mark.parametrize("shape", [(1,), (100,), (3, 40), (40, 3), (2, 3, 5, 7), (9, 1)])
def test_pages_hold_every_value_once(small_pages, shape):
    pages, end = Pages(ArrayLayout("int32", shape)), 0
    for number in range(pages.count):
        page = pages.page(number)
        assert page.offset == end and 0 < page.size <= 64
        end += page.size
        assert pages.number_of(page.offset // 4) == pages.number_of(end // 4 - 1) == number
    assert end == pages.layout.size


def test_a_slow_read_blocks_nothing_and_what_was_read_outlives_the_stop(look, qtbot):
    memory = Memory(b"abc")
    memory.gate.clear()
    viewer = look(memory)
    assert viewer.message.text() == "Reading…" and viewer.type_choice.currentText() == "uint8"
    memory.gate.set()
    qtbot.waitUntil(lambda: cell(viewer) == "97")
    memory.data = b"xyz"
    click(qtbot, viewer.again)
    qtbot.waitUntil(lambda: cell(viewer) == "120")
    memory.is_stopped = False
    qtbot.waitUntil(viewer.notice.isVisible)
    assert cell(viewer) == "120" and not viewer.again.isEnabled() and not viewer.save.isEnabled()
    qtbot.keyClicks(viewer.shape, "2")
    qtbot.waitUntil(lambda: viewer.message.text() == "The program is no longer stopped.")
