"""Zooming, panning, measuring and the time cursor, for any widget that is drawn along an axis."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, QPointF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QKeyEvent, QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QToolTip

from gpuinspect_ui.selection import Selection
from gpuinspect_ui.timeline.geometry import Scale

_ZOOM_STEP, _PAN_STEP, _WHEEL_NOTCH = 0.7, 0.15, 120
_ZOOM_KEYS = {Qt.Key.Key_W: 1, Qt.Key.Key_Plus: 1, Qt.Key.Key_Equal: 1, Qt.Key.Key_S: -1, Qt.Key.Key_Minus: -1}
_PAN_KEYS = {Qt.Key.Key_A: -1, Qt.Key.Key_Left: -1, Qt.Key.Key_D: 1, Qt.Key.Key_Right: 1}
_CURSOR_REACH = 4
_Button = Qt.MouseButton


class AxisGestures(QObject):
    """The wheel and the keys zoom and pan, dragging pans, and resting shows a tooltip."""

    clicked = Signal(QPointF)

    def __init__(self, area: QAbstractScrollArea, scale: Callable[[], Scale], describe: Callable[[QPointF], str]):
        super().__init__(area)
        self._area, self._viewport, self._scale, self._describe = area, area.viewport(), scale, describe
        self._pressed_at: QPointF | None = None
        self._last = QPointF()
        self._button = _Button.NoButton
        self._dragging = False
        area.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        area.viewport().setMouseTracking(True)
        area.installEventFilter(self)
        area.viewport().installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress:
            return self._press_key(event)
        if watched is not self._viewport:
            return False
        if isinstance(event, QWheelEvent):
            return self._turn_wheel(event)
        if isinstance(event, QMouseEvent):
            self._use_mouse(event)
        elif isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), self._describe(QPointF(event.pos())), self._area)
        elif event.type() == QEvent.Type.Leave:
            self._hover(None)
        return isinstance(event, QMouseEvent | QHelpEvent)

    def _press_key(self, event: QKeyEvent) -> bool:
        time, key = self._scale().time, event.key()
        if key in _ZOOM_KEYS:
            time.zoom(_ZOOM_STEP ** _ZOOM_KEYS[Qt.Key(key)])
        elif key in _PAN_KEYS:
            time.pan(_PAN_STEP * _PAN_KEYS[Qt.Key(key)])
        return key in _ZOOM_KEYS or key in _PAN_KEYS

    def _turn_wheel(self, event: QWheelEvent) -> bool:
        scale, turn = self._scale(), event.angleDelta()
        if event.position().x() < scale.left:
            return False  # over the names, the wheel scrolls the lanes
        if abs(turn.x()) > abs(turn.y()):
            scale.time.pan(-_PAN_STEP * turn.x() / _WHEEL_NOTCH)
        else:
            speeds = {Qt.KeyboardModifier.ShiftModifier: 3.0, Qt.KeyboardModifier.ControlModifier: 0.3}
            notches = turn.y() / _WHEEL_NOTCH * speeds.get(event.modifiers(), 1.0)
            scale.time.zoom(_ZOOM_STEP**notches, scale.fraction(event.position().x()))
        return True

    def _use_mouse(self, event: QMouseEvent) -> None:
        scale, position = self._scale(), event.position()
        is_double = event.type() == QEvent.Type.MouseButtonDblClick
        if event.type() == QEvent.Type.MouseButtonPress or (is_double and position.x() < scale.left):
            shifted = event.modifiers() & Qt.KeyboardModifier.ShiftModifier
            self._button = _Button.RightButton if shifted else event.button()
            self._pressed_at, self._last, self._dragging = position, position, False
            self._begin(position)
        elif is_double:
            scale.time.zoom(_ZOOM_STEP**4, scale.fraction(position.x()))
        elif self._pressed_at is None:
            self._hover(position)
        elif event.type() == QEvent.Type.MouseButtonRelease:
            if self._dragging:
                self._finish()
            elif event.button() == _Button.LeftButton:
                self.clicked.emit(position)
            self._pressed_at = None
            self._viewport.unsetCursor()
        elif self._dragging or (position - self._pressed_at).manhattanLength() >= QApplication.startDragDistance():
            self._dragging = True
            self._drag(self._pressed_at, position)
            self._last = position

    def _drag(self, origin: QPointF, position: QPointF) -> None:
        scale, moved, bar = self._scale(), position - self._last, self._area.verticalScrollBar()
        self._viewport.setCursor(Qt.CursorShape.ClosedHandCursor)
        scale.time.pan(-moved.x() / scale.width)
        bar.setValue(bar.value() - round(moved.y()))

    def _hover(self, position: QPointF | None) -> None:
        """No button is down."""

    def _begin(self, position: QPointF) -> None:
        """A button went down."""

    def _finish(self) -> None:
        """A drag has ended."""


class TimeGestures(AxisGestures):
    """On the shared time axis the left button measures or moves the time cursor, and the middle one zooms."""

    def __init__(
        self,
        area: QAbstractScrollArea,
        scale: Callable[[], Scale],
        describe: Callable[[QPointF], str],
        selection: Selection,
        ruler_height: int = 0,
    ) -> None:
        super().__init__(area, scale, describe)
        self._selection, self._ruler_height = selection, ruler_height
        self._holds_cursor = False

    def move_cursor(self, position: QPointF) -> None:
        self._selection.ask(moment=self._time_at(position))

    def _time_at(self, position: QPointF) -> int:
        scale = self._scale()
        return max(0, scale.time_at(min(max(position.x(), scale.left), scale.right)))

    def _grips_cursor(self, position: QPointF) -> bool:
        scale, moment = self._scale(), self._selection.query.moment
        near = moment is not None and abs(scale.x(moment) - position.x()) <= _CURSOR_REACH
        return position.x() >= scale.left and (near or position.y() < self._ruler_height)

    def _hover(self, position: QPointF | None) -> None:
        over = position is not None and position.x() >= self._scale().left
        self._selection.point_at(self._time_at(position) if position is not None and over else None)
        grips = position is not None and self._grips_cursor(position)
        self._viewport.setCursor(Qt.CursorShape.SplitHCursor if grips else Qt.CursorShape.ArrowCursor)

    def _begin(self, position: QPointF) -> None:
        self._holds_cursor = self._button == _Button.LeftButton and self._grips_cursor(position)

    def _drag(self, origin: QPointF, position: QPointF) -> None:
        if self._holds_cursor:
            self._selection.point_at(None)
            self._selection.ask(moment=self._time_at(position), is_dragging=True)
        elif self._button == _Button.RightButton or origin.x() < self._scale().left:
            super()._drag(origin, position)
        else:
            start, end = sorted(map(self._time_at, (origin, position)))
            self._selection.point_at(None, (start, end))

    def _finish(self) -> None:
        self._selection.ask(is_dragging=False)
        if stretch := self._selection.measuring:
            if self._button == _Button.MiddleButton:
                self._scale().time.show(*stretch)
            else:
                self._selection.measure(stretch if stretch[0] < stretch[1] else None)
            self._selection.point_at(None)
