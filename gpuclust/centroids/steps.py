"""Steps over one chunk, and arithmetic on centres, that the parts of k-means share."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Detail
from gpuclust.data.executor import Chunk, Executor, ResidentExecutor


class Sums(NamedTuple):
    """Weighted sums of rows and of weights, one for each cluster."""

    rows: Array
    mass: Array

    @classmethod
    def zeros(cls, backend: Backend, k: int, d: int) -> "Sums":
        return cls(backend.zeros(k, d), backend.zeros(k))


def add_to_nearest(centres: Array, chunk: Chunk, total: Sums) -> None:
    labels = chunk.points.estimate_nearest(centres, chunk.rows).labels
    chunk.points.add_sums(total.rows, total.mass, labels, chunk.rows, chunk.weights)


def label_rows(centres: Array, detail: Detail, chunk: Chunk) -> tuple[Array, ...]:
    return chunk.points.nearest(centres, detail=detail)[: detail + 1]


def assign(executor: Executor, centres: Array) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre and squared distance to it, on the host."""
    labels, squared = executor.map(partial(label_rows, centres, Detail.DISTANCES))
    return labels, squared


def reassign(
    executor: Executor, centres: Array, changed: np.ndarray, labels: np.ndarray, squared: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`assign`, given its result from before a few centres `changed`. It may overwrite that."""
    if not isinstance(executor, ResidentExecutor) or 4 * len(changed) > len(centres):
        return assign(executor, centres)
    # Only these rows can change. They see all centres, so that ties and rounding go as in a full search.
    _, to_changed = assign(executor, centres[executor.backend.asarray(changed)])
    rows = np.flatnonzero((to_changed <= squared * (1 + 1e-6)) | np.isin(labels, changed))
    if len(rows):
        found = executor.points.nearest(centres, executor.backend.asarray(rows), Detail.DISTANCES)
        labels[rows], squared[rows] = to_host(found.labels), to_host(found.squared)
    return labels, squared


def column_means(executor: Executor, weighted: bool = True) -> np.ndarray:
    """The (1, d) mean of all rows, on the host."""
    sums = executor.fold(partial(_add_rows, weighted), Sums.zeros(executor.backend, 1, executor.shape[1]))
    return to_host(sums.rows / sums.mass)


def _add_rows(weighted: bool, chunk: Chunk, total: Sums) -> None:
    labels = chunk.backend.xp.zeros(chunk.points.shape[0], np.int32)
    chunk.points.add_sums(total.rows, total.mass, labels, None, chunk.weights if weighted else None)


def weighted_total(values: Array, weights: Array | None) -> Array:
    return (values if weights is None else values * weights).sum()


def row_dots(xp: Any, a: Array, b: Array) -> Array:
    # NumPy's einsum makes no temporary; CuPy's is slow to plan.
    return np.einsum("ij,ij->i", a, b) if xp is np else (a * b).sum(axis=1)


def squared_lengths(xp: Any, vectors: Array) -> Array:
    return row_dots(xp, vectors, vectors)


def means(xp: Any, sums: Sums, otherwise: Array, spherical: bool) -> Array:
    """The mean of each cluster, or its direction if `spherical`. One that has neither gets its row of `otherwise`."""
    divisor = xp.sqrt(squared_lengths(xp, sums.rows)) if spherical else sums.mass
    defined = (sums.mass > 0) & (divisor > 0)
    result = sums.rows / xp.where(defined, divisor, 1.0)[:, None]
    if xp is not np or not defined.all():  # A GPU would have to be waited for.
        xp.copyto(result, otherwise, where=~defined[:, None])
    return result


def farthest_rows(squared: np.ndarray, weights: np.ndarray | None, count: int) -> np.ndarray:
    """Up to `count` rows of positive weight that are not on their centres: the farthest, in scikit-learn's order."""
    squared = squared if weights is None else np.where(weights > 0, squared, 0)
    rows = np.argpartition(squared, -count)[: -count - 1 : -1]
    return rows[squared[rows] > 0]
