"""What every file format provides: named columns of equal length, read by ranges of rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuclust.data.dataset import RawPart
from gpuclust.io.locations import File

HEAD_ROWS = 256  # the rows from which a column's kind is judged
BLOCK_BYTES = 2**22
MATRIX_NAME = "embedding"  # for a bare matrix, when it becomes a column of a table


class Kind(Enum):
    VECTOR = "vectors"
    NUMBER = "numbers"
    UNREAD = "may hold vectors, in a form that cannot be read"
    EMPTY = "empty"  # as far as it has been looked at
    OTHER = "text"  # also dates, and whatever else is no feature unless it is asked for


class Column(NamedTuple):
    kind: Kind
    width: int = 1
    dtype: np.dtype[Any] = np.dtype(np.float64)  # of its values as numbers, in native byte order
    is_boolean: bool = False
    is_whole: bool = False  # True for vectors of integers, which may be token ids
    is_padded: bool = False  # True for numbers written with leading zeros, as codes are
    packed: str | None = None  # the type of the floats whose bytes each cell holds, raw or as base64


class Shard(ABC):
    """One file. It holds no open handle and no rows, so it pickles small and any thread may read it."""

    file: File
    rows: int
    names: list[str]  # A file that is one bare matrix has the one name "".
    has_names = True  # False if `names` are made up
    format: str
    id_name: str | None = None  # the column that the format itself gives for ids
    partition: Mapping[str, str | None] = {}  # those of `names` that come from folders named key=value
    nested: Collection[str] = ()  # those of `names` that are fields of another column, as vector.text is
    dialect: Mapping[str, Any] | None = None  # how a text table is written

    @abstractmethod
    def describe(self, name: str) -> Column: ...

    def column(self, name: str) -> Column:
        """`describe`, for a column that is to be read. It raises if that cannot be done."""
        return self.describe(name)

    @abstractmethod
    def blocks(
        self, names: Sequence[str], dtype: np.dtype[Any], max_rows: int, start: int, stop: int, lenient: bool = False
    ) -> Iterator[np.ndarray]:
        """Rows start..stop of these columns side by side, as C-contiguous matrices that the caller may keep.

        If `lenient`, a cell that is missing or cannot be read gives NaN instead of an error.
        """

    @abstractmethod
    def values(self, name: str) -> Iterator[pa.Array]:
        """One column exactly as it is stored, in pieces."""

    @abstractmethod
    def stored_schema(self, id_column: str | None) -> pa.Schema:
        """All the file's own columns. Text formats take a pass to find their types, and keep the ids as they are."""

    @abstractmethod
    def stored_rows(self, schema: pa.Schema) -> Iterator[dict[str, pa.Array]]:
        """Those columns, a few megabytes at a time. Text formats give them the types that `schema` has for them."""

    def value_type(self, name: str) -> pa.DataType:
        return next(self.values(name)).type

    def look_further(self, names: Sequence[str]) -> None:
        """Judge these columns, whose first rows are empty, by the first values that they have."""
        return

    def expect(self, name: str, column: Column) -> Column:
        """The column, given how another file has it. A width that only reading would tell is taken from there."""
        return self.column(name)

    def listed(self, kind: Kind) -> list[str]:
        """The names of the columns of one kind."""
        return [name for name in self.names if self.describe(name).kind is kind]

    def unread(self) -> dict[str, int]:
        """The columns that may hold vectors but cannot be read, with a guess at each one's width."""
        return {name: self.describe(name).width for name in self.listed(Kind.UNREAD)}

    def focus(self, name: str) -> None:
        """Count rows by this column of vectors, in a format whose columns may differ in length."""
        return

    def pieces(self, names: Sequence[str]) -> Sequence[int]:
        """Ascending rows from 0 at which reading can start at no extra cost, so that threads can share the file."""
        return [0]

    def read_into(self, names: Sequence[str], out: np.ndarray, start: int, lenient: bool = False) -> None:
        """Fill `out` with the rows from `start` on."""
        filled = 0
        step = max(1, BLOCK_BYTES // out[0].nbytes)
        for block in self.blocks(names, out.dtype, step, start, start + len(out), lenient):
            out[filled : filled + len(block)] = block
            filled += len(block)

    def raw_part(self, names: Sequence[str], dtype: np.dtype[Any]) -> RawPart | None:
        return None
