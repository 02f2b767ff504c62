"""A Dataset is rows that can be read again and again, wherever they lie."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.errors import RowError


class RawPart(NamedTuple):
    """Consecutive rows that lie in a local file just as they would in memory, so any of them is one read away."""

    path: str | int  # or an open file's descriptor
    offset: int  # bytes before the first row's first value
    rows: int
    stride: int  # bytes from one row to the next


class Dataset(ABC):
    """A numeric matrix that is read lazily. Those on files pickle small, so that Dask workers read for themselves."""

    shape: tuple[int, int]
    dtype: np.dtype[Any]

    @abstractmethod
    def blocks(self, max_rows: int, /, start: int = 0, stop: int | None = None) -> Iterator[Array]:
        """Rows start..stop in order, as matrices of `dtype` of at most `max_rows`, in memory of that order."""

    def read(self) -> Array:
        """All rows as one matrix. The caller has checked that they fit."""
        whole, filled = np.empty(self.shape, self.dtype), 0
        for block in self.blocks(max(1, 2**24 // self.row_bytes)):
            whole[filled : filled + len(block)] = block
            filled += len(block)
        return whole

    def sparse(self) -> Any:
        """All rows as a checked SciPy CSR matrix, if they are stored sparse; else None."""
        return None

    def raw_parts(self) -> list[RawPart] | None:
        """Where all the rows lie, in order; None unless every one can be read that way."""
        return None

    def fingerprint(self) -> str:
        """A text that changes when the rows do."""
        return digest(self.blocks(max(1, 2**24 // self.row_bytes)), self.shape, self.dtype)

    def locate(self, error: RowError) -> RowError:
        """`error`, whose row counts from the start of the dataset, restated with its file and its row there."""
        return error

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]


class RowRange(Dataset):
    """Rows start..stop of another dataset."""

    def __init__(self, whole: Dataset, start: int, stop: int) -> None:
        self.whole, self.start, self.stop = whole, start, stop
        self.shape, self.dtype = (stop - start, whole.shape[1]), whole.dtype

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[Array]:
        return self.whole.blocks(max_rows, self.start + start, self.stop if stop is None else self.start + stop)

    def raw_parts(self) -> list[RawPart] | None:
        if (parts := self.whole.raw_parts()) is None:
            return None
        kept, first = [], 0
        for part in parts:
            low, high = max(self.start - first, 0), min(self.stop - first, part.rows)
            if low < high:
                kept.append(part._replace(offset=part.offset + low * part.stride, rows=high - low))
            first += part.rows
        return kept

    def locate(self, error: RowError) -> RowError:
        return self.whole.locate(error.at(self.start.__add__))


class ArrayDataset(Dataset):
    """A NumPy or CuPy matrix that the caller holds, so that it costs nothing of the budget."""

    def __init__(self, values: Array) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[Array]:
        rows = self.values[start:stop]
        return (rows[first : first + max_rows] for first in range(0, len(rows), max_rows))

    def read(self) -> Array:
        return self.values


def digest(arrays: Iterable[Array], *facts: object) -> str:
    """A hash of the arrays' bytes and the facts' texts."""
    running = hashlib.sha256(repr(facts).encode())
    for values in arrays:
        running.update(np.ascontiguousarray(to_host(values)).view(np.uint8).data)
    return running.hexdigest()
