"""--standardize: each column less its mean, in units of its standard deviation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust.data.dataset import Dataset, digest
from gpuclust.errors import RowError

# The blocks do not depend on the memory budget, so neither do the last bits of the means.
BLOCK_VALUES = 2**20


class Scaling(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray  # the standard deviation, or 1 for a constant column

    @classmethod
    def of(cls, dataset: Dataset) -> Scaling:
        """The means and deviations of the columns, in one pass."""
        from sklearn.preprocessing import StandardScaler  # Most runs do not standardise.

        scaler, start = StandardScaler(), 0
        for block in dataset.blocks(max(1, BLOCK_VALUES // dataset.shape[1])):
            if len(bad := np.flatnonzero(~np.isfinite(block).all(axis=1))):
                raise dataset.locate(RowError(start + int(bad[0]), "contains NaN or infinity"))
            scaler.partial_fit(block.astype(np.float64))
            start += len(block)
        return cls(scaler.mean_, scaler.scale_)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return (rows.astype(np.float64) - self.mean) / self.scale

    def as_lists(self) -> dict[str, Any]:
        return {"mean": self.mean.tolist(), "scale": self.scale.tolist()}


class StandardizedDataset(Dataset):
    def __init__(self, raw: Dataset, scaling: Scaling) -> None:
        self.raw, self.scaling = raw, scaling
        self.shape, self.dtype = raw.shape, np.result_type(raw.dtype, np.float32)

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        step = max(1, BLOCK_VALUES // self.shape[1])  # It bounds the float64 temporaries.
        for block in self.raw.blocks(max_rows, start, stop):
            scaled = np.empty(block.shape, self.dtype)
            for first in range(0, len(block), step):
                scaled[first : first + step] = self.scaling.apply(block[first : first + step])
            yield scaled

    def locate(self, error: RowError) -> RowError:
        return self.raw.locate(error)

    def fingerprint(self) -> str:
        return digest(self.scaling, self.raw.fingerprint())
