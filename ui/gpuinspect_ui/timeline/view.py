"""The lanes under their ruler, with findings marked on them."""

from __future__ import annotations

from functools import partial

import numpy as np
from PySide6.QtCore import QEvent, QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QHelpEvent, QPainter, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea, QFrame, QToolTip

from gpuinspect.trace.findings import Finding, Place
from gpuinspect.wording import format_duration, printable
from gpuinspect_ui.glyphs import paint_glyph
from gpuinspect_ui.model.lanes import Lane, Spans
from gpuinspect_ui.model.scenes import work_span
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.model.spans import span_buffer, span_details, span_title
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.theme import small_font, theme
from gpuinspect_ui.timeline.geometry import Scale
from gpuinspect_ui.timeline.gestures import TimeGestures
from gpuinspect_ui.timeline.painting import paint_spans
from gpuinspect_ui.widgets import tooltip

_MARKER, _MOST_MARKERS = 16, 200
_POINTER_REACH = 3


class TimelineView(QAbstractScrollArea):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__()
        self._selection, self._snapshot = selection, snapshot
        self._ruler_height = self.fontMetrics().height() + 8
        self._tops = np.zeros(1, int)  # of each lane, and the bottom of the last
        self.setAccessibleName("Timeline")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        TimeGestures(self, self.scale).clicked.connect(self._click)
        selection.time.changed.connect(self.viewport().update)
        selection.finding_changed.connect(self.viewport().update)
        selection.finding_revealed.connect(self._scroll_to_finding)

    @property
    def lanes(self) -> list[Lane]:
        return self._snapshot.timeline.lanes

    def show_snapshot(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._lay_out()

    def scale(self) -> Scale:
        return Scale.across(self._selection.time, self.viewport().width())

    def lane_area(self, index: int) -> QRectF:
        top = self._ruler_height + int(self._tops[index]) - self.verticalScrollBar().value()
        return QRectF(0, top, self.viewport().width(), int(self._tops[index + 1] - self._tops[index]))

    def describe(self, position: QPointF) -> str:
        """The tooltip for a point."""
        if finding := self._finding_at(position):
            return tooltip(f"{finding.severity}: {finding.rule}", finding.message)
        if span := self._span_at(position):
            subject = (self._snapshot.recording, self._snapshot.timeline, *span)
            return tooltip(span_title(*subject), *span_details(*subject))
        lane = self._lane_at(position)
        return tooltip(lane.label) if lane and position.x() < self.scale().left else ""

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._lay_out()

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            QToolTip.showText(event.globalPos(), self.describe(QPointF(event.pos())), self)
            return True
        return super().viewportEvent(event)

    def _lay_out(self) -> None:
        """Lanes grow a little where there is room."""
        line, room = self.fontMetrics().height(), self.viewport().height() - self._ruler_height
        headings = np.array([lane.is_heading for lane in self.lanes], bool)
        share = (room - headings.sum() * (line + 2)) // max(1, np.count_nonzero(~headings))
        heights = np.where(headings, line + 2, np.clip(share, line + 7, line * 2 + 6))
        self._tops = np.concatenate([[0], np.cumsum(heights)])
        bar = self.verticalScrollBar()
        bar.setRange(0, max(0, int(self._tops[-1]) - room))
        bar.setPageStep(room)
        bar.setSingleStep(line)
        bar.setEnabled(bar.maximum() > 0)
        self.viewport().update()

    def _lane_at(self, position: QPointF) -> Lane | None:
        depth = position.y() - self._ruler_height
        index = int(np.searchsorted(self._tops, depth + self.verticalScrollBar().value(), "right")) - 1
        return self.lanes[index] if depth >= 0 and index < len(self.lanes) else None

    def _span_at(self, position: QPointF) -> tuple[Spans, int] | None:
        scale, lane = self.scale(), self._lane_at(position)
        for reach in (0.5, _POINTER_REACH) if lane and position.x() >= scale.left else ():
            edges = np.array([scale.time_at(position.x() - reach), scale.time_at(position.x() + reach) + 1])
            for spans in reversed(lane.layers if lane else ()):
                if (index := int(spans.touching(edges)[0])) >= 0:
                    return spans, index
        return None

    def _locate(self, place: Place) -> tuple[int, int] | None:
        """The lane and time of a step: its GPU work if it has any, otherwise its thread."""
        if span := work_span(self._snapshot.recording, place.work):
            for index, lane in enumerate(self.lanes):
                if place.stream and lane.stream == place.stream:
                    return index, span[0]
        return self._locate_on_thread(place)

    def _locate_on_thread(self, place: Place) -> tuple[int, int] | None:
        indexes = (index for index, lane in enumerate(self.lanes) if place.thread and lane.thread == place.thread)
        return next(((index, place.time) for index in indexes), None)

    def _marker(self, time: int, y: float) -> QRectF:
        return QRectF(self.scale().x(time) - _MARKER / 2, y - _MARKER / 2, _MARKER, _MARKER)

    def _markers(self) -> list[tuple[Finding, QRectF]]:
        """On the ruler, and again on the thread's lane. The gravest come first."""
        time, markers = self._selection.time, []
        for finding in [f for f in self._snapshot.findings if time.start <= f.time <= time.end][:_MOST_MARKERS]:
            markers.append((finding, self._marker(finding.time, self._ruler_height / 2)))
            spot = self._locate_on_thread(finding.places[0])
            if spot and (y := self.lane_area(spot[0]).center().y()) > self._ruler_height + _MARKER / 2:
                markers.append((finding, self._marker(finding.time, y)))
        return markers

    def _finding_at(self, position: QPointF) -> Finding | None:
        return next((finding for finding, area in self._markers() if area.contains(position)), None)

    def _click(self, position: QPointF) -> None:
        if finding := self._finding_at(position):
            self._selection.reveal(self._snapshot, finding)
        else:
            span = self._span_at(position)
            self._selection.select_buffer(span_buffer(self._snapshot.recording, *span) if span else 0)

    def _scroll_to_finding(self) -> None:
        finding = self._snapshot.finding(self._selection.finding)
        spots = [self._locate(place) for place in finding.places[:2]] if finding else []
        bar = self.verticalScrollBar()
        for index, _ in filter(None, reversed(spots)):
            bar.setValue(min(max(bar.value(), int(self._tops[index + 1]) - bar.pageStep()), int(self._tops[index])))

    def paintEvent(self, event: QPaintEvent) -> None:
        scale, whole = self.scale(), QRectF(self.viewport().rect())
        with QPainter(self.viewport()) as painter:
            painter.fillRect(whole, QColor(theme.colours.base))
            painter.setFont(small_font())
            scrolled = self.verticalScrollBar().value()
            first, last = np.searchsorted(self._tops, [scrolled, scrolled + whole.height()], "right").tolist()
            for index in range(first - 1, min(last, len(self.lanes))):
                self._paint_lane(painter, scale, self.lanes[index], self.lane_area(index))
            if not self.lanes:
                painter.setPen(QColor(theme.colours.muted))
                painter.drawText(whole, Qt.AlignmentFlag.AlignCenter, "No CUDA call was observed.")
            painter.setClipRect(whole.adjusted(scale.left, self._ruler_height, 0, 0))
            self._paint_story(painter, scale)
            painter.setClipping(False)
            self._paint_ruler(painter, scale)
            for finding, area in reversed(self._markers()):
                paint_glyph(painter, finding.severity, area)

    def _paint_lane(self, painter: QPainter, scale: Scale, lane: Lane, area: QRectF) -> None:
        colours = theme.colours
        name = area.adjusted(8, 0, 0, 0) if lane.is_heading else QRectF(16, area.top(), scale.left - 20, area.height())
        if lane.is_heading:
            painter.fillRect(area, QColor(colours.window))
        else:
            painter.setPen(QColor(colours.tint(colours.border, 0.45)))
            painter.drawLine(QLineF(0, area.bottom() - 1, area.right(), area.bottom() - 1))
            painter.drawLines([QLineF(scale.x(t), area.top(), scale.x(t), area.bottom()) for t, _ in scale.ticks()])
        painter.setPen(QColor(colours.muted if lane.is_heading else colours.text))
        text = painter.fontMetrics().elidedText(printable(lane.label), Qt.TextElideMode.ElideMiddle, int(name.width()))
        painter.drawText(name, Qt.AlignmentFlag.AlignVCenter, text)
        track = QRectF(scale.left, area.top() + 2, scale.width, area.height() - 5)
        for spans in lane.layers:
            title = partial(span_title, self._snapshot.recording, self._snapshot.timeline, spans)
            paint_spans(painter, spans, scale, track, title)

    def _paint_ruler(self, painter: QPainter, scale: Scale) -> None:
        colours, height = theme.colours, self._ruler_height
        painter.fillRect(QRectF(0, 0, scale.right, height), QColor(colours.base))
        painter.setPen(QColor(colours.muted))
        shown = f"{format_duration(scale.time.span)} shown"
        painter.drawText(QRectF(8, 0, scale.left, height), Qt.AlignmentFlag.AlignVCenter, shown)
        markers = [area for _, area in self._markers()]
        for time, text in scale.ticks():
            area = QRectF(scale.x(time) + 4, 0, painter.fontMetrics().horizontalAdvance(text) + 2, height)
            painter.drawLine(QLineF(scale.x(time), height - 8, scale.x(time), height - 1))
            if area.right() <= scale.right and not any(map(area.intersects, markers)):
                painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, text)

    def _paint_story(self, painter: QPainter, scale: Scale) -> None:
        """A line at the selected finding's moment, and its other steps by their numbers."""
        if not (finding := self._snapshot.finding(self._selection.finding)):
            return
        colours, x = theme.colours, scale.x(finding.time)
        painter.setPen(QPen(QColor(colours.tone(finding.severity)), 1, Qt.PenStyle.DashLine))
        painter.drawLine(QLineF(x, 0, x, self.height()))
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setBrush(QColor(colours.base))
        painter.setPen(QPen(QColor(colours.text), 1.2))
        taken = [area for _, area in self._markers()]
        for number, place in enumerate(finding.places[1:], 2):
            if place.time and (spot := self._locate(place)):
                area = self._marker(spot[1], self.lane_area(spot[0]).center().y())
                if not any(map(area.intersects, taken)):
                    taken.append(area)
                    painter.drawEllipse(area)
                    painter.drawText(area, Qt.AlignmentFlag.AlignCenter, str(number))
        painter.restore()
