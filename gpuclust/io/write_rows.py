"""Writing the user's own rows, whose columns may be of any type, as Parquet, CSV or JSON Lines."""

import base64
import datetime
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from gpuclust.config import memory_budget
from gpuclust.io.arrow_values import is_bytes, is_list, plain
from gpuclust.io.text_types import JSON
from gpuclust.io.write_tables import guarded, without_formulas

# A row group is held as tables, and again as encoded pages.
MAX_GROUP_BYTES, GROUP_FRACTION = 2**26, 1 / 8
# Python's objects take about ten times the room of Arrow's values.
TEXT_BATCH_BYTES = 2**19


def write_parquet(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    # Trying a dictionary on an embedding's values would take most of the time, and never pays.
    repeating = [field.name for field in schema if not (field.type.num_fields or pa.types.is_floating(field.type))]
    group_bytes = min(MAX_GROUP_BYTES, memory_budget() * GROUP_FRACTION)
    with pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer:
        waiting, size = [], 0
        for table in tables:
            waiting.append(table)
            size += table.nbytes
            if size >= group_bytes:
                writer.write_table(pa.concat_tables(waiting))
                waiting, size = [], 0
        if waiting:
            writer.write_table(pa.concat_tables(waiting))


def write_csv(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    names = guarded(pa.array(schema.names, pa.string())).to_pylist()

    def cells(batch: pa.RecordBatch) -> pa.Table:
        return without_formulas(pa.table(list(map(_cells, batch.columns)), names=names))

    with pyarrow.csv.CSVWriter(file, cells(pa.RecordBatch.from_pylist([], schema)).schema) as writer:
        for batch in _small_batches(tables):
            writer.write_table(cells(batch))


def write_json_lines(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    for batch in _small_batches(tables):
        rows = zip(*map(_objects, batch.columns), strict=True)
        text = "".join(_json(dict(zip(schema.names, row, strict=True))) + "\n" for row in rows)
        file.write(text.encode(errors="backslashreplace"))  # Half of a surrogate pair gets JSON's own escape.


WRITERS: dict[str, Callable[[BinaryIO, pa.Schema, Iterable[pa.Table]], None]] = {
    "parquet": write_parquet,
    "csv": write_csv,
    "jsonl": write_json_lines,
}


def _small_batches(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    for table in tables:
        yield from table.to_batches(max(1, TEXT_BATCH_BYTES * len(table) // max(table.nbytes, 1)))


def _cells(values: pa.Array) -> pa.Array:
    """A column of a type that Arrow can write as CSV."""
    if isinstance(values.type, pa.UuidType) or values.type.num_fields or is_bytes(values.type):
        return pa.array([None if item is None else _cell(item) for item in _objects(values)], pa.string())
    values = plain(values)
    if values.type.num_fields or is_bytes(values.type):
        return _cells(values)
    return values.cast(pa.float32()) if pa.types.is_float16(values.type) else values


def _cell(item: Any) -> str:
    return _json(item) if isinstance(item, list | dict) else _as_text(item)


def _objects(values: pa.Array) -> list[Any]:
    if values.type == JSON:
        return [text and json.loads(text) for text in values.to_pylist()]
    return list(values.cast(_without_times(values.type)).to_pylist())


def _without_times(kind: pa.DataType) -> pa.DataType:
    """The type with text in place of times, since Python's have no nanoseconds, and float32 in place of float16."""
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pa.string()
    if pa.types.is_duration(kind):
        return pa.int64()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if is_list(kind) and (item := _without_times(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    return pa.float32() if pa.types.is_float16(kind) else kind


def _as_text(item: Any) -> str:
    """What JSON has no form for."""
    if isinstance(item, bytes):
        return base64.b64encode(item).decode()
    return item.isoformat() if isinstance(item, datetime.date) else str(item)


_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_text).encode
