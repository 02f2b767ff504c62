"""The rows of an input with all their columns, in the types that the files give them."""

from collections.abc import Iterator

import pyarrow as pa

from gpuclust.io.locations import FileError
from gpuclust.io.shard import Shard
from gpuclust.io.shards import Shards
from gpuclust.io.text_types import JSON, TEXT, common_schema, has_empty_struct


def whole_schema(shards: Shards, id_column: str | None) -> pa.Schema:
    """Every column of any file, in a type that holds the values of all, and then the keys of partitions."""
    schemas = [shard.stored_schema(id_column) for shard in shards.filled]
    if shards.first.format == "json":
        schema = common_schema(schemas, JSON)
        schema = pa.schema([field.with_type(JSON) if has_empty_struct(field.type) else field for field in schema])
    else:
        schema = schemas[0] if all(map(schemas[0].equals, schemas)) else common_schema(schemas, TEXT)
    for key in dict.fromkeys(key for shard in shards.filled for key in shard.partition if key not in schema.names):
        schema = schema.append(pa.field(key, TEXT))
    return pa.schema([field.with_type(_writable(field.type)) for field in schema], schema.metadata)


def whole_rows(shards: Shards, schema: pa.Schema) -> Iterator[pa.Table]:
    """All rows in order, as small tables of that `whole_schema`."""
    return shards.in_turn(_conformed(shard, schema) for shard in shards.filled)


def _writable(kind: pa.DataType) -> pa.DataType:
    """Arrow can neither decode nor write a dictionary of string views, as Polars makes."""
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.dictionary(kind.index_type, pa.large_string(), kind.ordered)
    return kind


def _conformed(shard: Shard, schema: pa.Schema) -> Iterator[pa.Table]:
    """A column that the file lacks is missing in its rows."""
    read = 0
    with shard.file.naming_errors():
        for stored in shard.stored_rows(schema):
            rows = len(next(iter(stored.values())))
            columns = []
            for field in schema:
                values = stored.get(field.name)
                if values is None:
                    values = pa.repeat(pa.scalar(shard.partition.get(field.name), field.type), rows)
                try:
                    columns.append(values if values.type == field.type else values.cast(field.type))
                except pa.ArrowException as error:
                    raise FileError(
                        f"Column {field.name!r} of {shard.file} holds {values.type}, and no one type holds both that "
                        "and the other files' values; give the column one type in all files."
                    ) from error
            read += rows
            yield pa.table(columns, schema=schema)
    if read != shard.rows:
        raise FileError(f"{shard.file} has changed since it was opened: it has {read:,} rows, not {shard.rows:,}.")
