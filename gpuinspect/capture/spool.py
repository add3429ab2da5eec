"""Reads the ring that the recorder fills in one process. `recorder/core/spool.cpp` writes it."""

from __future__ import annotations

import fcntl
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.events import Op

RECORD = np.dtype(
    [("stamp", "<u8"), ("op", "u1"), ("unused", "u1"), ("flags", "<u2")]
    + [(name, "<u4") for name in ("thread", "context", "stack", "api")]
    + [("result", "<i4"), ("correlation", "<u4"), ("payload_size", "<u4"), ("start", "<i8"), ("end", "<i8")]
    + [(name, "<u8") for name in ("stream", "address", "source", "size", "handle", "value")]
    + [("node_stack", "<u4"), ("reserved", "<u4", 5)]
)
MAGIC = b"GPUSPL01"
HEADER_BYTES = 4096
_HEAD, _TAIL, _LOST = 8, 16, 24  # as indices of 64-bit words
_PAYLOAD_OFFSET = 16
_PAYLOAD_PER_SLOT = RECORD.itemsize - _PAYLOAD_OFFSET
_BATCH_SLOTS = 1 << 16


@dataclass(frozen=True)
class Batch:
    records: NDArray[Any]
    payloads: pa.Array[Any]


class Spool:
    def __init__(self, path: Path) -> None:
        """Raises ValueError if the file is no spool."""
        self._file = path.open("r+b")
        path.unlink()  # nothing is left behind, however the collector ends
        try:
            self._memory = mmap.mmap(self._file.fileno(), 0)
            magic, self._capacity = struct.unpack_from("<8sQ", self._memory)
            if (
                magic != MAGIC
                or not self._capacity
                or len(self._memory) != HEADER_BYTES + self._capacity * RECORD.itemsize
            ):
                raise ValueError("not a spool")
        except (ValueError, struct.error) as error:
            self._file.close()
            raise ValueError("not a spool") from error
        self._header = np.frombuffer(self._memory, "<u8", HEADER_BYTES // 8)
        self._slots = np.frombuffer(self._memory, RECORD, self._capacity, HEADER_BYTES)
        self._position = 0
        self._last_position = 2**63  # known once the writer is dead, whatever the program left in the header

    def close(self) -> None:
        del self._header, self._slots
        self._memory.close()
        self._file.close()

    @property
    def lost(self) -> int:
        return int(self._header[_LOST])

    @property
    def backlog(self) -> int:
        return max(0, min(min(int(self._header[_HEAD]), self._last_position) - self._position, self._capacity))

    def writer_is_alive(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    def read(self, writer_alive: bool) -> Batch:
        """The next records, up to the first still being written. A dead writer's unfinished ones are skipped."""
        if not writer_alive:
            self._last_position = min(self._last_position, self._position + self.backlog)
        numbers = np.arange(self._position, self._position + min(self.backlog, _BATCH_SLOTS), dtype=np.uint64)
        places = (numbers % self._capacity).astype(np.intp)
        # Stamps first: a slot is whole only if it was stamped before it was copied.
        valid = self._slots["stamp"][places] == numbers + 1
        count = int(np.argmin(valid)) if writer_alive and not valid.all() else len(valid)
        slots = self._slots.view(np.uint8).reshape(-1, RECORD.itemsize)[places[:count]]
        records = slots.view(RECORD).reshape(-1)

        heads = np.flatnonzero(valid[:count] & (records["op"] != Op.CONTINUATION))
        sizes = records["payload_size"][heads].astype(np.int64)
        ends = heads + 1 + -(-sizes // _PAYLOAD_PER_SLOT)
        following = np.append(heads[1:], count)
        if len(heads) and heads[-1] and ends[-1] > count and count < self.backlog:
            count = int(heads[-1])  # its payload comes with the next batch
        whole = ends <= following
        heads, sizes = heads[whole], sizes[whole]

        offsets = np.concatenate([[0], np.cumsum(sizes)])
        within = np.arange(offsets[-1]) - np.repeat(offsets[:-1], sizes)
        data = slots[
            np.repeat(heads + 1, sizes) + within // _PAYLOAD_PER_SLOT, _PAYLOAD_OFFSET + within % _PAYLOAD_PER_SLOT
        ]
        buffers = [None, pa.py_buffer(offsets.astype(np.int32).data), pa.py_buffer(data.data)]
        payloads = pa.BinaryArray.from_buffers(pa.binary(), len(heads), buffers)
        self._position += count
        self._header[_TAIL] = self._position
        return Batch(records[heads], payloads)
