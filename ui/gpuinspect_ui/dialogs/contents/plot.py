"""A page of a buffer as a curve if it is one row, and otherwise as an image. NaN and infinity are marked."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QWidget

# isort: split
import pyqtgraph as pg  # after PySide6, so that it picks that binding

from gpuinspect.trace.contents import Values
from gpuinspect_ui.model.buffer_pages import Page
from gpuinspect_ui.style.theme import small_font, theme
from gpuinspect_ui.style.widgets import ElidedLabel, column, row

_MOST_DOTS, _MOST_MARKS = 256, 1000
_FARTHEST = 1e30  # bytes of another type read as numbers whose differences overflow
_COLOUR_MAP = "viridis"


def _drawable(values: Values) -> NDArray[np.float64]:
    """With NaN for whatever is not finite."""
    with np.errstate(all="ignore"):
        real = (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)
        return np.where(np.isfinite(values), real.clip(-_FARTHEST, _FARTHEST), np.nan)


class ContentsPlot(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.canvas, self.legend = pg.GraphicsLayoutWidget(), ElidedLabel("muted")
        self.canvas.setAccessibleName("Plot")
        self.plot = self.canvas.addPlot(enableMenu=False)
        self.curve, self.image = pg.PlotDataItem(), pg.ImageItem(axisOrder="row-major")
        self.marks = pg.ScatterPlotItem(symbol="x", size=10, pen=None)
        self._scale = pg.ColorBarItem(colorMap=_COLOUR_MAP, interactive=False, width=12, colorMapMenu=False)
        self._scale.setImageItem(self.image, insert_in=self.plot)
        for item in (self.image, self.curve, self.marks):
            self.plot.addItem(item)
        self.curve.setDownsampling(auto=True, method="peak")
        self.setLayout(column(self.canvas, row(self.legend, margins=(8, 3))))

    def show_values(self, values: Values, page: Page) -> None:
        """`values` are the page's, in one dimension."""
        colours, drawn = theme.colours, _drawable(values)
        is_image, is_bad = len(page.rows) > 1 and len(page.columns) > 1, np.isnan(drawn)
        bad, finite = np.flatnonzero(is_bad), drawn[~is_bad]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
        margin = max(0.5, abs(low) / 100) * (low == high)
        marked = bad[:: len(bad) // _MOST_MARKS + 1]
        self.canvas.setBackground(colours.base)
        for axis in (self.plot.getAxis("left"), self.plot.getAxis("bottom"), self._scale.axis):
            axis.setPen(colours.border)
            axis.setTextPen(colours.muted)
            axis.setStyle(tickFont=small_font())
        self.curve.clear()
        self.image.clear()
        self._scale.setVisible(is_image)
        self.plot.invertY(is_image)
        if is_image:
            self._show_image(np.where(is_bad, low, drawn), page, (low - margin, high + margin))
            rows, columns = np.divmod(marked, len(page.columns))
            self.marks.setData(columns + page.columns.start, rows + page.rows.start)
        else:
            first = page.rows.start if len(page.rows) > 1 else page.columns.start
            self._show_curve(drawn, is_bad, first)
            self.marks.setData(marked + first, np.full(len(marked), high))
        self.marks.setBrush(QColor(colours.error))
        self.plot.enableAutoRange()
        remarks = {
            "Magnitudes.": values.dtype.kind == "c",
            f"Cut off at ±{_FARTHEST:g}.": max(-low, high) >= _FARTHEST,
            "Red crosses mark NaN and infinity.": 0 < len(bad) == len(marked),
            "Red crosses mark a sample of the NaNs and infinities.": len(bad) > len(marked),
            "The wheel zooms, a drag pans, and A in the corner shows it all.": True,
        }
        self.legend.show_text(" ".join(text for text, applies in remarks.items() if applies))

    def _show_image(self, drawn: NDArray[np.float64], page: Page, levels: tuple[float, float]) -> None:
        height, width = len(page.rows), len(page.columns)
        self.image.setImage(drawn.reshape(height, width), levels=levels, autoDownsample=True)
        self.image.setRect(QRectF(page.columns.start - 0.5, page.rows.start - 0.5, width, height))
        self._scale.setLevels(levels)

    def _show_curve(self, drawn: NDArray[np.float64], is_bad: NDArray[np.bool_], first: int) -> None:
        accent, indices = theme.colours.accent, np.arange(first, first + len(drawn))
        if len(drawn) > _MOST_DOTS:  # thinning keeps each stretch's extremes, and one NaN would hide them
            self.curve.setData(indices[~is_bad], drawn[~is_bad], pen=accent, symbol=None)
        elif not is_bad.all():
            dots = {"symbol": "o", "symbolSize": 6, "symbolPen": None, "symbolBrush": accent}
            self.curve.setData(indices, drawn, pen=accent, connect="finite", **dots)
