"""Arrays that grow and change near their ends, at a cost that follows the change and not their length.

One thread extends them while another draws an earlier moment, so a view that was handed out must never change.
"""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuinspect.trace.arrays import Rows

_GROWTH = 3  # pages that stay untouched take no memory
_MOST_SPARES = 4


class _Storage:
    def __init__(self, array: NDArray[Any], is_borrowed: bool = False) -> None:
        self.array = array
        self.valid = 0  # as a spare: how many of its values are still the present ones
        self._is_borrowed = is_borrowed
        self._views: list[weakref.ref[NDArray[Any]]] = []

    def view(self, length: int) -> NDArray[Any]:
        # Through a memoryview, so that slices refer to this view and not to the array behind it.
        view = np.asarray(self.array[:length].data.toreadonly())
        self._views = [*(earlier for earlier in self._views if earlier() is not None), weakref.ref(view)]
        return view

    def can_write(self, first: int, last: int) -> bool:
        if self._is_borrowed or last > len(self.array):
            return False
        return all((view := reference()) is None or len(view) <= first for reference in self._views)


class GrowingArray:
    """Values that a view still shows are changed in a spare copy, which only has to catch up on what it has missed."""

    def __init__(self, kind: DTypeLike) -> None:
        self._storage, self._length = _Storage(np.zeros(0, kind)), 0
        self._spares: list[_Storage] = []

    def __len__(self) -> int:
        return self._length

    def view(self) -> NDArray[Any]:
        return self._storage.view(self._length)

    def write_from(self, first: int, values: NDArray[Any]) -> None:
        """Replaces everything from `first` on. It may keep `values`, which must not change afterwards."""
        length = first + len(values)
        if first:
            self._writable(first, first, length)[first:length] = values
        else:
            self._storage, self._spares = _Storage(np.ascontiguousarray(values, self._storage.array.dtype), True), []
        self._length = length

    def put(self, rows: Rows, values: NDArray[Any]) -> None:
        if len(differing := np.flatnonzero(self._storage.array[rows] != values)):
            rows = rows[differing]
            self._writable(int(rows.min()), self._length, self._length)[rows] = values[differing]

    def _writable(self, first: int, kept: int, length: int) -> NDArray[Any]:
        """An array with the first `kept` values, in which those from `first` to `length` may be written."""
        present = self._storage
        for spare in self._spares:
            spare.valid = min(spare.valid, first)
        if not present.can_write(first, length):
            free = (spare for spare in reversed(self._spares) if spare.can_write(spare.valid, length))
            self._storage = fresh = next(free, None) or _Storage(np.empty(_GROWTH * length, present.array.dtype))
            fresh.array[fresh.valid : kept] = present.array[fresh.valid : kept]
            present.valid = first
            spares = [spare for spare in (*self._spares, present) if spare is not fresh and len(spare.array) > length]
            self._spares = spares[-_MOST_SPARES:]
        return self._storage.array


@dataclass(frozen=True)
class Revision:
    """One state of some growing arrays. Whatever is made from them need only redo what has changed since."""

    number: int = 0
    first_changes: list[int] = field(default_factory=list, compare=False)  # of each revision, shared by all

    def after_change(self, first: int) -> Revision:
        self.first_changes.append(first)
        return Revision(len(self.first_changes), self.first_changes)

    def first_change_since(self, earlier: Revision) -> int:
        if earlier.first_changes is not self.first_changes or earlier.number > self.number:
            return 0
        return min(self.first_changes[earlier.number : self.number], default=sys.maxsize)
