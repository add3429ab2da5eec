"""The allocation table's columns, sorted and filtered in numpy."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuinspect.trace.recording import NO_TIME, Recording
from gpuinspect.trace.schema import Kind
from gpuinspect.wording import format_bytes, format_duration
from gpuinspect_ui.model.owners import Owner

TITLES = ("Buffer", "Size", "Kind", "Allocated at", "Thread", "Context", "Lifetime", "Remark", "Call", "Address")
_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Column:
    values: NDArray[Any]
    text: Callable[[int], str]
    alphabetical: bool = False
    searched: bool = True

    def sort_keys(self) -> NDArray[Any]:
        if not self.alphabetical:
            return self.values
        distinct, inverse = np.unique(self.values, return_inverse=True)
        return np.unique([self.text(value).casefold() for value in distinct.tolist()], return_inverse=True)[1][inverse]

    def containing(self, word: str) -> NDArray[np.bool_]:
        distinct = np.unique(self.values).tolist()
        return np.isin(self.values, [value for value in distinct if word in self.text(value).casefold()])


@dataclass(frozen=True)
class TableQuery:
    text: str = ""
    column: int = 0
    descending: bool = False


@dataclass(frozen=True)
class AllocationTable:
    columns: tuple[Column, ...]
    rows: NDArray[np.intp]  # of `Recording.allocations`, in the order shown

    def value(self, row: int, title: str) -> int:
        return int(self.columns[TITLES.index(title)].values[self.rows[row]])

    def text(self, row: int, title: str) -> str:
        return self.columns[TITLES.index(title)].text(self.value(row, title))

    def row_of(self, buffer: int) -> int | None:
        found = np.flatnonzero(self.columns[0].values[self.rows] == buffer)
        return int(found[0]) if len(found) else None


def _columns(recording: Recording) -> tuple[Column, ...]:
    rows, catalog, contexts = recording.allocations, recording.catalog, recording.contexts
    remarks = recording.table("allocations")["remark"].combine_chunks().dictionary_encode()
    remark_texts = [str(text) for text in remarks.dictionary.to_pylist()]
    lifetimes = np.where(rows["end"] == NO_TIME, _NEVER, rows["end"] - rows["start"])
    unfreed = "live" if recording.live else "not freed"
    return (
        Column(rows["id"], lambda buffer: f"#{buffer}", searched=False),
        Column(rows["size"], format_bytes),
        Column(rows["kind"], lambda kind: Kind(kind).label),
        Column(rows["stack"], catalog.place, alphabetical=True),
        Column(rows["thread"], lambda thread: catalog.thread(thread).name, alphabetical=True),
        Column(rows["context"], lambda context: str(contexts[context].number) if context in contexts else "none"),
        Column(lifetimes, lambda time: unfreed if time == _NEVER else format_duration(time), searched=False),
        Column(remarks.indices.to_numpy(), remark_texts.__getitem__, alphabetical=True),
        Column(rows["api"], catalog.name, alphabetical=True),
        Column(rows["address"], hex, searched=False),
    )


def _matching(recording: Recording, columns: tuple[Column, ...], word: str) -> NDArray[np.bool_]:
    rows = recording.allocations
    with contextlib.suppress(ValueError, OverflowError):
        if word.startswith("#"):
            return np.equal(rows["id"], np.uint64(word[1:]))
        if word.startswith("0x"):
            address = np.uint64(int(word, 16))
            return (rows["address"] <= address) & (address - rows["address"] < rows["size"])
    if word == "live":
        return np.equal(rows["end"], NO_TIME)
    return np.asarray(np.any([column.containing(word) for column in columns if column.searched], axis=0))


def list_allocations(recording: Recording, owner: Owner, query: TableQuery) -> AllocationTable:
    columns, selected = _columns(recording), owner.mask(recording.allocations)
    for word in query.text.casefold().split():
        selected &= _matching(recording, columns, word)
    rows = np.flatnonzero(selected)
    rows = rows[np.argsort(columns[query.column].sort_keys()[rows], kind="stable")]
    return AllocationTable(columns, rows[::-1] if query.descending else rows)
