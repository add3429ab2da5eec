"""Driver allocations and pool blocks as one table, and the order in which they came and went."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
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
    rows: NDArray[np.int32]  # of `Buffers.rows`
    amounts: Integers  # negative for a free

    def only(self, selected: Mask) -> Changes:
        """`selected` is over the buffers."""
        if (kept := selected[self.rows]).all():
            return self
        return Changes(self.times[kept], self.rows[kept], self.amounts[kept])


class Buffers:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        allocations, blocks = recording.allocations, recording.blocks
        self.rows: Columns = {name: np.concatenate([own, blocks[name]]) for name, own in allocations.items()}
        self.is_block: Mask = np.arange(len(self.rows["id"])) >= len(allocations["id"])
        self.is_segment: Mask = ~self.is_block & (self.rows["pool"] != 0)
        self.is_held: Mask = ~self.is_segment  # memory as the program sees it
        self.has_pools = bool(self.is_segment.any())
        self.by_id = np.argsort(self.rows["id"], kind="stable").astype(np.int32)
        self._ids = self.rows["id"][self.by_id]

    def __len__(self) -> int:
        return len(self._ids)

    def rows_of(self, ids: NDArray[np.uint64]) -> Rows:
        """-1 for an id that is no buffer's."""
        if not len(self):
            return np.full(len(ids), -1)
        found = np.searchsorted(self._ids, ids).clip(max=len(self) - 1)
        return np.where(self._ids[found] == ids, self.by_id[found], -1)

    def find(self, buffer: int) -> dict[str, int] | None:
        row = int(self.rows_of(np.array([buffer], np.uint64))[0]) if 0 < buffer < 2**64 else -1
        return None if row < 0 else {"row": row, **{name: int(values[row]) for name, values in self.rows.items()}}

    def phrase(self, buffer: int) -> str:
        found = self.find(buffer)
        return f"buffer #{buffer}" + (f" ({format_bytes(found['size'])}, {Kind(found['kind']).label})" if found else "")

    def live_at(self, moment: int | None) -> Mask:
        """None stands for the end."""
        unfreed = np.equal(self.rows["end"], NO_TIME)
        return unfreed if moment is None else (self.rows["start"] <= moment) & (unfreed | (self.rows["end"] > moment))

    @cached_property
    def remarks(self) -> tuple[NDArray[np.int32], list[str]]:
        """For each row, an index into the texts."""
        texts, indexes = {"": 0}, np.zeros(len(self), np.int32)
        for name in ("allocations", "blocks"):
            # Chunk by chunk, since millions of blocks repeat a few long texts. A later row supersedes an earlier one.
            for chunk in self._recording.chunks.get(name, ()):
                ids, remarks = chunk.select(["id", "remark"]).columns
                encoded = remarks.combine_chunks().dictionary_encode(null_encoding="encode")
                own = [texts.setdefault(str(text or ""), len(texts)) for text in encoded.dictionary.to_pylist()]
                indexes[self.rows_of(ids.to_numpy())] = np.array(own, np.int32)[encoded.indices.to_numpy()]
        return indexes, list(texts)

    @cached_property
    def held_changes(self) -> Changes:
        return self._changes(self.is_held)

    @cached_property
    def driver_changes(self) -> Changes:
        return self._changes(~self.is_block)

    def _changes(self, selected: Mask) -> Changes:
        made = np.flatnonzero(selected).astype(np.int32)
        freed = made[self.rows["end"][made] != NO_TIME]
        rows = np.concatenate([freed, made])
        # At one instant frees go first, but none before its own allocation.
        times = self.rows["start"][rows]
        times[: len(freed)] += 1
        np.maximum(times[: len(freed)], self.rows["end"][freed], out=times[: len(freed)])
        order = np.argsort(times, kind="stable")
        times, rows = times[order], rows[order]
        amounts = self.rows["size"][rows].view(np.int64)
        return Changes(times, rows, np.negative(amounts, out=amounts, where=order < len(freed)))
