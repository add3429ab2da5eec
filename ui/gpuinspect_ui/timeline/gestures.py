"""Zooming and panning, for any widget that is drawn on the shared time axis."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, QPointF, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication

from gpuinspect_ui.timeline.geometry import Scale

_ZOOM_STEP, _PAN_STEP, _WHEEL_NOTCH = 0.7, 0.15, 120
_ZOOM_KEYS = {Qt.Key.Key_W: 1, Qt.Key.Key_Plus: 1, Qt.Key.Key_Equal: 1, Qt.Key.Key_S: -1, Qt.Key.Key_Minus: -1}
_PAN_KEYS = {Qt.Key.Key_A: -1, Qt.Key.Key_Left: -1, Qt.Key.Key_D: 1, Qt.Key.Key_Right: 1}


class TimeGestures(QObject):
    clicked = Signal(QPointF)

    def __init__(self, area: QAbstractScrollArea, scale: Callable[[], Scale]) -> None:
        super().__init__(area)
        self._area, self._viewport, self._scale = area, area.viewport(), scale
        self._held_at: QPointF | None = None
        self._dragging = False
        area.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        area.installEventFilter(self)
        area.viewport().installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress:
            return self._press_key(event)
        if isinstance(event, QWheelEvent) and watched is self._viewport:
            return self._turn_wheel(event)
        if isinstance(event, QMouseEvent) and watched is self._viewport:
            self._use_mouse(event)
            return True
        return False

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
        if event.type() == QEvent.Type.MouseButtonPress:
            self._held_at, self._dragging = position, False
        elif event.type() == QEvent.Type.MouseButtonDblClick:
            scale.time.zoom(_ZOOM_STEP**4, scale.fraction(position.x()))
        elif event.type() == QEvent.Type.MouseButtonRelease:
            if self._held_at is not None and not self._dragging:
                self.clicked.emit(position)
            self._held_at = None
            self._viewport.unsetCursor()
        elif self._held_at is not None:
            moved = position - self._held_at
            if self._dragging or moved.manhattanLength() >= QApplication.startDragDistance():
                self._held_at, self._dragging = position, True
                self._viewport.setCursor(Qt.CursorShape.ClosedHandCursor)
                scale.time.pan(-moved.x() / scale.width)
                bar = self._area.verticalScrollBar()
                bar.setValue(bar.value() - round(moved.y()))
