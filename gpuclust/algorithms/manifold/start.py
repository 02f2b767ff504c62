"""Starting positions from the rows' principal components, which also set where the pieces of a graph lie."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gpuclust.backend.arrays import to_host, unusable_row
from gpuclust.data.dataset import Dataset
from gpuclust.errors import RowError
from gpuclust.host.threads import single_threaded_blas

SAMPLE, BLOCK_BYTES = 1024, 2**24


def principal_start(
    dataset: Dataset, groups: np.ndarray, n_components: int, unit_rows: bool, random: np.random.Generator
) -> np.ndarray:
    """The mean principal components of each group of rows, from a random sample and one more row of every group."""
    sample = np.unique(random.integers(len(dataset), size=SAMPLE))
    members = np.empty(groups.max() + 1, np.intp)
    members[groups] = np.arange(len(groups))
    chosen = np.union1d(sample, members)
    with single_threaded_blas():
        project = _projection(np.concatenate(list(_take(dataset, sample, unit_rows))), n_components, random)
        components = np.concatenate([project(rows) for rows in _take(dataset, chosen, unit_rows)])
    start = np.zeros((len(members), n_components))
    for axis, values in enumerate(components.T):
        start[:, axis] = np.bincount(groups[chosen], values) / np.bincount(groups[chosen])
    return start


def _projection(rows: np.ndarray, count: int, random: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    centre = rows.mean(axis=0)
    scaled = ((rows - centre) / (np.abs(rows - centre).max() or 1)).astype(np.float32)
    axes = randomized_svd(scaled, min(count, *rows.shape), n_iter=4, random_state=int(random.integers(2**31)))[2]
    return lambda others: (others - centre) @ axes.T


def _take(dataset: Dataset, rows: np.ndarray, unit_rows: bool) -> Iterator[np.ndarray]:
    """These ascending rows as blocks of float64. They are checked, as no search reads them if a graph is given."""
    first = 0
    for block in dataset.blocks(max(1, BLOCK_BYTES // dataset.row_bytes)):
        inside = rows[slice(*np.searchsorted(rows, [first, first + len(block)]))]
        values = to_host(block[inside - first]).astype(np.float64)
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        if len(bad := np.flatnonzero(~np.isfinite(lengths) | (unit_rows & (lengths == 0)))):
            raise RowError(int(inside[bad[0]]), unusable_row(values, bad[0]).cause)
        yield values / lengths if unit_rows else values
        first += len(block)
