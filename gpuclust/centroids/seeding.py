"""The first centres: given, drawn at random, or by greedy k-means++ (Arthur and Vassilvitskii, 2007) on a sample.

Textbook k-means++ picks one centre at a time, which is k small searches. Here a round draws several candidates
for each of a fraction of new centres, in proportion to squared distance, and keeps those that save the most. That
is O(log k) large searches, which run at the filter's full speed.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Detail
from gpuclust.backend.sparse_points import SparsePoints
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError

MAX_SPARSE_ROWS_PER_CENTRE = 100
# Where a round has no trials, a GPU draws this many times the rows that it wants, and takes the first distinct ones.
OVERDRAW = 4
SIGNATURE_ROWS = 64


def first_centres(
    executor: Executor, k: int, init: Any, spherical: bool, random: np.random.Generator, thorough: bool
) -> tuple[Array, float]:
    """Centres by KMeans' `init`, and a guess at a row's squared distance to its centre.

    Be `thorough` where training will not move centres out of bad places.
    """
    n, d = executor.shape[0], executor.values_per_row
    # A few rows a centre, and more while they cost little beside a pass.
    cheap = min(2**21 // (d + 256), n if thorough else 64 * k + 512)
    size = max(2 * k, min(8 * k, n if thorough else n // 16), min(n // 32, 2**22 // d, 2**15), cheap)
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
    if sample.backend.replay and not sample.is_sparse and k > first:
        before = random.bit_generator.state
        if (seeds := _without_waits(sample, k, random, growth, trials, first)) is not None:
            return seeds
        random.bit_generator.state = before
    points, n = sample.points, sample.shape[0]
    weights = np.ones(n) if sample.weights is None else sample.weights

    def distances_to(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centres = points.picked(rows) if isinstance(points, SparsePoints) else sample.take(rows)
        found = points.nearest(centres, detail=Detail.DISTANCES)
        return to_host(found.labels), to_host(found.squared)

    draw = _draw if trials > 1 else partial(_draw_distinct, _signatures(sample, random))
    chosen = new = draw(weights, first, random)
    squared = np.full(n, np.inf)
    while len(chosen) < k:
        squared = np.minimum(squared, distances_to(new)[1])
        wanted = _wanted(len(chosen), k, growth)
        new = draw(squared * weights, wanted * trials, random)
        if not len(new):  # Every row is on a centre: the rest can only be copies.
            new = np.resize(chosen, k - len(chosen))
        elif len(new) > wanted:
            nearest, offered = distances_to(new)
            savings = np.bincount(nearest, np.maximum(squared - offered, 0) * weights, len(new))
            new = new[np.argsort(-savings, kind="stable")[:wanted]]
        chosen = np.concatenate([chosen, new])
    return chosen


def _without_waits(
    sample: ResidentExecutor, k: int, random: np.random.Generator, growth: float, trials: int, first: int
) -> np.ndarray | None:
    """The same rounds on a GPU, with all random numbers drawn up front. None if one drew too few distinct rows.

    With several trials these are the host's random numbers, so both choose the same rows but for ties.
    """
    backend, points, weights = sample.backend, sample.points, sample.chunk.weights
    xp, device, n = backend.xp, backend.replay, sample.shape[0]
    assert device
    sizes, ends = [first], [first]
    while ends[-1] < k:
        sizes.append(_wanted(ends[-1], k, growth))
        ends.append(ends[-1] + sizes[-1])
    tries = [1] + [trials] * (len(sizes) - 1)
    draws = [
        np.sort(1 - random.random(size * each)) if each > 1 or size == 1 else 1 - random.random(size * OVERDRAW)
        for size, each in zip(sizes, tries, strict=True)
    ]
    quantiles = backend.asarray(np.concatenate(draws))
    chosen = xp.zeros(k + 1, np.int64)  # The last entry reports a shortage, so that one download brings both.
    odds = xp.ones(n) if weights is None else weights
    squared = xp.full(n, np.inf)
    used = 0
    for size, end, each, count in zip(sizes, ends, tries, map(len, draws), strict=True):
        drawn, new = device.draw_rows(odds, quantiles[used : used + count], size, chosen[k:]), chosen[end - size : end]
        used += count
        if each > 1:
            found = points.nearest(points.take(drawn), detail=Detail.DISTANCES)
            device.keep_best(drawn, found, squared, weights, new)
        else:
            new[...] = drawn[:size]
        if end < k:
            to_new = points.nearest(points.take(new), detail=Detail.DISTANCES).squared
            squared = xp.minimum(squared, to_new)
            odds = squared if weights is None else squared * weights
    seeds = to_host(chosen)
    return None if seeds[k] else seeds[:k]


def _wanted(chosen: int, k: int, growth: float) -> int:
    return min(k - chosen, math.ceil(growth * chosen))


def _draw(odds: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The distinct rows among `count` draws with these odds; none if all odds are zero."""
    cumulative = np.cumsum(odds)
    if not cumulative[-1] > 0:
        return np.empty(0, np.intp)
    return np.unique(np.searchsorted(cumulative, np.sort(1 - random.random(count)) * cumulative[-1]))


def _draw_distinct(signatures: np.ndarray, odds: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Up to `count` rows, without replacement and without copies, so that no further round must make up for those."""
    rows = np.flatnonzero(odds > 0)
    # Each row waits an exponential time at the rate of its odds, and the first to come are drawn.
    with np.errstate(over="ignore"):
        rows = rows[np.argsort(random.exponential(size=len(rows)) / odds[rows])]
    firsts = np.unique(signatures[rows], return_index=True)[1]
    return np.sort(rows[np.sort(firsts)[:count]])


def _signatures(sample: ResidentExecutor, random: np.random.Generator) -> np.ndarray:
    """A number that copies share, and other rows seldom do: the distance to a random mean of some rows."""
    some = to_host(sample.take(random.integers(sample.shape[0], size=SIGNATURE_ROWS)))
    mean = np.average(some, axis=0, weights=1 + random.random(SIGNATURE_ROWS))
    return to_host(sample.points.nearest(sample.backend.asarray(mean[None]), detail=Detail.DISTANCES).squared)
