"""The Dataset on files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from gpuclust.data.dataset import Dataset, RawPart
from gpuclust.errors import RowError
from gpuclust.host.threads import map_blocks
from gpuclust.io.shard import Column, Shard
from gpuclust.io.shards import Shards


class FileDataset(Dataset):
    """Some columns of some files, as a matrix that is read on demand. `open_dataset` makes one.

    Attributes
    ----------
    shape, dtype
        The dtype is the files' own, or one that holds all of theirs. Text is read as float64.
    features : list of str
        The columns that make up the matrix.
    id_column : str or None
    """

    def __init__(self, shards: Shards, features: Sequence[str], id_column: str | None = None) -> None:
        self.shards, self.features, self.id_column = shards, list(features), id_column
        shards.focus(self.features)
        if id_column is not None:
            shards.require_scalar(id_column)
            for shard in shards.filled:
                shard.column(id_column)
        expected = [shards.column(name) for name in self.features]
        dtypes = {dtype for shard in shards.filled for dtype in self._checked_dtypes(shard, expected)}
        self.shape, self.dtype = (shards.rows, sum(column.width for column in expected)), _common_dtype(dtypes)

    def _checked_dtypes(self, shard: Shard, expected: list[Column]) -> Iterator[np.dtype[Any]]:
        for name, first in zip(self.features, expected, strict=True):
            column, within = shard.column(name), f" in column {name!r}" if name else ""
            if column.width != first.width or not column.width:
                # A file whose first rows are missing or broken has no true width; reading one says what is wrong.
                for doubted in (self.shards.first, shard):
                    if not doubted.column(name).width:
                        raise RowError(0, f"has no values{within}", str(doubted.file))
                    next(doubted.blocks([name], np.dtype(np.float64), 1, 0, 1))
                cause = (
                    f"has {column.width} values{within}, but the rows of {self.shards.first.file} have {first.width}"
                )
                raise RowError(0, cause, str(shard.file))
            yield column.dtype

    @property
    def files(self) -> list[str]:
        """The paths or URLs, in the order of their rows."""
        return [shard.file.url for shard in self.shards.all]

    def blocks(self, most_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        start, stop, _ = slice(start, stop).indices(len(self))
        for shard in self.shards.filled:
            if max(start, 0) < min(stop, shard.rows):
                yield from shard.blocks(self.features, self.dtype, most_rows, max(start, 0), min(stop, shard.rows))
            start, stop = start - shard.rows, stop - shard.rows

    def read(self) -> np.ndarray:
        """All rows as one matrix, read on all threads."""
        whole, pieces, offset = np.empty(self.shape, self.dtype), [], 0
        for shard in self.shards.filled:
            for start, stop in pairwise(sorted({*shard.pieces(self.features), shard.rows})):
                pieces.append((shard, whole[offset + start : offset + stop], start))
            offset += shard.rows

        def read_piece(place: int, _stop: int) -> None:
            shard, out, start = pieces[place]
            shard.read_into(self.features, out, start)

        map_blocks(read_piece, len(pieces), 1)
        return whole

    def ids(self) -> np.ndarray:
        """Each row's id, exactly as stored (text, for a text table), or the row numbers without an `id_column`."""
        return np.arange(len(self)) if self.id_column is None else self.column(self.id_column)

    def column(self, name: str) -> np.ndarray:
        """Any one column of the files, exactly as stored. With missing values it holds objects, and None for those."""
        values = pa.chunked_array(self.shards.values(name))
        return np.array(values.to_pylist(), object) if values.null_count else values.to_numpy()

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
