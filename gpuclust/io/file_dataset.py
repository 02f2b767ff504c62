"""The Dataset on files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from gpuclust.data.dataset import Dataset, RawPart
from gpuclust.errors import RowError
from gpuclust.host.threads import map_blocks
from gpuclust.io.locations import FileError
from gpuclust.io.shard import Column, Kind, Shard
from gpuclust.io.shards import Shards
from gpuclust.io.sparse_files import SparseArray
from gpuclust.io.table_shard import TableShard
from gpuclust.storage.read_ahead import remote_map


class FileDataset(Dataset):
    """Some columns of some files, as a matrix that is read on demand. `open_dataset` makes one.

    Attributes
    ----------
    shape, dtype
        The dtype is the files' own, or one that holds all of theirs. Text is read as float64.
    features : list of str
        The columns that make up the matrix.
    id_column : str or None
    left_out : dict
        The reason for each column that is not in the matrix, if `open_dataset` made the choice.
    lenient : bool
        Whether a cell that is missing or cannot be read gives NaN instead of an error.
    """

    def __init__(
        self, shards: Shards, features: Sequence[str], id_column: str | None = None, lenient: bool = False
    ) -> None:
        self.shards = shards
        self.features = list(features)
        self.id_column = id_column
        self.lenient = lenient
        self.left_out: dict[str, str] = {}
        shards.focus(self.features)
        if id_column is not None:
            shards.require_scalar(id_column)
            for shard in shards.filled:
                shard.value_type(id_column)
        expected = [shards.column(name) for name in self.features]
        dtypes = {dtype for shard in shards.filled for dtype in self._checked_dtypes(shard, expected)}
        if lenient and isinstance(shards.first, TableShard):
            dtypes = {dtype if dtype.kind == "f" else np.result_type(dtype, np.float32) for dtype in dtypes}
        self.shape = (shards.rows, sum(column.width for column in expected))
        self.dtype = _common_dtype(dtypes)

    def _checked_dtypes(self, shard: Shard, expected: list[Column]) -> Iterator[np.dtype[Any]]:
        for name, first in zip(self.features, expected, strict=True):
            if self.lenient:  # Reading would not refuse a file of another width, but give NaN for all its rows.
                shard.describe(name)
            column = shard.expect(name, first)
            if first.kind is Kind.UNREAD:
                raise FileError(
                    f"Column {name!r} of {shard.file} cannot be read as vectors: each row must have one list of "
                    "numbers, or the bytes of float32 or float64 values."
                )
            if column.width != first.width or not column.width:
                self._refuse(shard, name, first.width)
            yield column.dtype

    def _refuse(self, shard: Shard, name: str, width: int) -> None:
        within, first = f" in column {name!r}" if name else "", self.shards.first
        # A file whose first rows are broken has no true width; reading one says what is wrong.
        for doubted in (first, shard):
            if not doubted.column(name).width:
                raise RowError(0, f"has no values{within}", str(doubted.file))
            next(doubted.blocks([name], np.dtype(np.float64), 1, 0, 1))
        cause = f"has {shard.column(name).width} values{within}, but the rows of {first.file} have {width}"
        raise RowError(0, cause, str(shard.file))

    @property
    def files(self) -> list[str]:
        """The paths or URLs, without any secrets, in the order of their rows."""
        return [shard.file.url for shard in self.shards.all]

    def blocks(self, most_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        start, stop, _ = slice(start, stop).indices(len(self))
        parts = []
        for shard in self.shards.filled:
            low, high = max(start, 0), min(stop, shard.rows)
            if low < high:
                parts.append(shard.blocks(self.features, self.dtype, most_rows, low, high, self.lenient))
            start, stop = start - shard.rows, stop - shard.rows
        return self.shards.in_turn(parts)

    def read(self) -> np.ndarray:
        """All rows as one matrix, read on all threads."""
        whole, pieces, offset = np.empty(self.shape, self.dtype), [], 0
        for shard in self.shards.filled:
            for start, stop in pairwise(sorted({*shard.pieces(self.features), shard.rows})):
                pieces.append((shard, whole[offset + start : offset + stop], start))
            offset += shard.rows

        def read_piece(place: int, _stop: int) -> None:
            shard, out, start = pieces[place]
            shard.read_into(self.features, out, start, self.lenient)

        if self.shards.first.file.local_path:
            map_blocks(read_piece, len(pieces), 1)
        else:
            remote_map(lambda place: read_piece(place, place + 1), range(len(pieces)))
        self.require_unchanged()
        return whole

    def sparse(self) -> Any:
        return self._sparse

    @cached_property
    def _sparse(self) -> Any:
        arrays = [getattr(shard, "arrays", {}).get(self.features[0]) for shard in self.shards.filled]
        sparse = [array for array in arrays if isinstance(array, SparseArray)]
        if len(self.features) > 1 or len(sparse) < len(arrays):
            return None
        parts = [array.loaded.matrix for array in sparse]
        self.require_unchanged()
        return parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, "csr", self.dtype)

    def ids(self) -> np.ndarray:
        """Each row's id, exactly as stored (text, for a text table), or the row numbers without an `id_column`."""
        return np.arange(len(self)) if self.id_column is None else self.column(self.id_column)

    def column(self, name: str) -> np.ndarray:
        """Any one column of the files, exactly as stored. With missing values it holds objects, and None for those."""
        self.require_unchanged()
        values = pa.chunked_array(self.shards.values(name))
        return np.array(values.to_pylist(), object) if values.null_count else values.to_numpy()

    def require_unchanged(self) -> None:
        """Raise if a file has been written to, replaced or removed since it was opened."""
        self.shards.require_unchanged()

    def record(self) -> dict[str, Any]:
        """Which files, columns and id are used, and which are left out and why, as JSON takes it."""
        columns = {"columns": self.features, "left_out": self.left_out, "id_column": self.id_column}
        return self.shards.record() | columns

    def raw_parts(self) -> list[RawPart] | None:
        parts = []
        for shard in self.shards.filled:
            if (part := shard.raw_part(self.features, self.dtype)) is None:
                return None
            parts.append(part)
        return parts

    def locate(self, error: RowError) -> RowError:
        return self.shards.locate(error)

    def fingerprint(self) -> str:
        """Text that changes if the files, as they were when opened, or the chosen columns do."""
        return f"{self.shards.fingerprint()} {self.features}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        count = len(self.shards.all)
        return f"<FileDataset {self.shape[0]:,} x {self.shape[1]:,} {self.dtype} in {count} file{'s' * (count > 1)}>"


def _common_dtype(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    if len(dtypes) == 1:
        return dtypes.pop()
    return np.result_type(*(np.float32 if dtype.name == "bfloat16" else dtype for dtype in dtypes))
