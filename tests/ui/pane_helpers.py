"""Ways to find things in the panes, and to work them."""

from pathlib import Path

import pyarrow as pa
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QTextDocumentFragment, QWheelEvent
from PySide6.QtWidgets import QApplication

from gpuinspect.samples import find_sample

RECORDINGS = Path(__file__).parents[1] / "recordings"
DEEP_RUN = find_sample("kernel_tail_overrun").trace
IMPORTS = Path(__file__).parents[1] / "importers" / "fixtures"
# Each one's tab, and its part of the snapshot.
LAZY_PANES = {"Memory map": "memory_map", "Transfers": "transfers", "Contexts": "contexts", "nvidia-smi": "breakdowns"}


def show_tab(user, tab, part):
    user.click_tab(tab)
    user.wait(lambda: getattr(user.window.workspace.timeline.snapshot, part) is not None)


def cells(pane, title):
    model = pane.model
    return [model.index(row, model.table.titles.index(title)).data() for row in range(model.rowCount())]


def cell_point(view, row, column=0):
    return view.visualRect(view.model().index(row, column)).center()


def owner_item(workspace, name):
    return workspace.owners.tree.findItems(name, Qt.MatchFlag.MatchRecursive)[0]


def finding_item(workspace, rule):
    return workspace.findings.list.findItems(rule, Qt.MatchFlag.MatchStartsWith)[0]


def plain(markup):
    return QTextDocumentFragment.fromHtml(markup).toPlainText()


def with_column(table, name, value):
    return table.set_column(table.column_names.index(name), name, pa.array([value] * table.num_rows, table[name].type))


def click_link(user, sheet, text):
    """The first link that contains the text."""
    cursor = sheet.document().find(text)
    while not cursor.charFormat().isAnchor():
        cursor = sheet.document().find(text, cursor)
        assert not cursor.isNull(), f"no link says {text}"
    cursor.setPosition(cursor.selectionStart() + 2)
    sheet.setTextCursor(cursor)
    sheet.ensureCursorVisible()
    user.click(sheet.viewport(), sheet.cursorRect(cursor).center())


def turn_wheel(widget, position, notches):
    keys, phase = Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase
    turn = QWheelEvent(
        position, position, QPoint(), QPoint(0, 120 * notches), Qt.MouseButton.NoButton, keys, phase, False
    )
    QApplication.sendEvent(widget, turn)


def drag(qtbot, view, start, end, button=Qt.MouseButton.LeftButton):
    qtbot.mousePress(view.viewport(), button, pos=start)
    qtbot.mouseMove(view.viewport(), end)
    qtbot.mouseRelease(view.viewport(), button, pos=end)


def first_span(view, activity):
    """Its lane's area, and its start and end."""
    for index, lane in enumerate(view.lanes):
        for spans in lane.layers:
            if spans.activity == activity:
                view.verticalScrollBar().setValue(int(view.lane_area(index).top()) - 60)
                return view.lane_area(index), int(spans.starts[0]), int(spans.ends[0])
    pytest.fail(f"no lane shows {activity.label}")


def click_span(user, activity, topic):
    """Zooms to the first of its kind, clicks it, and waits for its details. Returns the point."""
    workspace = user.window.workspace
    view = workspace.timeline.view
    area, start, end = first_span(view, activity)
    workspace.selection.time.show(start, end)
    point = QPoint(round(view.scale().x((start + end) / 2)), round(area.center().y()))
    user.click(view.viewport(), point)
    user.wait(lambda: workspace.details.topic.text() == topic)
    return point


def colours_in(view, lane):
    image, rows = view.viewport().grab().toImage(), range(int(lane.top()), int(lane.bottom()))
    return {image.pixelColor(x, y).name() for x in range(view.scale().left, image.width()) for y in rows}
