"""The types of columns in CSV and JSON, which have none of their own. A type is given only if every value keeps it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.errors import RowError
from gpuclust.io.arrow_values import is_list, to_matrix
from gpuclust.io.shard import Column, Kind

TEXT = pa.string()
JSON = pa.json_()  # for values of several kinds, which no other type holds
WHOLE = r"^(0|-?[1-9]\d{0,17})$"
# A number would lose these leading zeros, this plus sign or some of these digits.
CODE = r"^\s*(-?0\d|\+|-?\d{16,}\s*$)"


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """The type that holds the values of both, if there is one."""
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return None


def type_of_cells(cells: pa.Array, column: Column, decimal: str | None) -> pa.DataType:
    """Of some cells of a text table, in a column whose first rows are as `column` says."""
    cells = cells.filter(pc.not_equal(cells, ""))
    if not len(cells):
        return pa.null()
    if column.kind is Kind.VECTOR and not column.packed:
        kind = pa.list_(pa.float64())
    elif column.kind is not Kind.NUMBER:
        return TEXT
    elif column.is_boolean:
        kind = pa.bool_()
    elif pc.all(pc.match_substring_regex(cells, WHOLE)).as_py():
        return pa.int64()
    elif pc.any(pc.match_substring_regex(cells, CODE)).as_py():
        return TEXT
    else:
        kind = pa.float64()
    with suppress(RowError, pa.ArrowInvalid):
        cells_as(kind, cells, column, decimal)
        return kind
    return TEXT


def cells_as(kind: pa.DataType, cells: pa.Array, column: Column, decimal: str | None) -> pa.Array:
    """An empty cell is a missing value."""
    is_empty = pc.equal(cells, "")
    if not (is_list(kind) or pa.types.is_floating(kind)):
        return pa.nulls(len(cells)) if pa.types.is_null(kind) else pc.if_else(is_empty, None, cells).cast(kind)
    if not len(filled := cells.filter(pc.invert(is_empty))):
        return pa.nulls(len(cells), kind)
    values = pa.array(to_matrix(filled, "", column.width, decimal).ravel())
    values = pa.FixedSizeListArray.from_arrays(values, column.width) if is_list(kind) else values
    is_missing = is_empty.to_numpy(zero_copy_only=False)
    return values.cast(kind).take(pa.array(np.cumsum(~is_missing) - 1, mask=is_missing))


def type_of_values(values: list[Any]) -> pa.DataType:
    """Of some values of a key in JSON."""
    # Arrow would take true as 1.0 beside a fraction.
    if {bool, float} <= set(map(type, values)):
        return JSON
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return pa.array(values).type
    return JSON


def values_as(kind: pa.DataType, values: list[Any]) -> pa.Array:
    if kind == JSON:
        return pa.array([None if value is None else json.dumps(value) for value in values], TEXT).cast(JSON)
    return pa.array(values, kind)


def common_schema(schemas: Iterable[pa.Schema], mixed: pa.DataType) -> pa.Schema:
    """All the columns of all `schemas`. One whose types have nothing in common gets the type `mixed`."""
    kinds: dict[str, pa.DataType] = {}
    for schema in schemas:
        for field in schema:
            before = kinds.setdefault(field.name, field.type)
            if before != field.type:
                common = common_type(before, field.type)
                kinds[field.name] = mixed if common is None else common
    return pa.schema(kinds)


def has_empty_struct(kind: pa.DataType) -> bool:
    """Parquet cannot store one."""
    children = [kind.field(place).type for place in range(kind.num_fields)]
    return (pa.types.is_struct(kind) and not children) or any(map(has_empty_struct, children))
