"""The lanes under their ruler, with findings marked on them."""

from __future__ import annotations

from functools import partial

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea, QFrame

from gpuinspect.trace.findings import Finding
from gpuinspect.wording import counted, format_duration, printable
from gpuinspect_ui.model.lanes import Activity, Lane, Spans
from gpuinspect_ui.model.scenes import RACES
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.model.spans import span_details, span_subject, span_title
from gpuinspect_ui.model.table import why_lacking
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.style.glyphs import paint_glyph
from gpuinspect_ui.style.theme import small_font, theme
from gpuinspect_ui.style.widgets import paint_message, tooltip
from gpuinspect_ui.timeline.geometry import Scale
from gpuinspect_ui.timeline.gestures import TimeGestures
from gpuinspect_ui.timeline.marks import paint_flag, paint_time_marks, ruler_flags
from gpuinspect_ui.timeline.overlays import MARKER, Overlays, marker_at
from gpuinspect_ui.timeline.painting import paint_spans

_MOST_MARKERS = 100
_POINTER_REACH = 3
Markers = list[tuple[Finding, QRectF]]


class TimelineView(QAbstractScrollArea):
    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__()
        self._selection, self._snapshot = selection, snapshot
        self._ruler_height = self.fontMetrics().height() + 8
        self._tops = np.zeros(1, int)  # of each lane, and the bottom of the last
        self.setAccessibleName("Timeline")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self._gestures = TimeGestures(self, self.scale, self.describe, selection, self._ruler_height)
        self._gestures.clicked.connect(self._click)
        for signal in (selection.time.changed, selection.finding_changed, selection.pointer_moved):
            signal.connect(self._repaint)
        selection.query_changed.connect(self._repaint)
        selection.revealed.connect(self._scroll_to_story)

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

    def overlays(self) -> Overlays:
        scrolled = self.verticalScrollBar().value()
        first, last = np.searchsorted(self._tops, [scrolled, scrolled + self.viewport().height()], "right").tolist()
        return Overlays(self._snapshot, self.scale(), self.lane_area, range(first - 1, min(last, len(self.lanes))))

    def describe(self, position: QPointF) -> str:
        """The tooltip for a point."""
        if finding := self._finding_at(position):
            return tooltip(f"{finding.severity}: {finding.rule}", finding.message)
        if span := self._span_at(position):
            subject = (self._snapshot.recording, self._snapshot.timeline, *span)
            return tooltip(span_title(*subject), *span_details(*subject))
        if position.y() < self._ruler_height:
            return tooltip("Click or drag here to turn every pane back to a moment")
        lane = self._lane_at(position)
        return tooltip(lane.label) if lane and lane.label and position.x() < self.scale().left else ""

    def why_empty(self) -> str:
        recording = self._snapshot.recording
        if self._snapshot.is_loading:
            return f"Loading {counted(recording.count('events') or recording.count('work'), 'event')}…"
        if any(lane.layers for lane in self.lanes):
            return ""
        if reason := why_lacking(recording, "kernels") or why_lacking(recording, "calls"):
            return reason
        return "This owner made no CUDA call." if recording.observed_cuda else "No CUDA call was observed."

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._lay_out()

    def _repaint(self) -> None:
        self.viewport().update()

    def _lay_out(self) -> None:
        """Lanes grow a little where there is room."""
        line, room = self.fontMetrics().height(), self.viewport().height() - self._ruler_height
        slim = np.array([lane.is_heading or lane.is_ranges for lane in self.lanes], bool)
        share = (room - slim.sum() * (line + 2)) // max(1, np.count_nonzero(~slim))
        heights = np.where(slim, line + 2, np.clip(share, line + 7, line * 2 + 6))
        self._tops = np.concatenate([[0], np.cumsum(heights)])
        bar = self.verticalScrollBar()
        bar.setRange(0, max(0, int(self._tops[-1]) - room))
        bar.setPageStep(room)
        bar.setSingleStep(line)
        bar.setEnabled(bar.maximum() > 0)
        self._repaint()

    def _lane_at(self, position: QPointF) -> Lane | None:
        depth = position.y() - self._ruler_height
        index = int(np.searchsorted(self._tops, depth + self.verticalScrollBar().value(), "right")) - 1
        return self.lanes[index] if depth >= 0 and 0 <= index < len(self.lanes) else None

    def _span_at(self, position: QPointF) -> tuple[Spans, int] | None:
        scale, lane = self.scale(), self._lane_at(position)
        for reach in (0.5, _POINTER_REACH) if lane and position.x() >= scale.left else ():
            edges = np.array([scale.time_at(position.x() - reach), scale.time_at(position.x() + reach) + 1])
            for spans in reversed(lane.layers if lane else ()):
                if (index := int(spans.touching(edges)[0])) >= 0:
                    return spans, index
        return None

    def _markers(self, overlays: Overlays) -> Markers:
        """On the ruler, and again on the lane. The gravest come first."""
        time = self._selection.time
        markers: dict[tuple[float, float], tuple[Finding, QRectF]] = {}
        for finding in [f for f in self._snapshot.findings if time.start <= f.time <= time.end][:_MOST_MARKERS]:
            centres = [QPointF(overlays.scale.x(finding.time), self._ruler_height / 2)]
            if (spot := overlays.locate(finding.places[0])) and spot[1] >= time.start:
                # Just before a call, so as not to cover its name. A host access has none.
                beside = bool(finding.places[0].work) or finding.rule not in RACES
                centre = overlays.point(*spot) - QPointF((MARKER / 2 + 2) * beside, 0)
                centres += [centre] * (centre.y() > self._ruler_height + MARKER / 2)
            for centre in centres:  # one that another would cover is left out
                markers.setdefault((centre.x() // 4, centre.y()), (finding, marker_at(centre)))
        return list(markers.values())

    def _finding_at(self, position: QPointF) -> Finding | None:
        return next((finding for finding, area in self._markers(self.overlays()) if area.contains(position)), None)

    def _click(self, position: QPointF) -> None:
        selection, snapshot = self._selection, self._snapshot
        finding, span = self._finding_at(position), self._span_at(position)
        if span and span[0].activity == Activity.OPEN_CALL:  # it is listed with the findings
            thread = snapshot.recording.open_calls[span[0].rows[span[1]]].thread
            finding, span = finding or snapshot.finding(-thread), None
        if finding:
            selection.reveal(snapshot, finding)
        elif span:
            selection.pick(span_subject(snapshot.recording, *span))
        elif position.y() >= self._ruler_height:
            selection.pick(None, buffer=0, stretch=None)
        elif position.x() >= self.scale().left:
            self._gestures.move_cursor(position)

    def _scroll_to_story(self) -> None:
        """The chosen step must show, and the one after it if there is room."""
        steps, bar = self._selection.told_steps(self._snapshot)[self._selection.step :], self.verticalScrollBar()
        for index, _ in filter(None, map(self.overlays().locate, reversed(steps[:2]))):
            bar.setValue(min(max(bar.value(), int(self._tops[index + 1]) - bar.pageStep()), int(self._tops[index])))

    def paintEvent(self, event: QPaintEvent) -> None:
        overlays, whole, why_empty = self.overlays(), QRectF(self.viewport().rect()), self.why_empty()
        scale, markers = overlays.scale, self._markers(overlays)
        ticks = scale.ticks()
        with QPainter(self.viewport()) as painter:
            painter.fillRect(whole, QColor(theme.colours.base))
            if why_empty:
                paint_message(painter, whole.adjusted(0, self._ruler_height, 0, 0), why_empty)
            painter.setFont(small_font())
            if not why_empty:
                painter.setPen(QColor(theme.colours.tint(theme.colours.border, 0.45)))
                bottom = min(whole.height(), self._ruler_height + int(self._tops[-1]))
                painter.drawLines([QLineF(scale.x(time), 0, scale.x(time), bottom) for time, _ in ticks])
                for index in overlays.visible:
                    self._paint_lane(painter, scale, self.lanes[index], self.lane_area(index))
                self._paint_overlays(painter, overlays, markers)
            painter.fillRect(QRectF(0, 0, whole.width(), self._ruler_height), QColor(theme.colours.base))
            paint_time_marks(painter, scale, self._selection, self._ruler_height - 4, whole.height())
            self._paint_ruler(painter, scale, ticks, markers)

    def _paint_lane(self, painter: QPainter, scale: Scale, lane: Lane, area: QRectF) -> None:
        colours, indent = theme.colours, 26 if lane.is_ranges else 16
        name = QRectF(indent, area.top(), scale.left - indent - 4, area.height())
        if lane.is_heading:
            name = area.adjusted(8, 0, 0, 0)
            painter.fillRect(area, QColor(colours.window))
        elif not lane.is_ranges:
            painter.fillRect(QRectF(0, area.top(), area.width(), 1), QColor(colours.stripe))
        painter.setPen(QColor(colours.muted if lane.is_heading or lane.is_ranges else colours.text))
        text = painter.fontMetrics().elidedText(printable(lane.label), Qt.TextElideMode.ElideMiddle, int(name.width()))
        painter.drawText(name, Qt.AlignmentFlag.AlignVCenter, text)
        margin = 1 if lane.is_ranges else 2
        track = QRectF(scale.left, area.top() + margin, scale.width, area.height() - 2 * margin - (margin - 1))
        for spans in lane.layers:
            title = partial(span_title, self._snapshot.recording, self._snapshot.timeline, spans)
            paint_spans(painter, spans, scale, track, title)

    def _paint_overlays(self, painter: QPainter, overlays: Overlays, markers: Markers) -> None:
        selection, snapshot, scale = self._selection, self._snapshot, overlays.scale
        painter.save()
        painter.setClipRect(QRectF(scale.left, self._ruler_height, scale.width, self.height()))
        if finding := snapshot.finding(selection.finding):
            painter.setPen(QPen(QColor(theme.colours.tone(finding.severity)), 1, Qt.PenStyle.DashLine))
            painter.drawLine(QLineF(scale.x(finding.time), 0, scale.x(finding.time), self.height()))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        overlays.paint_arrows(painter)
        if finding:
            overlays.paint_race(painter, finding)
        if snapshot.life:
            overlays.paint_life(painter, snapshot.life)
        steps = list(enumerate(finding.places[1:], 2)) if finding else []
        if subject := selection.query.subject:
            overlays.paint_selected(painter, subject)
            step = selection.chosen_step(snapshot)
            steps = [(selection.step + 1, step)] if step and len(snapshot.story.steps) > 1 else []
        painter.setClipRect(QRectF(0, self._ruler_height, scale.right, self.height()))
        overlays.paint_steps(painter, steps, [area for _, area in markers])
        painter.restore()

    def _paint_ruler(self, painter: QPainter, scale: Scale, ticks: list[tuple[int, str]], markers: Markers) -> None:
        height, flags = self._ruler_height, ruler_flags(painter, scale, self._selection)
        painter.setPen(QColor(theme.colours.muted))
        shown = f"{format_duration(scale.time.span)} shown"
        painter.drawText(QRectF(8, 0, scale.left, height), Qt.AlignmentFlag.AlignVCenter, shown)
        taken = [area for _, area in markers] + [area for area, _, _ in flags]
        for time, text in ticks:
            area = QRectF(scale.x(time) + 4, 0, painter.fontMetrics().horizontalAdvance(text) + 2, height)
            painter.drawLine(QLineF(scale.x(time), height - 8, scale.x(time), height - 1))
            if area.right() <= scale.right and not any(map(area.intersects, taken)):
                taken.append(area)
                painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, text)
        for finding, area in reversed(markers):
            paint_glyph(painter, finding.severity, area.adjusted(-2, -2, 2, 2), theme.colours.base)  # a halo
            paint_glyph(painter, finding.severity, area)
        for flag in flags:
            paint_flag(painter, *flag)
