"""A run of one table's rows, and its form in a file: Parquet."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq

from gpuinspect.errors import TraceError
from gpuinspect.trace.schema import ADDED_COLUMNS, TABLES, from_columns

# The tables that grow with every call. Their large chunks stay compressed until a column is asked for.
BULKY = ("ranges", "gpu_times", "events", "allocations", "blocks", "work", "graph_nodes", "uses", "edges")
LARGE_ROWS = 50_000
UNREADABLE = (ValueError, KeyError, OSError, RecursionError, pa.ArrowException)

_MOST_ROWS = 1 << 22
_NULLABLE = {"end", "rank", "program_used", "utilization", "line"}
_RISING = {"id", "seq", "correlation", "start", "end", "time", "work", "record_time", "wait_start", "wait_end"}
_RISING |= {"buffer"}  # not quite, but a kernel's buffers were made at about the same time
_REPEATING = {"address", "segment", "size"}  # wide, and with few values
_NOT_RISING = {"events": {"correlation"}, "uses": {"end"}}


class OutdatedChunk(Exception):
    """Whole, but derived by an analysis that had other columns."""


@dataclass(frozen=True, eq=False)
class PackedChunk:
    name: str
    data: bytes
    num_rows: int

    def select(self, columns: Sequence[str], coded: Sequence[str] = ()) -> pa.Table:
        """The texts of the `coded` columns come as dictionaries."""
        try:
            table = _read(self.name, _open(self.data, coded), columns)
            if table.num_rows != self.num_rows:
                raise ValueError("rows are missing")
        except UNREADABLE as error:  # its checksum was right, so another program wrote it
            raise TraceError(f"the trace's {self.name} table is not valid: {str(error).splitlines()[0]}") from None
        return table


Chunk = pa.Table | PackedChunk


def unpack(chunk: Chunk) -> pa.Table:
    return chunk.select(TABLES[chunk.name].schema.names) if isinstance(chunk, PackedChunk) else chunk


def pack(name: str, table: pa.Table) -> PackedChunk:
    """Zstandard finds the repeats in most plain numbers as well as a dictionary does, and sooner."""
    rising = (_RISING - _NOT_RISING.get(name, set())).intersection(table.column_names)
    # A column that is declared to have no nulls is spared a flag for each value.
    fields = [
        field.with_nullable(field.name in _NULLABLE or table[field.name].null_count > 0) for field in table.schema
    ]
    coded = [field.name for field in fields if field.type == pa.string() or field.name in _REPEATING]
    data = io.BytesIO()
    pq.write_table(
        pa.table(table.columns, schema=pa.schema(fields)),
        data,
        compression="zstd",
        compression_level=3 if table.num_rows >= 1000 else 1,  # setting up a higher level is what costs a small one
        use_dictionary=coded,  # type: ignore[arg-type]
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_batch_size=16384,
        write_statistics=False,
        store_schema=False,
    )
    return PackedChunk(name, data.getvalue(), table.num_rows)


def parse(name: str, data: bytes, final: bool, packed_rows: int) -> Chunk:
    """`final`: no analysis can make the trace's tables again, so a column added since then is left blank.

    A chunk of a bulky table stays packed if it has `packed_rows` rows or more.
    """
    spec, file = TABLES[name], _open(data)
    if file.metadata.num_rows > _MOST_ROWS:
        raise ValueError("too many rows")
    missing = set(spec.schema.names) - set(file.schema_arrow.names) - ADDED_COLUMNS.get(name, frozenset())
    if missing and not final:
        raise OutdatedChunk if spec.derived else ValueError(f"{name} lacks {min(missing)}")
    if name in BULKY and file.metadata.num_rows >= packed_rows:
        return PackedChunk(name, data, file.metadata.num_rows)
    return _read(name, file, spec.schema.names)


def _open(data: bytes, coded: Sequence[str] = ()) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data), read_dictionary=list(coded) or None, pre_buffer=False)


@cache
def _types(name: str) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in TABLES[name].schema}


def _read(name: str, file: pq.ParquetFile, columns: Sequence[str]) -> pa.Table:
    """With today's columns and types, whichever format wrote it."""
    table = file.read(list(columns), use_threads=False)
    found = [kind.value_type if isinstance(kind, pa.DictionaryType) else kind for kind in table.schema.types]
    if table.column_names != list(columns) or found != [_types(name)[column] for column in columns]:
        table = table if table.num_columns else file.read(file.schema_arrow.names[:1], use_threads=False)
        table = from_columns(name, {column: table[column] for column in table.column_names}, columns)
    else:
        table = pa.Table.from_arrays(table.columns, list(columns))  # whether it may hold nulls varies by chunk
    if any(values.null_count for column, values in zip(columns, table.columns, strict=True) if column not in _NULLABLE):
        raise ValueError(f"a required value is missing in {name}")
    table.validate(full=True)  # text that is no UTF-8 would fail much later
    return table
