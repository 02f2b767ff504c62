"""k-means with a cap on the rows of each cluster.

Each centre has a price that is added to its distances: the dual variable of its cap. A round searches under the
prices, raises those of crowded clusters as an auction would, enforces the cap outright, and takes the means.
The best round is kept.
"""

from collections.abc import Callable

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Detail
from gpuclust.centroids.plan import affordable_passes
from gpuclust.centroids.steps import Sums, means, weighted_total
from gpuclust.data.executor import ResidentExecutor

MIN_ROUNDS, MAX_ROUNDS, PATIENCE = 6, 60, 20
BIDS = 2
# After this many searches for room, the rows left over go by their centre's distances instead of their own.
EXACT_EVICTIONS = 16


def cap_clusters(
    executor: ResidentExecutor,
    centres: Array,
    cap: int,
    spherical: bool,
    progress: Callable[[float], None],
) -> tuple[Array, np.ndarray]:
    """Centres, and labels that give none of them more than `cap` rows. There must be room for all rows."""
    backend, points, (k, d) = executor.backend, executor.points, centres.shape
    prices, best, stale = np.zeros(k), (np.inf, centres, np.empty(0, np.int32)), 0
    rounds = min(max(affordable_passes(*executor.shape, k), MIN_ROUNDS), MAX_ROUNDS)
    for _ in range(rounds):
        found = points.estimate_nearest(centres, None, Detail.RUNNER_UP, backend.asarray(prices))
        labels, second = to_host(found.labels), to_host(found.second)
        regret = to_host(found.runner_up - found.squared)
        demand = np.bincount(labels, minlength=k)
        _bid(labels, second, regret, prices, cap)
        _evict(executor, centres, labels, regret, prices, cap)
        sums, on_device = Sums.zeros(backend.xp, k, d), backend.asarray(labels)
        points.add_sums(sums.rows, sums.mass, on_device, None, executor.chunk.weights)
        centres = means(backend.xp, sums, centres, spherical)
        loss = float(weighted_total(points.squared_to(centres, on_device), executor.chunk.weights))
        stale = 0 if loss < best[0] * (1 - 1e-4) else stale + 1
        best = min(best, (loss, centres, labels), key=lambda entry: entry[0])
        if stale == PATIENCE:
            break
        # A price holds only while its cluster is in demand. Lowering it gently keeps rows from surging back.
        prices *= 1 - 0.2 * np.maximum(1 - demand / cap, 0)
        progress(1 / rounds)
    return best[1], best[2]


def _overflow(labels: np.ndarray, regret: np.ndarray, room: np.ndarray) -> np.ndarray:
    """The places of the rows that find no room: in each crowded cluster, those that would regret leaving least."""
    excess = np.maximum(np.bincount(labels, minlength=len(room)) - room, 0)
    crowded = np.flatnonzero(excess[labels])
    crowded = crowded[np.argsort(regret[crowded])]
    # NumPy sorts 16-bit keys in linear time.
    crowded = crowded[np.argsort(labels[crowded].astype(np.min_scalar_type(len(room))), kind="stable")]
    ordered = labels[crowded]
    firsts = np.searchsorted(ordered, np.arange(len(room)))
    return crowded[np.arange(len(crowded)) - firsts[ordered] < excess[ordered]]


def _bid(labels: np.ndarray, second: np.ndarray, regret: np.ndarray, prices: np.ndarray, cap: int) -> None:
    """Raise each crowded cluster's price until its excess prefers its second choice, in place."""
    for _ in range(BIDS):
        leaving, rise = _overflow(labels, regret, np.full(len(prices), cap)), np.zeros(len(prices))
        np.maximum.at(rise, labels[leaving], regret[leaving])
        prices += rise
        regret += rise[second] - rise[labels]
        swapped = np.flatnonzero(regret <= 0)
        labels[swapped], second[swapped], regret[swapped] = second[swapped], labels[swapped], -regret[swapped]


def _evict(
    executor: ResidentExecutor, centres: Array, labels: np.ndarray, regret: np.ndarray, prices: np.ndarray, cap: int
) -> None:
    """Send the excess of each crowded cluster to the best clusters that have room, in place."""
    backend, room, rows = executor.backend, np.full(len(prices), cap), np.arange(len(labels))
    for searches_left in reversed(range(EXACT_EVICTIONS + 1)):
        left_over = _overflow(labels[rows], regret, room)
        room = np.maximum(room - np.bincount(labels[rows], minlength=len(room)), 0)
        rows, vacant = rows[left_over], np.flatnonzero(room)
        if not (len(rows) and searches_left):
            break
        open_centres, penalties = centres[backend.asarray(vacant)], backend.asarray(prices[vacant])
        found = executor.points.estimate_nearest(open_centres, backend.asarray(rows), Detail.RUNNER_UP, penalties)
        labels[rows], regret = vacant[to_host(found.labels)], to_host(found.runner_up - found.squared)
    places = to_host(centres) if len(rows) else np.empty(0)
    for waiting in filter(len, np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)):
        nearest = np.argsort(np.square(places - places[labels[waiting[0]]]).sum(axis=1), kind="stable")
        labels[waiting] = nearest[np.searchsorted(np.cumsum(room[nearest]), np.arange(len(waiting)), "right")]
        room -= np.bincount(labels[waiting], minlength=len(room))
