"""From a recording to the bytes of a PNG, PDF or HTML file, and the pages that preview it. Works on any thread."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QBuffer, QMarginsF
from PySide6.QtGui import QFontMetricsF, QGuiApplication, QImageWriter, QPageSize, QPainter, QPdfWriter

from gpuinspect.errors import GpuInspectError
from gpuinspect.report.charts.drawing import Drawing, Font
from gpuinspect.report.compose import DOCUMENT, ONE_PAGE, compose
from gpuinspect.report.formats.as_html import render_html
from gpuinspect.report.model import Report
from gpuinspect.report.privacy.public_copy import Privacy
from gpuinspect.report.scope import WHOLE_RUN, Scope
from gpuinspect.suppressions import Verdict
from gpuinspect.trace.recording import Recording
from gpuinspect.version import VERSION
from gpuinspect_ui.dialogs.reports.pages import PAGE_WIDTH, one_page, sheets
from gpuinspect_ui.dialogs.reports.painting import Fonts, paint, to_image
from gpuinspect_ui.dialogs.reports.typesetting import Typesetter

PICTURE_SCALE = 2  # sharp on dense screens


@dataclass(frozen=True)
class Rendered:
    style: str  # "png", "pdf" or "html"
    data: bytes
    pages: list[Drawing]


def start_without_display() -> None:
    if QGuiApplication.instance() is None:
        if os.name == "posix":
            os.environ.pop("QT_QPA_PLATFORMTHEME", None)  # a desktop's theme would look for its display
        QGuiApplication(["gpuinspect", "-platform", "offscreen" if os.name == "posix" else "windows"])
    if not QFontMetricsF(Fonts().qt_font(Font())).inFontUcs4(ord("a")):
        raise GpuInspectError("this machine has no font to write with: install fonts-dejavu-core, or choose HTML")


def _png(page: Drawing) -> bytes:
    buffer = QBuffer()
    writer = QImageWriter(buffer, b"png")
    if not writer.write(to_image(page, PICTURE_SCALE)):
        raise GpuInspectError(f"cannot make the picture: {writer.errorString()}")
    return bytes(buffer.data().data())


def _pdf(pages: Sequence[Drawing], title: str) -> bytes:
    buffer, fonts = QBuffer(), Fonts()
    buffer.open(QBuffer.OpenModeFlag.WriteOnly)
    writer = QPdfWriter(buffer)
    writer.setTitle(title)
    writer.setCreator(f"gpuinspect {VERSION}")
    writer.setPageSize(QPageSize(QPageSize.PageSizeId.A4))
    writer.setPageMargins(QMarginsF())
    with QPainter(writer) as painter:
        painter.scale(writer.width() / PAGE_WIDTH, writer.width() / PAGE_WIDTH)
        for index, page in enumerate(pages):
            if index:
                writer.newPage()
            paint(painter, page, fonts)
    return bytes(buffer.data().data())


def render(recording: Recording, verdict: Verdict, privacy: Privacy, style: str, scope: Scope = WHOLE_RUN) -> Rendered:
    return render_report(compose(recording, verdict, privacy, ONE_PAGE if style == "png" else DOCUMENT, scope), style)


def render_report(report: Report, style: str) -> Rendered:
    strips = Typesetter().report(report)
    if style == "png":
        page = one_page(strips)
        return Rendered(style, _png(page), [page])
    title = f"gpuinspect report: {report.title}"
    pages = sheets(strips, title)
    return Rendered(style, _pdf(pages, title) if style == "pdf" else render_html(report).encode(), pages)
