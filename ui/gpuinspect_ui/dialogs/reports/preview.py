"""A report's pages, one below the other, as wide as there is room."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor, Future

from PySide6.QtCore import QRectF, Qt, QTimer
from PySide6.QtGui import QColor, QImage, QKeyEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QAbstractScrollArea

from gpuinspect.report.charts.drawing import Drawing
from gpuinspect_ui.dialogs.reports.painting import to_image
from gpuinspect_ui.style.theme import theme

POLL_MILLISECONDS = 25  # the worker never calls into a widget, which may be gone by the time it ends
_GAP = 12
_LARGEST_SCALE = 1.25


class Preview(QAbstractScrollArea):
    """The worker paints each page when it comes into view, and only those near the view are kept."""

    def __init__(self, worker: Executor) -> None:
        super().__init__()
        self._worker = worker
        self._pages: Sequence[Drawing] = ()
        self._images: dict[tuple[int, float], Future[QImage]] = {}  # by page and scale
        self._message = ""
        self.setAccessibleName("Preview of the report")
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.verticalScrollBar().setSingleStep(40)
        self._look_again = QTimer(self, singleShot=True, interval=POLL_MILLISECONDS)
        self._look_again.timeout.connect(self.viewport().update)

    @property
    def is_painted(self) -> bool:
        return bool(self._images) and all(image.done() for image in self._images.values())

    def show_pages(self, pages: Sequence[Drawing], otherwise: str = "") -> None:
        self._pages, self._message = pages, otherwise
        self._keep({})
        if pages:  # between two previews, the reader keeps their place
            self._fit()
        self.viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Home, Qt.Key.Key_End):
            self.verticalScrollBar().setValue(self.verticalScrollBar().maximum() * (event.key() == Qt.Key.Key_End))
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        view, scale, ratio = self.viewport().rect(), self._scale(), self.devicePixelRatioF()
        wanted, top = {}, _GAP - self.verticalScrollBar().value()
        with QPainter(self.viewport()) as painter:
            painter.fillRect(view, QColor(theme.colours.border))
            painter.drawText(view, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self._message)
            for index, page in enumerate(self._pages):
                width, height = round(page.width * scale), round(page.height * scale)
                if -height - view.height() < top < 2 * view.height():
                    key, area = (index, scale * ratio), QRectF((view.width() - width) // 2, top, width, height)
                    image = wanted[key] = self._images.get(key) or self._worker.submit(to_image, page, key[1])
                    painter.fillRect(area, Qt.GlobalColor.white)
                    if image.done():
                        painter.drawImage(area, image.result())
                    else:
                        self._look_again.start()
                top += height + _GAP
        self._keep(wanted)

    def _keep(self, images: dict[tuple[int, float], Future[QImage]]) -> None:
        for key in self._images.keys() - images.keys():
            self._images[key].cancel()
        self._images = images

    def _scale(self) -> float:
        room = max(self.viewport().width() - 2 * _GAP, 100)
        return min(room / self._pages[0].width, _LARGEST_SCALE) if self._pages else 1

    def _fit(self) -> None:
        whole = _GAP + sum(round(page.height * self._scale()) + _GAP for page in self._pages)
        self.verticalScrollBar().setRange(0, max(whole - self.viewport().height(), 0))
        self.verticalScrollBar().setPageStep(self.viewport().height())
