"""Files that are read as batches of Arrow columns."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from gpuclust.errors import RowError
from gpuclust.io.arrow_values import to_matrix, to_matrix_or_nan
from gpuclust.io.column_kinds import describe_text
from gpuclust.io.locations import File, FileError
from gpuclust.io.shard import BLOCK_BYTES, Column, Kind, Shard

VALUE_ROWS = 2**16
PARTITION_FOLDER = re.compile(r"(?<=/)([^/=]+)=([^/]*)(?=/)")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class TableShard(Shard):
    decimal: str | None = "."

    def __init__(self, file: File) -> None:
        self.file = file
        self._columns: dict[str, Column] = {}

    def _set_names(self, names: list[str]) -> None:
        """The file's own columns, and then as text the keys of the Hive partitions that it lies in."""
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise FileError(f"{self.file} has more than one column named {twice!r}; rename them.")
        folders = PARTITION_FOLDER.findall(self.file.url) if self.has_names and names else []
        keys = {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in folders}
        self.partition = {key: value for key, value in keys.items() if key not in names}
        self.names = [*names, *self.partition]
        self._columns |= {key: describe_text([value or ""]) for key, value in self.partition.items()}

    @abstractmethod
    def batches(self, names: Sequence[str], rows: int, start: int, stop: int) -> Iterator[tuple[int, list[pa.Array]]]:
        """Consecutive batches that cover start..stop, each with the number of its first row. `rows` hints at a size."""

    def _slices(
        self, names: Sequence[str], max_rows: int, start: int, stop: int
    ) -> Iterator[tuple[int, list[pa.Array]]]:
        """`batches` cut to exactly start..stop, and to `max_rows`."""
        stored = [name for name in names if name not in self.partition]
        for first, arrays in self.batches(stored or self.names[:1], max_rows, start, stop):
            if len(stored) < len(names):
                arrays = self._with_partition(names, arrays)
            end = min(first + len(arrays[0]), stop)
            for row in range(start, end, max_rows):
                yield row, [array[row - first : min(row + max_rows, end) - first] for array in arrays]
            start = max(start, end)
            if start == stop:
                return
        raise FileError(f"{self.file} ends at row {start:,}: it is damaged, or has changed since it was opened.")

    def _with_partition(self, names: Sequence[str], arrays: list[pa.Array]) -> list[pa.Array]:
        stored = iter(arrays)
        keys = {key: pa.scalar(value, pa.large_string()) for key, value in self.partition.items()}
        return [pa.repeat(keys[name], len(arrays[0])) if name in keys else next(stored) for name in names]

    def describe(self, name: str) -> Column:
        return self._columns[name]

    def expect(self, name: str, column: Column) -> Column:
        if self.describe(name).kind is Kind.EMPTY:
            self._columns[name] = column
        return self._columns[name]

    def values(self, name: str) -> Iterator[pa.Array]:
        return (arrays[0] for _, arrays in self._slices([name], VALUE_ROWS, 0, self.rows))

    def blocks(
        self, names: Sequence[str], dtype: np.dtype[Any], max_rows: int, start: int, stop: int, lenient: bool = False
    ) -> Iterator[np.ndarray]:
        width = sum(self.describe(name).width for name in names)
        # Decoding takes several times the memory of its result, so a large block is put together from small ones.
        step = min(max_rows, _rows_at_once(width * dtype.itemsize))
        block, filled = np.empty((0, 0)), 0
        for first, part in self._matrices(names, step, start, stop, lenient):
            while len(part):
                if filled == len(block):
                    block, filled = np.empty((min(max_rows, stop - first), width), dtype), 0
                count = min(len(part), len(block) - filled)
                block[filled : filled + count] = part[:count]
                part, first, filled = part[count:], first + count, filled + count
                if filled == len(block):
                    yield block

    def read_into(self, names: Sequence[str], out: np.ndarray, start: int, lenient: bool = False) -> None:
        step = _rows_at_once(out[0].nbytes)
        for first, part in self._matrices(names, step, start, start + len(out), lenient):
            out[first - start : first - start + len(part)] = part

    def _matrices(
        self, names: Sequence[str], max_rows: int, start: int, stop: int, lenient: bool
    ) -> Iterator[tuple[int, np.ndarray]]:
        columns = list(map(self.describe, names))
        for first, arrays in self._slices(names, max_rows, start, stop):
            try:
                matrix = self._side_by_side(arrays, names, columns, lenient)
            except RowError as error:
                raise RowError(first + error.row, error.cause, str(self.file)) from None
            yield first, matrix

    def _side_by_side(
        self, arrays: list[pa.Array], names: Sequence[str], columns: list[Column], lenient: bool
    ) -> np.ndarray:
        if len(arrays) == sum(c.width for c in columns) > 1 and all(array.type == arrays[0].type for array in arrays):
            # One conversion for hundreds of short columns. If it fails, the way below names the column.
            with suppress(RowError):
                return to_matrix(pa.concat_arrays(arrays), "", 1, self.decimal).reshape(len(arrays), -1).T
        parts = [
            to_matrix_or_nan(array, column.width, self.decimal, column.packed)
            if lenient
            else to_matrix(array, name, column.width, self.decimal, column.packed)
            for array, name, column in zip(arrays, names, columns, strict=True)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T


def _rows_at_once(row_bytes: int) -> int:
    """An odd multiple of 16: columns that lie a power of two apart evict one another from the cache when transposed."""
    return 16 * (max(16, BLOCK_BYTES // (16 * row_bytes)) | 1)
