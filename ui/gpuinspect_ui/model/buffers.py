"""Driver allocations and pool blocks as one table, and the order in which they came and went."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuinspect.trace.recording import NO_TIME, Columns, Recording
from gpuinspect.trace.schema import Kind
from gpuinspect.wording import format_bytes
from gpuinspect_ui.model.steps import Integers, Rows

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Changes:
    """Each allocation and each free, in order of time."""

    times: Integers
    rows: Rows  # of `Buffers.rows`
    amounts: Integers  # negative for a free

    def only(self, selected: Mask) -> Changes:
        """`selected` is over the buffers."""
        kept = selected[self.rows]
        return self if kept.all() else Changes(self.times[kept], self.rows[kept], self.amounts[kept])


class Buffers:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        allocations, blocks = recording.allocations, recording.blocks
        self.rows: Columns = {name: np.concatenate([own, blocks[name]]) for name, own in allocations.items()}
        self.is_block: Mask = np.arange(len(self.rows["id"])) >= len(allocations["id"])
        self.is_segment: Mask = ~self.is_block & (self.rows["pool"] != 0)
        self.is_held: Mask = ~self.is_segment  # memory as the program sees it
        self.has_pools = bool(self.is_segment.any())
        self._by_id = np.argsort(self.rows["id"], kind="stable")
        self._ids = self.rows["id"][self._by_id]

    def __len__(self) -> int:
        return len(self._ids)

    def rows_of(self, ids: NDArray[np.uint32]) -> Rows:
        """-1 for an id that is no buffer's."""
        if not len(self):
            return np.full(len(ids), -1)
        found = np.searchsorted(self._ids, ids).clip(max=len(self) - 1)
        return np.where(self._ids[found] == ids, self._by_id[found], -1)

    def find(self, buffer: int) -> dict[str, int] | None:
        row = int(self.rows_of(np.array([buffer], np.uint32))[0]) if 0 < buffer < 2**32 else -1
        return None if row < 0 else {"row": row, **{name: int(values[row]) for name, values in self.rows.items()}}

    def phrase(self, buffer: int) -> str:
        found = self.find(buffer)
        return f"buffer #{buffer}" + (f" ({format_bytes(found['size'])}, {Kind(found['kind']).label})" if found else "")

    def live_at(self, moment: int | None) -> Mask:
        """None stands for the end."""
        unfreed = np.equal(self.rows["end"], NO_TIME)
        return unfreed if moment is None else (self.rows["start"] <= moment) & (unfreed | (self.rows["end"] > moment))

    def kept_from(self, stretch: tuple[int, int]) -> Mask:
        """Allocated in a stretch of time, and never freed."""
        return self.live_at(None) & (self.rows["start"] >= stretch[0]) & (self.rows["start"] <= stretch[1])

    @cached_property
    def remarks(self) -> tuple[NDArray[np.int32], list[str]]:
        """For each row, an index into the texts."""
        chunks = [chunk for name in ("allocations", "blocks") for chunk in self._recording.table(name)["remark"].chunks]
        encoded = pa.chunked_array(chunks, pa.string()).combine_chunks().dictionary_encode(null_encoding="encode")
        return encoded.indices.to_numpy(), [str(text or "") for text in encoded.dictionary.to_pylist()]

    @cached_property
    def changes(self) -> Changes:
        starts, ends, sizes = self.rows["start"], self.rows["end"], self.rows["size"].astype(np.int64)
        freed = np.flatnonzero(ends != NO_TIME)
        # At one instant frees go first, but none before its own allocation.
        times = np.concatenate([np.maximum(ends[freed], starts[freed] + 1), starts])
        order = np.argsort(times, kind="stable")
        rows = np.concatenate([freed, np.arange(len(self))])[order]
        return Changes(times[order], rows, np.concatenate([-sizes[freed], sizes])[order])
