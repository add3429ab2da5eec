"""Live bytes over time, stacked by kind, with the peak and what NVML saw."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from PySide6.QtCore import QEvent, QLineF, QObject, QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QHelpEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolButton, QToolTip, QWidget

# isort: split
import pyqtgraph as pg  # after PySide6, so that it picks that binding

from gpuinspect.trace.recording import NO_TIME
from gpuinspect.trace.schema import ALLOCATION_KINDS, Kind
from gpuinspect.wording import format_bytes, format_duration, printable
from gpuinspect_ui.glyphs import glyph, paint_kind
from gpuinspect_ui.model.memory import Integers, Steps
from gpuinspect_ui.model.owners import EVERYONE
from gpuinspect_ui.model.snapshot import Snapshot
from gpuinspect_ui.panes.pane import Pane
from gpuinspect_ui.selection import Selection
from gpuinspect_ui.theme import KIND_COLOURS, KIND_PATTERNS, PATTERN_INK, SCROLL_BAR_WIDTH, small_font, theme
from gpuinspect_ui.timeline.geometry import Scale, gutter_width
from gpuinspect_ui.timeline.gestures import TimeGestures
from gpuinspect_ui.widgets import ElidedLabel, tooltip

_HEADROOM = 1.22  # for the labels
_SHARED_SCALE_RATIO = 4  # beyond it, NVML's line would flatten the stack
_BOTTOM_MARGIN = 8


class _Key(QWidget):
    """The legend, beside the axis."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.kinds: list[Kind] = []
        self.nvml = False
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setGeometry(8, 6, gutter_width() // 2, 6 * self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        height = self.fontMetrics().height() + 2
        with QPainter(self) as painter:
            painter.setFont(small_font())
            for line, kind in enumerate([*[None] * self.nvml, *reversed(self.kinds)]):
                swatch = QRectF(0, (line + 0.5) * height - 6, 12, 12)
                if kind is None:
                    painter.setPen(pg.mkPen(theme.colours.text, style=Qt.PenStyle.DashLine))
                    painter.drawLine(QLineF(0, swatch.center().y(), 12, swatch.center().y()))
                else:
                    paint_kind(painter, kind, swatch)
                painter.setPen(QColor(theme.colours.muted))
                name = "NVML" if kind is None else kind.label
                painter.drawText(QRectF(16, line * height, self.width(), height), Qt.AlignmentFlag.AlignVCenter, name)


class MemoryPane(Pane):
    """The plot's x is in pixel columns: each frame reduces the visible time to one value per column."""

    def __init__(self, selection: Selection, snapshot: Snapshot) -> None:
        super().__init__(selection, snapshot)
        self.chart = pg.GraphicsLayoutWidget()
        self.chart.setAccessibleName("Memory chart")
        self.chart.setMinimumHeight(90)
        self.chart.ci.setContentsMargins(0, 0, SCROLL_BAR_WIDTH, _BOTTOM_MARGIN)
        self.chart.ci.setSpacing(0)
        self._plot = pg.ViewBox(enableMouse=False, enableMenu=False, defaultPadding=0)
        self._axis = pg.AxisItem("left", linkView=self._plot, maxTickLength=3)
        self._axis.setWidth(gutter_width())
        self._axis.setStyle(tickFont=small_font(), hideOverlappingLabels=False)
        self.chart.addItem(self._axis, 0, 0)
        self.chart.addItem(self._plot, 0, 1)
        # The tallest layer goes first, and each lower one covers its part of it.
        self._layers = {
            kind: [
                self._add(pg.PlotCurveItem(pen=None, fillLevel=0, brush=brush))
                for brush in (QBrush(QColor(KIND_COLOURS[kind])), QBrush(PATTERN_INK, KIND_PATTERNS[kind]))
            ]
            for kind in reversed(ALLOCATION_KINDS)
        }
        self._nvml, self._buffer = self._add(pg.PlotCurveItem()), self._add(pg.PlotCurveItem())
        self._peak_mark = self._add(pg.ScatterPlotItem(symbol="d", size=10))
        self.peak_label, self.nvml_label, self.buffer_label, self._empty = (self._add(pg.TextItem()) for _ in range(4))
        for text in (self.peak_label, self.nvml_label, self.buffer_label):
            text.textItem.document().setDocumentMargin(1)
        self._peak_mark.setZValue(1)
        self._key = _Key(self.chart)
        self.totals, self.owner_filter = ElidedLabel("muted"), QToolButton()
        self.owner_filter.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.owner_filter.setToolTip("Show everything again (Esc)")
        self.owner_filter.clicked.connect(self._show_everything)
        self.lay_out("Memory", [self.totals, None, self.owner_filter], self.chart)
        TimeGestures(self.chart, self.scale)
        self.chart.viewport().installEventFilter(self)
        for signal in (selection.time.changed, selection.buffer_changed, self._plot.sigResized):
            signal.connect(self._redraw)

    def scale(self) -> Scale:
        return Scale.across(self.selection.time, self.chart.viewport().width() - SCROLL_BAR_WIDTH)

    def refresh(self) -> None:
        colours, memory, owner = theme.colours, self.snapshot.memory, self.snapshot.query.owner
        row = self.snapshot.owner_row(owner)
        self.totals.show_text(f"{format_bytes(row.total.live)} live, {format_bytes(row.total.peak)} at the peak")
        self.owner_filter.setVisible(owner != EVERYONE)
        self.owner_filter.setText(f"Only {printable(row.label)[:40].replace('&', '&&')}")
        self.owner_filter.setIcon(glyph("close", colours.text))
        self.chart.setBackground(colours.base)
        self._axis.setPen(colours.border)
        self._axis.setTextPen(colours.muted)
        self._nvml.setPen(pg.mkPen(colours.text, style=Qt.PenStyle.DashLine))
        self._buffer.setPen(pg.mkPen(colours.text, width=3))
        self._key.kinds, self._key.nvml = list(memory.stacked), memory.nvml_peak > 0
        self._key.update()
        self._redraw()

    def describe(self, x: float) -> str:
        """The tooltip for a column."""
        memory, time = self.snapshot.memory, np.array([self.scale().time_at(x)])
        amounts = np.diff([0, *(steps.at(time)[0] for steps in memory.stacked.values())]).tolist()
        lines = [f"{kind.label}: {format_bytes(amount)}" for kind, amount in zip(memory.stacked, amounts, strict=True)]
        if used := int(memory.nvml.at(time)[0]):
            lines.append(f"NVML, {memory.nvml_scope}: {format_bytes(used)}, with what CUDA itself needs")
        return tooltip(f"{format_bytes(sum(amounts))} at {format_duration(max(0, int(time[0])))}", *reversed(lines))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.x() >= gutter_width():
            QToolTip.showText(event.globalPos(), self.describe(event.x()), self)
            return True
        return False

    def _add(self, item: Any) -> Any:
        self._plot.addItem(item, ignoreBounds=True)
        return item

    def _show_everything(self) -> None:
        self.selection.select_owner(EVERYONE)

    def _redraw(self) -> None:
        memory, scale = self.snapshot.memory, self.scale()
        edges = scale.time.edges(scale.width)
        edges = edges[: max(2, int(np.searchsorted(edges, self.snapshot.recording.duration)) + 1)]
        shared = not memory.peak or memory.nvml_peak <= _SHARED_SCALE_RATIO * memory.peak
        highest = max(memory.peak, memory.nvml_peak if shared else 0, 1)
        top = highest * (_HEADROOM if shared else 1.25 * _HEADROOM)
        self._plot.setRange(xRange=(0, scale.width), yRange=(0, top))
        step = 2 ** max(0, math.ceil(math.log2(top * 24 / max(24, self._plot.height()))))
        ticks = range(0, int(top * 0.95) + 1, step) if memory.peak or memory.nvml_peak else [0]
        self._axis.setTicks([[(value, format_bytes(value)) for value in ticks]])
        for kind, curves in self._layers.items():
            _draw_steps(curves, memory.stacked.get(kind), edges)

        nvml_factor = 1 if shared else top / _HEADROOM / memory.nvml_peak
        _draw_steps([self._nvml], memory.nvml if memory.nvml_peak else None, edges, nvml_factor)
        peak_x = scale.x(memory.peak_time) - scale.left
        peak_shown = memory.peak > 0 and 0 <= peak_x <= scale.width
        self._peak_mark.setData([peak_x], [memory.peak], brush=theme.colours.text, pen=theme.colours.base)
        self._peak_mark.setVisible(peak_shown)
        self._annotate(
            self.peak_label, f"peak {format_bytes(memory.peak)}" * peak_shown, peak_x, memory.peak + top / 50
        )
        nvml_text = f"NVML, {memory.nvml_scope}: up to {format_bytes(memory.nvml_peak)}"
        nvml_text += "" if shared else " (not to scale)"
        far_side = 0 if peak_shown and peak_x > scale.width * 0.4 else scale.width
        self._annotate(self.nvml_label, nvml_text * (memory.nvml_peak > 0), far_side, top / _HEADROOM * 1.02)
        self._empty.setText("" if memory.peak else "No allocation was observed.", theme.colours.muted)
        self._empty.setAnchor((0.5, 0.5))
        self._empty.setPos((scale.width - scale.left) / 2, top / 2)
        self._draw_buffer(scale, top)
        self.chart.scene().prepareForPaint()  # or the frame would be painted twice

    def _draw_buffer(self, scale: Scale, top: float) -> None:
        """The selected buffer's life, as a bar along the bottom."""
        rows, buffer = self.snapshot.recording.allocations, self.selection.buffer
        text, ends = "", [0.0, 0.0]
        for row in np.flatnonzero(rows["id"] == buffer)[:1]:
            end = self.snapshot.recording.duration if rows["end"][row] == NO_TIME else rows["end"][row]
            ends = [min(max(scale.x(time) - scale.left, 0), scale.width) for time in (rows["start"][row], end)]
            if rows["start"][row] <= scale.time.end and end >= scale.time.start:
                text = f"life of buffer #{buffer} ({format_bytes(int(rows['size'][row]))})"
        self._buffer.setData(ends, [top * 0.03] * 2)
        self._buffer.setVisible(bool(text))
        self._annotate(self.buffer_label, text, ends[0], top * 0.05)

    def _annotate(self, item: Any, text: str, x: float, y: float) -> None:
        item.setVisible(bool(text))
        item.setFont(small_font())
        item.fill = pg.mkBrush(theme.colours.base)
        item.setText(text, theme.colours.text)
        leftwards = x + item.boundingRect().width() + 6 > self.scale().width
        item.setAnchor((int(leftwards), 1))
        item.setPos(x + (-6 if leftwards else 6), y)


def _draw_steps(curves: list[Any], steps: Steps | None, edges: Integers, factor: float = 1) -> None:
    for curve in curves:
        curve.setVisible(steps is not None)
    if steps:
        values = steps.highest_between(edges)
        values[edges[1:] < steps.times[0]] = -1  # nothing is drawn before the first value
        changes = np.flatnonzero(np.diff(values, prepend=-1))
        for curve in curves:
            curve.setData(np.append(changes, len(values)), values[changes] * float(factor), stepMode="center")
