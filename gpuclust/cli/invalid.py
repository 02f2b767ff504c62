"""--skip-invalid: finding the rows that cannot be clustered, reading the others, and putting the former back."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from gpuclust.data.dataset import Dataset, RawPart, RowRange, digest
from gpuclust.errors import RowError

SCAN_BYTES = 2**23
# Each gap splits a file's raw part, and a stream visits every part for every batch.
MAX_RAW_GAPS = 1000


def invalid_rows(dataset: Dataset, need_direction: bool) -> np.ndarray:
    """The ascending numbers of the rows that hold NaN or infinity or, if they `need_direction`, only zeros."""
    if (matrix := dataset.sparse()) is not None:
        is_invalid = np.diff((matrix != 0).indptr) == 0 if need_direction else np.zeros(len(dataset), bool)
        is_invalid[np.searchsorted(matrix.indptr, np.flatnonzero(~np.isfinite(matrix.data)), "right") - 1] = True
        return np.flatnonzero(is_invalid)
    found, start = [], 0
    for block in dataset.blocks(max(1, SCAN_BYTES // dataset.row_bytes)):
        is_valid = np.isfinite(block).all(axis=1)
        if need_direction:
            is_valid &= (block != 0).any(axis=1)
        found.append(start + np.flatnonzero(~is_valid))
        start += len(block)
    return np.concatenate(found)


class Skipped:
    """The rows that are left out. `rows` counts among all rows; a valid row's number counts among the valid alone."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self._valid_before = rows - np.arange(len(rows))

    def __len__(self) -> int:
        return len(self.rows)

    def among_all(self, valid_rows: Any) -> Any:
        """The numbers of valid rows, counted among all rows."""
        return valid_rows + np.searchsorted(self._valid_before, valid_rows, "right")

    def is_valid(self, start: int, stop: int) -> np.ndarray:
        """A mask over rows start..stop of all."""
        mask = np.ones(stop - start, bool)
        first, last = np.searchsorted(self.rows, (start, stop))
        mask[self.rows[first:last] - start] = False
        return mask

    def left_out_of(self, blocks: Iterator[Any], start: int = 0) -> Iterator[Any]:
        """Consecutive NumPy or Arrow blocks of all rows from `start` on, less the invalid rows."""
        for block in blocks:
            is_valid = self.is_valid(start, start + len(block))
            start += len(block)
            if is_valid.all():
                yield block
            elif is_valid.any():
                yield block[is_valid] if isinstance(block, np.ndarray) else block.filter(is_valid)


class ValidRows(Dataset):
    """A dataset less its skipped rows."""

    def __init__(self, whole: Dataset, skipped: Skipped) -> None:
        self.whole, self.skipped = whole, skipped
        self.shape, self.dtype = (len(whole) - len(skipped), whole.shape[1]), whole.dtype
        self._sparse = None if whole.sparse() is None else whole.sparse()[skipped.is_valid(0, len(whole))]

    def sparse(self) -> Any:
        return self._sparse

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        first, last = (int(self.skipped.among_all(row)) for row in slice(start, stop).indices(len(self))[:2])
        return self.skipped.left_out_of(self.whole.blocks(max_rows, first, last), first)

    def raw_parts(self) -> list[RawPart] | None:
        if len(self.skipped) > MAX_RAW_GAPS or self.whole.raw_parts() is None:
            return None
        gaps = [-1, *self.skipped.rows.tolist(), len(self.whole)]
        ranges = (RowRange(self.whole, before + 1, after) for before, after in pairwise(gaps))
        return [part for rows in ranges for part in rows.raw_parts() or ()]

    def locate(self, error: RowError) -> RowError:
        return self.whole.locate(error.at(self.skipped.among_all))

    def fingerprint(self) -> str:
        return digest([self.skipped.rows], self.whole.fingerprint())


def with_gaps(values: Any, is_valid: np.ndarray) -> Any:
    """Results for the valid rows, spread over all rows. The others get -1, False or a missing value, by the type."""
    if not isinstance(values, np.ndarray):
        values = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
        return values.take(pa.array(np.cumsum(is_valid) - 1, mask=~is_valid))
    kind = values.dtype.kind
    filler = {"f": np.nan, "i": -1, "u": -1, "b": False, "U": "-1", "O": "-1"}.get(kind)
    if filler is None:
        return with_gaps(pa.array(values), is_valid)
    dtype = {"u": np.int64, "U": object}.get(kind, values.dtype)
    spread = np.full((len(is_valid), *values.shape[1:]), filler, dtype)
    spread[is_valid] = values
    return spread
