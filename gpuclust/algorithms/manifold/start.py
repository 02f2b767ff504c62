"""Starting positions from the rows' principal components, which also set where the pieces of a graph lie."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gpuclust.backend.arrays import unusable_row
from gpuclust.data.dataset import Dataset
from gpuclust.data.sampling import chosen_blocks
from gpuclust.errors import RowError
from gpuclust.host.threads import single_threaded_blas

SAMPLE_ROWS = 1024


def principal_start(
    dataset: Dataset, groups: np.ndarray, n_components: int, unit_rows: bool, random: np.random.Generator
) -> np.ndarray:
    """The mean principal components of each group of rows, from a random sample and one more row of every group."""
    sample = np.unique(random.integers(len(dataset), size=SAMPLE_ROWS))
    members = np.empty(groups.max() + 1, np.intp)
    members[groups] = np.arange(len(groups))
    chosen = np.union1d(sample, members)
    with single_threaded_blas():
        project = _projection(np.concatenate(list(_checked_blocks(dataset, sample, unit_rows))), n_components, random)
        components = np.concatenate([project(rows) for rows in _checked_blocks(dataset, chosen, unit_rows)])
    start = np.zeros((len(members), n_components))
    for axis, values in enumerate(components.T):
        start[:, axis] = np.bincount(groups[chosen], values) / np.bincount(groups[chosen])
    return start


def _projection(rows: np.ndarray, count: int, random: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    centre = rows.mean(axis=0)
    scaled = ((rows - centre) / (np.abs(rows - centre).max() or 1)).astype(np.float32)
    axes = randomized_svd(scaled, min(count, *rows.shape), n_iter=4, random_state=int(random.integers(2**31)))[2]
    return lambda others: (others - centre) @ axes.T


def _checked_blocks(dataset: Dataset, rows: np.ndarray, unit_rows: bool) -> Iterator[np.ndarray]:
    """These ascending rows as blocks of float64. They are checked, as no search reads them if a graph is given."""
    for places, block in chosen_blocks(dataset, rows):
        values = block.astype(np.float64)
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        if len(bad := np.flatnonzero(~np.isfinite(lengths) | (unit_rows & (lengths == 0)))):
            raise RowError(int(rows[places][bad[0]]), unusable_row(values, bad[0]).cause)
        yield values / lengths if unit_rows else values
