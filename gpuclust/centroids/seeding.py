"""The first centres: given, drawn at random, or by greedy k-means++ (Arthur and Vassilvitskii, 2007) on a sample.

Textbook k-means++ picks one centre at a time, which is k small searches. Here a round draws several candidates
for each of a fraction of new centres, in proportion to squared distance, and keeps those that save the most. That
is O(log k) large searches, which run at the filter's full speed.
"""

import math
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Detail
from gpuclust.backend.sparse_points import SparsePoints
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError

MAX_SPARSE_ROWS_PER_CENTRE = 100


def first_centres(
    executor: Executor, k: int, init: Any, spherical: bool, random: np.random.Generator, thorough: bool
) -> tuple[Array, float]:
    """Centres by KMeans' `init`, and a guess at a row's squared distance to its centre.

    Be `thorough` where training will not move centres out of bad places.
    """
    n, d = executor.shape[0], executor.values_per_row
    # A few rows a centre, and more while they cost little beside a pass.
    size = max(2 * k, min(8 * k, n if thorough else n // 16), min(n // 32, 2**22 // d, 2**15), 2**21 // (d + 256))
    if executor.is_sparse and not thorough:
        size = min(size, MAX_SPARSE_ROWS_PER_CENTRE * k)
    sample = executor.sample(size, random)
    if callable(init):
        init = init(to_host(sample.points.take()), k, np.random.RandomState(random.integers(2**32)))
    if not isinstance(init, str):
        centres = _given_centres(init, k, spherical, executor)
    elif init == "random":
        odds = None if sample.weights is None else sample.weights / sample.weights.sum()
        centres = sample.take(random.choice(sample.shape[0], k, replace=sample.shape[0] < k, p=odds))
    elif executor.is_sparse and not thorough:
        centres = sample.take(kmeans_plus_plus(sample, k, random, 1, 3))
    elif thorough or k * sample.shape[0] * d < 2**26:
        centres = sample.take(kmeans_plus_plus(sample, k, random, 1 / 16 if thorough else 1 / 2, 2 + int(math.log(k))))
    else:
        # A large fit moves badly placed centres, so more rounds and trials than these did not lower the loss.
        centres = sample.take(kmeans_plus_plus(sample, k, random, 2, 1, first=1 + k // 27))
    probe = executor.backend.asarray(random.integers(sample.shape[0], size=256))
    return centres, float(sample.points.nearest(centres, probe, Detail.DISTANCES).squared.mean())


def _given_centres(init: Any, k: int, spherical: bool, executor: Executor) -> Array:
    given, expected = as_dataset(init), (k, executor.shape[1])
    if given.shape != expected:
        raise ValueError(f"The shape of the initial centers {given.shape} does not match (n_clusters, d) = {expected}.")
    try:
        return executor.backend.points(given.read(), spherical).take()
    except RowError as error:
        raise RowError(error.row, error.cause, "init") from None


def kmeans_plus_plus(
    sample: ResidentExecutor, k: int, random: np.random.Generator, growth: float, trials: int, first: int = 1
) -> np.ndarray:
    """The numbers of k rows. After the `first`, a round adds the fraction `growth`, from `trials` candidates each."""
    points, n = sample.points, sample.shape[0]
    weights = np.ones(n) if sample.weights is None else sample.weights

    def distances_to(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centres = points.picked(rows) if isinstance(points, SparsePoints) else sample.take(rows)
        found = points.nearest(centres, detail=Detail.DISTANCES)
        return to_host(found.labels), to_host(found.squared)

    chosen = new = _draw(weights, first, random)
    squared = np.full(n, np.inf)
    while len(chosen) < k:
        squared = np.minimum(squared, distances_to(new)[1])
        wanted = min(k - len(chosen), math.ceil(growth * len(chosen)))
        new = _draw(squared * weights, wanted * trials, random)
        if not len(new):  # Every row is on a centre: the rest can only be copies.
            new = np.resize(chosen, k - len(chosen))
        elif len(new) > wanted:
            nearest, offered = distances_to(new)
            savings = np.bincount(nearest, np.maximum(squared - offered, 0) * weights, len(new))
            new = new[np.argsort(-savings, kind="stable")[:wanted]]
        chosen = np.concatenate([chosen, new])
    return chosen


def _draw(odds: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The distinct rows among `count` draws with these odds; none if all odds are zero."""
    cumulative = np.cumsum(odds)
    if not cumulative[-1] > 0:
        return np.empty(0, np.intp)
    return np.unique(np.searchsorted(cumulative, np.sort(1 - random.random(count)) * cumulative[-1]))
