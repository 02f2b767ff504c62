"""Taking some rows of a Dataset."""

from collections.abc import Iterator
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
    taken = np.empty((len(chosen), dataset.shape[1]), dataset.dtype)
    for places, rows in chosen_blocks(dataset, chosen):
        taken[places] = rows
    return taken


def chosen_blocks(dataset: Dataset, chosen: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Block by block, a slice of the ascending numbers `chosen`, and those rows on the host."""
    start = 0
    for block in dataset.blocks(max(1, min(BLOCK_BYTES, memory_budget() // 8) // dataset.row_bytes)):
        places = slice(*np.searchsorted(chosen, [start, start + len(block)]))
        yield places, to_host(block[chosen[places] - start])
        start += len(block)
