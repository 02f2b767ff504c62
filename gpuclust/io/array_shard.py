"""Files that hold arrays: one bare matrix, or several arrays by name."""

from __future__ import annotations

import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpuclust.backend.arrays import named_dtype
from gpuclust.data.dataset import RawPart
from gpuclust.errors import RowError
from gpuclust.io.locations import File, FileError
from gpuclust.io.shard import BLOCK_BYTES, MATRIX_NAME, Column, Kind, Shard
from gpuclust.storage.read_ahead import expect

PIECE_BYTES = 2**24
VECTOR_NAME = re.compile(r"emb|vec|feat", re.IGNORECASE)  # All that is known of a pickled array is its name.


@dataclass
class StoredArray(ABC):
    """An array in a file, seen as `rows` rows of `width` values."""

    file: File
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @abstractmethod
    def blocks(self, max_rows: int, start: int, stop: int) -> Iterator[np.ndarray]:
        """Matrices of `dtype`, each but the last of exactly `max_rows`."""

    def place(self) -> tuple[int, int] | None:
        """The offset of the first row and the stride, if rows lie in the file as they would in memory."""
        return None


@dataclass
class RawArray(StoredArray):
    """Values that lie one after another from `offset` on."""

    offset: int
    by_columns: bool = False

    def require_bytes(self, end: int) -> None:
        """Check the shape, which a header claims, against the `end` of the bytes that the array may take up."""
        if min(self.shape, default=0) < 0:
            raise FileError(f"{self.file} is damaged: its header claims the shape {self.shape}.")
        held, claimed = end - self.offset, math.prod(self.shape) * self.dtype.itemsize
        if held < claimed:
            cause = f"is cut off: the header claims shape {self.shape} in {claimed:,} bytes, but there are {held:,}"
            raise RowError(0 if self.by_columns else max(held, 0) // max(self.row_bytes, 1), cause, str(self.file))
        if held > claimed:
            raise FileError(f"{self.file} has {held - claimed:,} bytes more than its shape {self.shape} accounts for.")

    def stream(self) -> AbstractContextManager[BinaryIO]:
        return self.file.open()

    def blocks(self, max_rows: int, start: int, stop: int) -> Iterator[np.ndarray]:
        with self.stream() as stream:
            self.expect(stream, start, stop)
            for first in range(start, stop, max_rows):
                yield self._read(stream, first, min(max_rows, stop - first))

    def expect(self, stream: BinaryIO, start: int, stop: int) -> None:
        """Let a remote file start to fetch these rows."""
        if not self.by_columns:
            expect(stream, [[(self.offset + start * self.row_bytes, self.offset + stop * self.row_bytes)]])

    def _read(self, stream: BinaryIO, first: int, count: int) -> np.ndarray:
        if not self.by_columns:
            return self.fill(stream, self.offset + first * self.row_bytes, np.empty((count, self.width), self.dtype))
        columns = np.empty((self.width, count), self.dtype)
        for place, column in enumerate(columns):
            self.fill(stream, self.offset + (place * self.rows + first) * self.dtype.itemsize, column)
        return columns.T

    def fill(self, stream: Any, position: int, out: np.ndarray) -> np.ndarray:
        # Plain reads rather than a memory map, whose pages would count as the process's resident memory.
        stream.seek(position)
        if stream.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
            raise FileError(f"{self.file} ends early: it is cut short, or has changed since it was opened.")
        return out

    def place(self) -> tuple[int, int] | None:
        return None if self.by_columns else (self.offset, self.row_bytes)


class ArrayShard(Shard):
    """Matrices are columns of vectors, and arrays of one dimension are columns of numbers or text."""

    def __init__(self, file: File, arrays: Mapping[str, StoredArray]) -> None:
        self.file, self.arrays, self.names = file, arrays, list(arrays)
        self.has_names = self.names != [""]
        if not self.has_names:
            self._require_matrix("")
        usable = self.listed(Kind.VECTOR) or self.names
        self.rows = max((arrays[name].rows for name in usable), default=0)

    def listed(self, kind: Kind) -> list[str]:
        return [name for name, array in self.arrays.items() if array.shape and _kind(array) is kind]

    def unread(self) -> dict[str, int]:
        return {
            name: sys.maxsize if array.dtype.hasobject else array.shape[-1]
            for name, array in self.arrays.items()
            if (len(array.shape) > 2 and _kind(array) is Kind.OTHER)
            or (isinstance(array, RawArray) and array.dtype.hasobject and VECTOR_NAME.search(name))
        }

    def focus(self, name: str) -> None:
        array = self.arrays[name]
        if _kind(array) is not Kind.NUMBER and array.dtype.kind not in "US":
            self._require_matrix(name)
            self.rows = array.rows

    def _require_matrix(self, name: str) -> None:
        array, what = self.arrays[name], f"Array {name!r} of {self.file}" if name else str(self.file)
        if array.dtype.hasobject:
            raise FileError(f"{what} holds pickled Python objects, which are never loaded; save a numeric matrix.")
        if not _is_numeric(array.dtype):
            raise FileError(f"{what} holds values of type {array.dtype}, but real numbers are needed.")
        if _kind(array) is not Kind.VECTOR and array.shape != (0,):
            raise FileError(f"{what} has shape {array.shape}, but a matrix of rows by features is needed.")

    def column(self, name: str) -> Column:
        array = self.arrays[name]
        if array.rows != self.rows:
            raise FileError(f"Array {name!r} of {self.file} has {array.rows:,} rows, but the data has {self.rows:,}.")
        return self.describe(name)

    def describe(self, name: str) -> Column:
        array = self.arrays[name]
        if (kind := _kind(array)) is Kind.OTHER:
            return Column(kind)
        if array.dtype == bool:
            return Column(kind, array.width, np.dtype(np.uint8), is_boolean=True)
        return Column(kind, array.width, _native(array.dtype))

    def blocks(
        self, names: Sequence[str], dtype: np.dtype[Any], max_rows: int, start: int, stop: int, lenient: bool = False
    ) -> Iterator[np.ndarray]:
        if others := [name for name in names if self.column(name).kind is Kind.OTHER]:
            raise FileError(f"Array {others[0]!r} of {self.file} does not hold rows of numbers.")
        for parts in zip(*(self.arrays[name].blocks(max_rows, start, stop) for name in names), strict=True):
            matrices = [np.ascontiguousarray(part, dtype) for part in parts]
            yield matrices[0] if len(matrices) == 1 else np.hstack(matrices)

    def values(self, name: str) -> Iterator[pa.Array]:
        array = self.arrays[name]
        self.column(name)
        if isinstance(array, RawArray) and array.dtype.hasobject:
            raise FileError(
                f"Array {name!r} of {self.file} holds pickled objects, which are never loaded; save it as dtype=str."
            )
        if array.width != 1 or not _is_column(array):
            raise FileError(f"Array {name!r} of {self.file} does not hold one number or text for each row.")
        for block in array.blocks(max(1, BLOCK_BYTES // max(array.row_bytes, 16)), 0, array.rows):
            try:
                yield _to_arrow(block[:, 0])
            except (pa.ArrowException, UnicodeError) as error:
                raise FileError(f"Array {name!r} of {self.file} holds text that is not valid Unicode.") from error

    def stored_schema(self, id_column: str | None) -> pa.Schema:
        aligned = [name for name, array in self.arrays.items() if array.shape and array.rows == self.rows]
        if left_out := [name for name in aligned if not _is_column(self.arrays[name])]:
            raise FileError(f"Array {left_out[0]!r} of {self.file} is pickled, or is neither numbers nor text.")
        first = {name or MATRIX_NAME: next(self._stored_column(name, 1)) for name in aligned}
        return pa.schema({name: values.type for name, values in first.items()})

    def stored_rows(self, schema: pa.Schema) -> Iterator[dict[str, pa.Array]]:
        names = [name for name in self.names if (name or MATRIX_NAME) in schema.names]
        rows = max(1, BLOCK_BYTES // max(sum(self.arrays[name].row_bytes for name in names), 1))
        for columns in zip(*(self._stored_column(name, rows) for name in names), strict=True):
            yield {name or MATRIX_NAME: values for name, values in zip(names, columns, strict=True)}

    def _stored_column(self, name: str, rows: int) -> Iterator[pa.Array]:
        self.column(name)
        array = self.arrays[name]
        for block in array.blocks(rows, 0, array.rows):
            values = _to_arrow(block.ravel())
            yield pa.FixedSizeListArray.from_arrays(values, array.width) if len(array.shape) > 1 else values

    def _place(self, names: Sequence[str], dtype: np.dtype[Any]) -> tuple[int, int] | None:
        array = self.arrays[names[0]]
        return array.place() if len(names) == 1 and array.dtype == dtype else None

    def pieces(self, names: Sequence[str]) -> Sequence[int]:
        array = self.arrays[names[0]]
        return range(0, self.rows, max(1, PIECE_BYTES // array.row_bytes)) if type(array) is RawArray else [0]

    def read_into(self, names: Sequence[str], out: np.ndarray, start: int, lenient: bool = False) -> None:
        array = self.arrays[names[0]]
        if type(array) is RawArray and self._place(names, out.dtype):
            with array.stream() as stream:
                array.expect(stream, start, start + len(out))
                array.fill(stream, array.offset + start * array.row_bytes, out)
        elif len(names) == 1 and _kind(array) is Kind.VECTOR:  # Without the copy that makes each block contiguous.
            step = max(1, BLOCK_BYTES // out[0].nbytes)
            for row, block in zip(range(0, len(out), step), array.blocks(step, start, start + len(out)), strict=True):
                out[row : row + step] = block
        else:
            super().read_into(names, out, start, lenient)

    def raw_part(self, names: Sequence[str], dtype: np.dtype[Any]) -> RawPart | None:
        if self.file.local_path and (place := self._place(names, dtype)):
            return RawPart(self.file.local_path, place[0], self.rows, place[1])
        return None


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fiub" or dtype.name == "bfloat16" or dtype.name.startswith("float8")


def _is_column(array: StoredArray) -> bool:
    is_pickled = isinstance(array, RawArray) and array.dtype.hasobject
    return not is_pickled and (_is_numeric(array.dtype) or array.dtype.kind in "USOM")


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.name.startswith("float8"):
        return named_dtype("bfloat16")  # It holds every value of both 8-bit formats.
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _kind(array: StoredArray) -> Kind:
    """(n, 1, d), as batches of one leave it, is as good as (n, d)."""
    if not _is_numeric(array.dtype) or not array.shape or any(size != 1 for size in array.shape[1:-1]):
        return Kind.OTHER
    return Kind.VECTOR if len(array.shape) > 1 else Kind.NUMBER


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "SO":
        return pa.array(values.tolist(), pa.large_binary()).cast(pa.large_string())
    values = values.astype(_native(values.dtype))
    if values.dtype.kind == "U":
        if values.size and values.view(np.uint32).max() > 0x10FFFF:
            raise UnicodeError
        return pa.array(values.tolist(), pa.large_string())
    return pa.array(values.astype(np.float32) if values.dtype.name == "bfloat16" else values)
