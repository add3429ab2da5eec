"""Turns the core's columns into rows of the derived tables. `DerivedRows` in `process.h` is the other half."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gpuinspect.analysis.core.library import take_columns
from gpuinspect.analysis.core.process import Core
from gpuinspect.analysis.core.values import stream_name
from gpuinspect.trace.catalog import Catalog
from gpuinspect.trace.schema import TABLES, from_columns

_NO_TIME = -1
_WHEN_REVIEWED = ("contexts", "streams", "graphs", "graph_nodes", "graph_uses", "uses", "edges", "stream_progress")


@cache
def _types(name: str) -> dict[str, str]:
    """The core's columns: the table's own, but for those that are the same in all rows or are text."""
    if name == "streams":
        return {"id": "u4", "context": "u4", "handle": "u8", "number": "u4", "start": "i8"}
    schema = TABLES["blocks" if name == "allocations" else name].schema
    return {
        field.name: "u4" if field.name == "remark" else str(field.type)
        for field in schema
        if field.name not in ("process", "time")
    }


class Rows:
    def __init__(self, core: Core, process: int, catalog: Catalog, handover: Callable[[int, Sequence[int]], str]):
        """`handover` describes a buffer that one thread allocated and others used."""
        self._core, self._process, self._catalog, self._handover = core, process, catalog, handover

    def take_work(self) -> pa.Table | None:
        return self._take("work")

    def take_others(self, time: int) -> dict[str, pa.Table]:
        self._core.ask("settle_streams")
        remarks = [""] * (len(found := self._core.ask("take_remarks")) + 1)
        for facts, number in found:
            remarks[number] = self._remark(*facts)
        tables = {name: self._take(name, time) for name in _WHEN_REVIEWED}
        tables |= {name: self._take(name, remarks=remarks) for name in ("allocations", "blocks")}
        return {name: table for name, table in tables.items() if table is not None}

    def _take(self, name: str, time: int = 0, remarks: Sequence[str] = ()) -> pa.Table | None:
        columns: dict[str, Any] = take_columns(self._core.table(name), _types(name))
        if not (count := len(next(iter(columns.values())))):
            return None
        columns["process"] = np.full(count, self._process, np.uint32)
        if name == "streams":
            pairs = zip(columns["handle"].tolist(), columns["number"].tolist(), strict=True)
            columns["name"] = [stream_name(self._catalog, *pair) for pair in pairs]
        elif name == "stream_progress":
            columns["time"] = np.full(count, time)
        elif name in ("contexts", "graphs", "allocations", "blocks"):
            columns["end"] = pa.array(columns["end"], mask=columns["end"] == _NO_TIME)
        if remarks:
            columns["remark"] = pa.array(remarks).take(columns["remark"])
        return from_columns(name, columns)

    def _remark(self, threads: list[int], dead_context: int | None, outlived_process: bool) -> str:
        remarks = [self._handover(threads[0], threads[1:])] if threads else []
        remarks += [f"went with context {dead_context}"] * (dead_context is not None)
        remarks += ["still allocated when its process ended"] * outlived_process
        return "; ".join(remarks)
