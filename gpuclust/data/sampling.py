"""Taking some rows of a Dataset."""

from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.config import memory_budget, require_memory
from gpuclust.data.dataset import Dataset
from gpuclust.data.sparse_dataset import densify

BLOCK_BYTES = 2**23


def take_rows(dataset: Dataset | np.ndarray, chosen: np.ndarray, keep_sparse: bool = False) -> Any:
    """The rows with the ascending numbers `chosen`, on the host and in their own dtype, in one pass."""
    if isinstance(dataset, np.ndarray):
        return dataset[chosen]
    if (matrix := dataset.sparse()) is not None:
        return matrix[chosen] if keep_sparse else densify(matrix[chosen])
    require_memory(len(chosen) * dataset.row_bytes, f"A sample of {len(chosen):,} rows", "take a smaller one")
    taken, start = np.empty((len(chosen), dataset.shape[1]), dataset.dtype), 0
    for block in dataset.blocks(max(1, min(BLOCK_BYTES, memory_budget() // 8) // dataset.row_bytes)):
        first, last = np.searchsorted(chosen, [start, start + len(block)])
        taken[first:last] = to_host(block)[chosen[first:last] - start]
        start += len(block)
    return taken
