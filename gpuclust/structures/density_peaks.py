"""The significant peaks of a kNN density: a pilot clustering, against which methods choose their parameters.

Peaks are merged by their prominence, as in ToMATo (Chazal, Guibas, Oudot and Skraba, 2013). The prominence that is
needed is a multiple of the density's standard error, as in d'Errico, Facco, Laio and Rodriguez (2021).
"""

import math
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.metric import Metric
from gpuclust.structures.dendrogram import find_root, number_by_first_row

Setting = TypeVar("Setting")

MIN_ROWS, MAX_ROWS = 50, 1 << 14
# In more columns a kNN density is too rough to judge by, and its search is quadratic.
MAX_COLUMNS = 6
# The density is that of sqrt(n) neighbours, up to MAX_NEIGHBORS. Rows are linked to the nearest LINKS.
MAX_NEIGHBORS, LINKS = 32, 10
# The prominence of a significant peak, over that which chance gives the most prominent. The pilot has a clustering
# for each, so that a split that only the laxer one makes counts half.
PROMINENCES = (1.3, 1.9)
# A row is background if its density is under this fraction of its cluster's median.
BACKGROUND = 0.1
# Settings whose agreements with the pilot differ by less are equally good.
MARGIN = 0.01


def pilot_rows(n: int, most: int = MAX_ROWS) -> np.ndarray:
    """The ascending numbers of at most `most` random rows, always the same."""
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def pilot_labels(rows: np.ndarray) -> np.ndarray | None:
    """One or two clusterings, of shape (c, m), that give each of the (m, d) host rows its peak, or -1 for background.

    None if there is a single peak, or if the rows are too few, too wide or too often copies for a kNN density.
    """
    if rows.shape[1] > MAX_COLUMNS:
        return None
    distinct, places = np.unique(rows, axis=0, return_inverse=True)
    if len(distinct) < max(MIN_ROWS, 0.75 * len(rows)):
        return None
    backend, k = get_backend("cpu"), min(math.isqrt(len(distinct)), MAX_NEIGHBORS)
    found = backend.pairs.index(backend.points(distinct), Metric("sqeuclidean")).neighbors(k)
    distances, neighbors = np.sqrt(found.reduced).clip(1e-300), found.rows
    heights = _log_density(distances, neighbors)
    basins = _basins(heights, neighbors[:, :LINKS])
    passes = _passes(heights, basins, distances, neighbors)
    peaks = (_merge_basins(heights, basins, passes, k, prominence)[basins] for prominence in PROMINENCES)
    labels = np.array([_without_background(heights, each, k) for each in peaks])
    labels = labels[labels.max(axis=1) > 0]
    return labels[:, places.ravel()] if len(labels) else None


def best_setting(pilot: np.ndarray, trials: Iterable[tuple[Setting, np.ndarray]]) -> Setting:
    """Of settings with the labels that they give, the earliest that agrees with the pilot as well as any."""
    scored = [(setting, np.mean([agreement(each, labels) for each in pilot])) for setting, labels in trials]
    best = max(score for _, score in scored)
    return next(setting for setting, score in scored if score >= best - MARGIN)


def agreement(pilot: np.ndarray, labels: np.ndarray) -> float:
    """The adjusted Rand index, with each row of noise as a cluster of its own."""

    def pairs(keys: np.ndarray) -> float:
        counts = np.unique(keys, return_counts=True)[1]
        return float(counts @ (counts - 1))

    n = len(pilot)
    first, second = pairs(pilot[pilot >= 0]), pairs(labels[labels >= 0])
    both = pairs((labels.astype(np.int64) * n + pilot)[(pilot >= 0) & (labels >= 0)])
    by_chance = first * second / (n * (n - 1))
    return (both - by_chance) / ((first + second) / 2 - by_chance)


def _without_background(heights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """The labels, with -1 for background and for peaks of at most k rows."""
    order, sizes = np.lexsort((heights, labels)), np.bincount(labels)
    medians = heights[order[np.minimum(np.cumsum(sizes) - sizes + sizes // 2, len(order) - 1)]]
    kept = (sizes[labels] > k) & (heights >= medians[labels] + math.log(BACKGROUND))
    return number_by_first_row(np.where(kept, labels, -1))


def _log_density(distances: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Up to a constant, averaged over the nearest rows. The dimension is estimated as by Levina and Bickel (2004)."""
    logs, nearest = np.log(distances), neighbors[:, : neighbors.shape[1] // 3]
    dimension = 1 / max(np.median((logs[:, -1:] - logs[:, :-1]).mean(axis=1)), 1 / MAX_COLUMNS)
    heights = -dimension * np.log(distances.mean(axis=1))
    return np.column_stack([heights, heights[nearest]]).mean(axis=1)


def _basins(heights: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """The row at which each row ends, by steps to its nearest higher neighbour."""
    rows, higher = np.arange(len(heights)), heights[neighbors] > heights[:, None]
    return _ends(np.where(higher.any(axis=1), neighbors[rows, higher.argmax(axis=1)], rows))


def _passes(
    heights: np.ndarray, basins: np.ndarray, distances: np.ndarray, neighbors: np.ndarray
) -> list[tuple[int, int, float]]:
    """Pairs of basins that have mutual neighbours, with the greatest height at which they meet, the highest first."""
    near, lengths = neighbors[:, :LINKS], distances[:, :LINKS]
    first, places = np.nonzero((basins[near] != basins[:, None]) & (lengths <= lengths[near, -1]))
    second = near[first, places]
    a, b, meeting = basins[first], basins[second], np.minimum(heights[first], heights[second])
    order = np.argsort(-meeting, kind="stable")
    highest = order[np.sort(np.unique((a * len(basins) + b)[order], return_index=True)[1])]
    return list(zip(a[highest].tolist(), b[highest].tolist(), meeting[highest].tolist(), strict=True))


def _merge_basins(
    heights: np.ndarray, basins: np.ndarray, passes: list[tuple[int, int, float]], k: int, prominence: float
) -> np.ndarray:
    """For the top row of each basin, that of its significant peak."""
    n = len(heights)
    # A log density has an error of about 1 / sqrt(k). The greatest of m = n / k errors is sqrt(2 ln m) times that.
    needed = prominence * math.sqrt(2 * math.log(n / k) / k)
    parents, sizes = np.arange(n), np.bincount(basins, minlength=n)
    for a, b, height in passes:
        low, high = sorted((find_root(parents, a), find_root(parents, b)), key=lambda top: heights[top])
        if low != high and (heights[low] - height < needed or min(sizes[low], sizes[high]) <= k):
            parents[low] = high
            sizes[high] += sizes[low]
    return _ends(parents)


def _ends(steps: np.ndarray) -> np.ndarray:
    """Where each path of steps ends."""
    while (steps[steps] != steps).any():
        steps = steps[steps]
    return steps
