"""Writing results as Parquet or CSV, a piece at a time."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpuclust.io.arrow_values import is_text

GROUP_ROWS = 2**18
FORMULA, SIGNED_NUMBER = r"^\s*[-=+@]|^[\t\r]", r"^-\d+(\.\d+)?$"
NOT_CSV_TYPES = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_nested)


def as_table(columns: Mapping[str, Any]) -> pa.Table:
    """A table of NumPy or Arrow columns, with NaN as a missing value and each row of a matrix as a list."""

    def as_arrow(values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(as_arrow(values.ravel()), values.shape[1])
        array = pa.array(values)
        if values.dtype.kind != "f":
            return array
        is_valid = np.packbits(~np.isnan(values), bitorder="little")  # Ten times as fast as pa.array's `mask`.
        return pa.Array.from_buffers(array.type, len(array), [pa.py_buffer(is_valid), array.buffers()[1]])

    return pa.table({name: as_arrow(values) for name, values in columns.items()})


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write one or more tables of one schema as one file, in the format of its suffix."""
    is_csv = path.suffix == ".csv"
    pieces = map(without_formulas, _joined(tables)) if is_csv else _joined(tables)
    first = next(pieces)
    with path.open("wb") as file:
        options = {} if is_csv else parquet_options(first.schema)
        with (pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(file, first.schema, **options) as writer:
            for table in chain([first], pieces):
                writer.write_table(table)


def as_text(values: Any) -> Any:
    """Any Arrow column as text. Bytes that are not UTF-8, such as a UUID's, are written in hexadecimal."""
    try:
        return values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cells = (cell.hex() if isinstance(cell, bytes) else cell for cell in values.to_pylist())
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())


def parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """Only labels repeat enough for a dictionary to pay, floats do not compress, and statistics of text are slow.

    DELTA_BINARY_PACKED would suit row numbers, but fastparquet reads wrong values from it without an error.
    """
    codecs = {field.name: "none" if pa.types.is_floating(field.type) else "snappy" for field in schema}
    summarized = [field.name for field in schema if not is_text(field.type)]
    return {"use_dictionary": ["label"], "compression": codecs, "write_statistics": summarized}


def _joined(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, rows = [], 0
    for table in tables:
        waiting.append(table)
        if (rows := rows + len(table)) >= GROUP_ROWS:
            yield pa.concat_tables(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def without_formulas(table: pa.Table) -> pa.Table:
    """A spreadsheet runs a cell that starts with = + - or @, even in quotes. An apostrophe makes it text."""
    for place, cells in enumerate(table.columns):
        name = table.column_names[place]
        if any(test(cells.type) for test in NOT_CSV_TYPES):
            cells = as_text(cells)
            table = table.set_column(place, name, cells)
        if not is_text(cells.type):
            continue
        if (safe := guarded(cells)) is not cells:
            table = table.set_column(place, name, safe)
            warnings.warn(
                f"In the CSV file, values of {name!r} that a spreadsheet would run as formulas start with an "
                "apostrophe; Parquet has them unchanged.",
                stacklevel=2,
            )
    return table


def guarded(cells: Any) -> Any:
    """Text with an apostrophe before each formula; `cells` itself if there is none."""
    is_formula = pc.and_not(pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, SIGNED_NUMBER))
    if not pc.any(is_formula).as_py():
        return cells
    return pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
