"""Reads a stopped program's buffer on a thread of its own: first the page in view, then the rest for the counts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gpuinspect.errors import GpuInspectError
from gpuinspect.trace.contents import ArrayLayout, Counts, decode
from gpuinspect_ui.model.buffer_pages import PAGE_BYTES, Page

Read = Callable[[int, int], bytes]  # from an offset, so many bytes. It may block, and raise GpuInspectError


def parts_of(read: Read, layout: ArrayLayout, advance: Callable[[float], None]) -> Iterator[bytes]:
    for offset in range(0, layout.size, PAGE_BYTES):
        advance(offset / layout.size)
        yield read(offset, min(PAGE_BYTES, layout.size - offset))


@dataclass(frozen=True)
class Reading:
    layout: ArrayLayout
    page: Page
    data: bytes | None = None  # of the page
    counts: Counts = Counts()  # noqa: RUF009 (it is frozen)
    problem: str = ""

    @property
    def is_counted(self) -> bool:
        return self.counts.values == self.layout.count

    @property
    def is_done(self) -> bool:
        return bool(self.problem) or (self.data is not None and self.is_counted)


class BufferReader:
    """The window asks, and looks at `reading` from time to time. Only the latest question is answered."""

    def __init__(self, read: Read) -> None:
        self._read, self._lock = read, threading.Lock()
        self.reading: Reading | None = None
        self._is_working = False

    def ask(self, layout: ArrayLayout, page: Page, anew: bool = False) -> None:
        """What is known already is kept, unless it is to be read `anew`."""
        with self._lock:
            before, self.reading = None if anew else self.reading, Reading(layout, page)
            if before and (before.page.offset, before.page.size) == (page.offset, page.size):
                self.reading = replace(self.reading, data=before.data)
            if before and (before.layout.type_name, before.layout.count) == (layout.type_name, layout.count):
                self.reading = replace(self.reading, counts=before.counts)
            if not self._is_working:
                self._is_working = True
                threading.Thread(target=self._work, name="gpuinspect buffer reader", daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            self.reading = None

    def _work(self) -> None:
        while True:
            with self._lock:
                if not (before := self.reading) or before.is_done:
                    self._is_working = False
                    return
            try:
                after = self._advance(before)
            except GpuInspectError as error:
                after = replace(before, problem=str(error))
            except Exception as error:  # the viewer must still hear of the end
                after = replace(before, problem=f"cannot read the buffer: {type(error).__name__}: {error}")
            with self._lock:
                if self.reading is before:
                    self.reading = after

    def _advance(self, reading: Reading) -> Reading:
        layout, page = reading.layout, reading.page
        if reading.data is None:
            return replace(reading, data=self._exactly(page.offset, page.size))
        offset = reading.counts.values * layout.size // layout.count
        size = min(PAGE_BYTES, layout.size - offset)
        data = reading.data if (offset, size) == (page.offset, page.size) else self._exactly(offset, size)
        return replace(reading, counts=reading.counts + Counts.of(decode(data, layout.type_name)))

    def _exactly(self, offset: int, size: int) -> bytes:
        if len(data := self._read(offset, size)) != size:
            raise GpuInspectError(f"only {len(data):,} of {size:,} bytes could be read at offset {offset:,}")
        return data
