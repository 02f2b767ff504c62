"""A Dask array as a Dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.data.dataset import ArrayDataset, Dataset


class DaskArrayDataset(Dataset):
    """With a Dask client the rows stay on its workers (see cluster.py). Without one, blocks are computed here."""

    def __init__(self, array: Any) -> None:
        if array.ndim != 2 or array.dtype.kind not in "fiu" or not array.shape[1]:
            raise ValueError(f"Expected a real 2D array with columns, got {array.dtype} of shape {array.shape}.")
        if np.isnan(array.shape).any():
            raise ValueError("The Dask array's length is not known; call its compute_chunk_sizes() first.")
        self.array, self.shape, self.dtype = array.rechunk({1: -1}), array.shape, array.dtype

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        for block in self.array[start:stop].blocks:
            yield from ArrayDataset(to_host(block.compute())).blocks(max_rows)

    def fingerprint(self) -> str:
        return str(self.array.map_blocks(_fingerprint, drop_axis=1, chunks=(1,), dtype=object).compute().tolist())


def _fingerprint(block: Any) -> np.ndarray:
    return np.array([ArrayDataset(block).fingerprint()], object)
