"""Docks in three columns: the default arrangement, and the one that the user has made of it."""

from __future__ import annotations

import zlib
from itertools import pairwise

from PySide6.QtCore import QByteArray, QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QDockWidget, QMainWindow, QSizePolicy, QSpacerItem, QTabWidget, QWidget

from gpuinspect_ui.style.theme import theme
from gpuinspect_ui.style.widgets import column

LEFT, MIDDLE, RIGHT, TABS = "left", "middle", "right", "tabs"  # the tabs lie under the middle column
_WIDTHS = {LEFT: 19, MIDDLE: 53, RIGHT: 28}
_TABS_HEIGHT = 29
_GRIP_HEIGHT = 5
_FIXED = QSizePolicy.Policy.Fixed
_ACROSS, _DOWN = Qt.Orientation.Horizontal, Qt.Orientation.Vertical


class _Grip(QWidget):
    """A title bar that takes almost no room, since panes have headings of their own and tabs have labels."""

    def __init__(self) -> None:
        super().__init__()
        self._title = ""
        # Not an override of sizeHint, which the docks' layout would call a thousand times for each new label.
        self._room, self._layout = QSpacerItem(20, _GRIP_HEIGHT, _FIXED, _FIXED), column()
        self._layout.addItem(self._room)
        self.setLayout(self._layout)
        self.setCursor(Qt.CursorShape.OpenHandCursor)
        self.setToolTip("Drag to move this pane")

    def show_title(self, title: str) -> None:
        if title != self._title:
            self._title = title
            height = self.fontMetrics().height() + 10 if title else _GRIP_HEIGHT
            self._room.changeSize(20, height, _FIXED, _FIXED)
            self._layout.invalidate()
            self.updateGeometry()
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            font = painter.font()
            font.setBold(True)
            painter.setFont(font)
            painter.drawText(self.rect().adjusted(8, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, self._title)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(theme.colours.wait))
            for dot in range(-2, 3):
                painter.drawEllipse(QPointF(self.width() / 2 + 5 * dot, 3), 1.2, 1.2)


class Dock(QDockWidget):
    def __init__(self, area: DockArea, name: str, title: str, content: QWidget, place: str, share: int) -> None:
        # A dock without a parent gets a window's edges, and a drag on its grip then resizes it.
        super().__init__(title, area)
        self.title, self.place, self.share = title, place, share
        self.grip = _Grip()
        self.setObjectName(name)
        self.setTitleBarWidget(self.grip)
        self.setWidget(content)
        self.setFeatures(self.DockWidgetFeature.DockWidgetMovable | self.DockWidgetFeature.DockWidgetClosable)


class DockArea(QMainWindow):
    """Keeps the default proportions at any size, until the user changes something."""

    rearranged = Signal()

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)  # from the start, since every change of parent styles all the panes again
        self.resize(parent.size())  # a saved arrangement is fitted to it
        self.docks: dict[str, Dock] = {}
        self._is_default, self._arranging = True, False
        self.setWindowFlags(Qt.WindowType.Widget)
        self.setDockOptions(self.DockOption.AllowNestedDocks | self.DockOption.AllowTabbedDocks)
        self.setTabPosition(Qt.DockWidgetArea.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        self.setDocumentMode(True)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)

    def add_dock(self, dock: Dock) -> None:
        self.docks[dock.objectName()] = dock
        dock.dockLocationChanged.connect(self._note_change)

    def show_pane(self, name: str) -> None:
        """Opens it, and brings its tab to the front."""
        if self.docks[name].isHidden():
            self.docks[name].show()
            self._note_change()
        self.docks[name].raise_()

    def hide_pane(self, name: str) -> None:
        self.docks[name].hide()
        self._note_change()

    def arrangement(self) -> QByteArray | None:
        """None for the default."""
        return None if self._is_default else self.saveState(self._version())

    def arrange(self, arrangement: QByteArray | None = None) -> None:
        """An arrangement of another set of panes gives way to the default."""
        self._arranging = True
        self._stack()
        self._is_default = not (arrangement and self.restoreState(arrangement, self._version()))
        self._arranging = False
        self._share_room()
        self.label_loose_panes()

    def label_loose_panes(self) -> None:
        """A pane that has left the tabs has nothing else to say what it is."""
        for dock in self._in(TABS):
            dock.grip.show_title("" if self.tabifiedDockWidgets(dock) else dock.windowTitle())

    def event(self, event: QEvent) -> bool:
        handled = super().event(event)
        if event.type() == QEvent.Type.MouseButtonRelease and event.isAccepted():  # a separator was dragged
            self._note_change()
        return handled

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._share_room()

    def showEvent(self, event: QShowEvent) -> None:
        self._share_room()

    def _version(self) -> int:
        return zlib.crc32(" ".join(self.docks).encode()) >> 1

    def _in(self, place: str) -> list[Dock]:
        return [dock for dock in self.docks.values() if dock.place == place]

    def _columns(self) -> list[list[Dock]]:
        return [self._in(LEFT), [*self._in(MIDDLE), self._in(TABS)[0]], self._in(RIGHT)]

    def _stack(self) -> None:
        for dock in self.docks.values():
            self.removeDockWidget(dock)
        for docks in self._columns():
            self.addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, docks[0], _ACROSS)
        for docks in self._columns():
            for upper, lower in pairwise(docks):
                self.splitDockWidget(upper, lower, _DOWN)
        for before, after in pairwise(self._in(TABS)):
            self.tabifyDockWidget(before, after)
        for dock in self.docks.values():
            dock.show()
        self._in(TABS)[0].raise_()

    def _share_room(self) -> None:
        if not self._is_default or not self.docks:
            return
        columns = self._columns()
        widths = [self.width() * share // 100 for share in _WIDTHS.values()]
        self.resizeDocks([docks[0] for docks in columns], widths, _ACROSS)
        for docks in columns:
            shares = [_TABS_HEIGHT if dock.place == TABS else dock.share for dock in docks]
            self.resizeDocks(docks, [self.height() * share // sum(shares) for share in shares], _DOWN)

    def _note_change(self) -> None:
        if not self._arranging:
            self._is_default = False
            self.label_loose_panes()
            self.rearranged.emit()
