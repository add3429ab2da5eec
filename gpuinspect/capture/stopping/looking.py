"""The prompt's commands that list, show and save a stopped program's buffers."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpuinspect.capture.stopping.control import StopControl
from gpuinspect.capture.stopping.messages import MOST_READ_BYTES, Stop
from gpuinspect.errors import GpuInspectError
from gpuinspect.trace import contents
from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Kind
from gpuinspect.wording import counted, format_bytes, printable

_MOST_LISTED, _BYTES_SHOWN, _VALUES_SHOWN, _VALUES_A_LINE = 40, 256, 64, 8
_MOST_BYTES_COUNTED = 64 << 20


def _live_rows(recording: Recording, stop: Stop) -> list[int]:
    """Oldest first."""
    buffers = recording.holdings
    rows = np.flatnonzero((buffers["process"] == stop.process) & (buffers["end"] == NO_TIME))
    return [int(row) for row in rows[np.argsort(buffers["id"][rows])]]


def _find(recording: Recording, stop: Stop, number: str) -> tuple[int, int]:
    """Its address and size."""
    buffers = recording.holdings
    for row in _live_rows(recording, stop):
        if str(buffers["id"][row]) == number.removeprefix("#"):
            return int(buffers["address"][row]), int(buffers["size"][row])
    raise GpuInspectError(f"{number} is not a live buffer of this process; `buffers` lists them")


def _parts(control: StopControl, address: int, size: int) -> Iterator[bytes]:
    for offset in range(0, size, MOST_READ_BYTES):
        yield control.read(address + offset, min(MOST_READ_BYTES, size - offset))


def list_buffers(recording: Recording, stop: Stop) -> str:
    buffers, rows = recording.holdings, _live_rows(recording, stop)
    lines = [f"{counted(len(rows), 'live buffer')}" + f"; the latest {_MOST_LISTED}:" * (len(rows) > _MOST_LISTED)]
    lines += [
        f"  #{buffers['id'][row]:<6} {format_bytes(int(buffers['size'][row])):>10}  "
        f"{Kind(buffers['kind'][row]).label:<8} {recording.catalog.place(int(buffers['stack'][row]))}"
        for row in rows[-_MOST_LISTED:]
    ]
    return "".join(f"{printable(line)}\n" for line in lines)


def look_at(
    control: StopControl, recording: Recording, stop: Stop, number: str, kind: str = "hex", first: str = "0"
) -> str:
    address, size = _find(recording, stop, number)
    layout = contents.ArrayLayout.fitted(size, "uint8" if kind == "hex" else kind)
    if not (first.isascii() and first.isdigit() and int(first) < layout.count):
        raise GpuInspectError(f"the first element must be from 0 to {layout.count - 1}")
    start, item = int(first), contents.item_size(layout.type_name)
    address, size = address + start * item, layout.size - start * item
    if kind == "hex":
        return "\n".join([*contents.hex_dump(control.read(address, min(size, _BYTES_SHOWN)), start), ""])
    values = contents.decode(control.read(address, min(size, _VALUES_SHOWN * item)), layout.type_name)
    lines = [
        f"[{start + at}] " + " ".join(map(contents.format_value, values[at : at + _VALUES_A_LINE]))
        for at in range(0, len(values), _VALUES_A_LINE)
    ]
    parts = _parts(control, address, min(size, _MOST_BYTES_COUNTED))
    counts = sum((contents.Counts.of(contents.decode(part, layout.type_name)) for part in parts), contents.Counts())
    return "\n".join([*lines, "the next " * (size > _MOST_BYTES_COUNTED) + counts.describe(), ""])


def save(control: StopControl, recording: Recording, stop: Stop, number: str, kind: str, path: Path) -> str:
    address, size = _find(recording, stop, number)
    layout = contents.ArrayLayout.fitted(size, kind)
    try:
        with path.open("xb") as file:
            try:
                contents.write_npy(file, layout, _parts(control, address, layout.size))
            except (OSError, GpuInspectError):
                path.unlink()
                raise
    except OSError as error:
        raise GpuInspectError(f"cannot write {path}: {error.strerror}") from None
    return f"saved {counted(layout.count, 'value')} to {path}\n"
