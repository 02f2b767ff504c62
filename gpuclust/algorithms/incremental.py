"""What the methods that grow a tree row by row share."""

from collections.abc import Iterator

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.config import memory_budget
from gpuclust.data.dataset import Dataset
from gpuclust.errors import RowError

# A block takes well under a second to insert, which keeps Ctrl-C prompt.
MAX_ROWS, MAX_VALUES = 1 << 14, 1 << 19


def rows_in_order(dataset: Dataset) -> Iterator[np.ndarray]:
    """All rows, checked, as consecutive float64 blocks on the host."""
    cpu, start = get_backend("cpu"), 0
    values = min(MAX_VALUES, memory_budget() // 256)
    for block in filter(len, dataset.blocks(min(max(values // dataset.shape[1], 1), MAX_ROWS))):
        try:
            rows = cpu.points(block).take()
        except RowError as error:
            raise dataset.locate(RowError(start + error.row, error.cause)) from None
        yield rows
        start += len(rows)


def with_room(array: np.ndarray, used: int, *shape: int) -> np.ndarray:
    """The first `used` rows of an array, in the corner of zeros whose shape starts with `shape`."""
    larger = np.zeros((*shape, *array.shape[len(shape) :]), array.dtype)
    larger[(slice(used), *map(slice, array.shape[1:]))] = array[:used]
    return larger
