"""k-means with a cap on the rows of each cluster.

Each centre has a price that is added to its distances: the dual variable of its cap. An auction gives the first
labels that keep to the cap. Each later round offers every row its best other centre under the prices, lets a
min-cost flow choose between the two, which also gives new prices, and takes the means. The old labels are among the
flow's choices, so it need not raise the loss. Lloyd's steps cannot carry centres far, so where the cap is costly they
first move to the crowded regions by weighted fits of a sample, which also gives the first prices.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.backend.protocol import Array, Detail
from gpuclust.centroids.few_pass import few_pass
from gpuclust.centroids.flow import choose_by_flow, sorted_by_cluster
from gpuclust.centroids.plan import affordable_passes, plan_fit
from gpuclust.centroids.steps import Sums, farthest_rows, means, weighted_total
from gpuclust.data.executor import ResidentExecutor

MIN_ROUNDS, MAX_ROUNDS = 6, 60
# Rounds end when one changes the loss by less than the first fraction, or the second once the spare work is spent.
TOLERANCE, LATE_TOLERANCE = 1e-5, 0.01
BIDS = 2
# After this many searches for room, the rows left over go by their centre's distances instead of their own.
EXACT_EVICTIONS = 16
# Centres are moved to the crowded regions if the auction multiplies the loss by more than this.
COSTLY = 1.2
# That takes this many fits of at most this many passes, on a sample.
FITS, FIT_PASSES = 8, 6
# The sample has between these many rows for each centre, and within that range about SAMPLE_VALUES values.
MIN_SAMPLED, MAX_SAMPLED, SAMPLE_VALUES = 64, 256, 2**21
# The fits aim at clusters of this fraction of the cap, since the sample misjudges their sizes.
FILL = 0.9


class _State(NamedTuple):
    loss: float
    centres: Array  # the means
    labels: np.ndarray
    squared: np.ndarray  # from each row to its centre
    prices: np.ndarray


def cap_clusters(
    executor: ResidentExecutor,
    centres: Array,
    cap: int,
    spherical: bool,
    progress: Progress,
) -> tuple[Array, np.ndarray]:
    """Centres, and labels that give none of them more than `cap` rows. There must be room for all rows."""
    state, free_loss = _auction(executor, centres, np.zeros(len(centres)), cap, spherical)
    if state.loss > COSTLY * free_loss and not executor.is_sparse:
        other = _on_sample(executor, centres, free_loss / executor.shape[0], cap, spherical)
        if len(other.labels) < executor.shape[0]:
            other, _ = _auction(executor, other.centres, other.prices, cap, spherical)
        state = min(state, other, key=lambda each: each.loss)
    best = _flow_rounds(executor, state, cap, spherical, progress)
    return best.centres, best.labels


def _flow_rounds(executor: ResidentExecutor, state: _State, cap: int, spherical: bool, progress: Progress) -> _State:
    rounds = min(max(affordable_passes(*executor.shape, len(state.centres)), MIN_ROUNDS), MAX_ROUNDS)
    best = state
    for number in range(2, MAX_ROUNDS + 1):
        before, state = state.loss, _flow_round(executor, state, cap, spherical)
        best = min(best, state, key=lambda each: each.loss)
        progress((number <= rounds) / rounds)
        if abs(before - state.loss) <= (TOLERANCE if number < rounds else LATE_TOLERANCE) * before:
            break
    return best


def _auction(
    executor: ResidentExecutor, centres: Array, prices: np.ndarray, cap: int, spherical: bool
) -> tuple[_State, float]:
    """Also returns the loss of these centres without a cap, if the `prices` are zero. It raises them in place."""
    found = executor.points.estimate_nearest(centres, None, Detail.RUNNER_UP, executor.backend.asarray(prices))
    labels, regret = to_host(found.labels), to_host(found.runner_up - found.squared)
    free_loss = float(weighted_total(found.squared, executor.chunk.weights))
    _bid(labels, to_host(found.second), regret, prices, cap)
    _evict(executor, centres, labels, regret, prices, cap)
    return _take_means(executor, centres, labels, prices, spherical), free_loss


def _flow_round(executor: ResidentExecutor, state: _State, cap: int, spherical: bool) -> _State:
    _, centres, own, squared, prices = state
    found = executor.points.estimate_nearest(centres, None, Detail.RUNNER_UP, executor.backend.asarray(prices))
    stays = to_host(found.labels) == own
    other = np.where(stays, to_host(found.second), to_host(found.labels))
    extra = np.where(stays, to_host(found.runner_up), to_host(found.squared)) - prices[other] - squared
    if executor.weights is not None:
        extra *= executor.weights / executor.weights.mean()
    leaves, new_prices = choose_by_flow(own, other, extra, len(prices), cap)
    labels = np.where(leaves, other, own)
    if np.bincount(labels).max() > cap:
        _evict(executor, centres, labels, np.abs(extra + new_prices[other] - new_prices[own]), new_prices, cap)
    if len(empty := np.flatnonzero(np.bincount(labels, minlength=len(prices)) == 0)):
        far = farthest_rows(squared, executor.weights, len(empty))
        labels[far] = empty[: len(far)]
    # Prices that know only two choices for each row overshoot.
    return _take_means(executor, centres, labels, (prices + new_prices) / 2, spherical)


def _take_means(
    executor: ResidentExecutor, centres: Array, labels: np.ndarray, prices: np.ndarray, spherical: bool
) -> _State:
    backend, points, weights = executor.backend, executor.points, executor.chunk.weights
    sums, on_device = Sums.zeros(backend, *centres.shape), backend.asarray(labels)
    points.add_sums(sums.rows, sums.mass, on_device, None, weights)
    centres = means(backend.xp, sums, centres, spherical)
    squared = points.squared_to(centres, on_device)
    return _State(float(weighted_total(squared, weights)), centres, labels, to_host(squared), prices)


def _on_sample(executor: ResidentExecutor, centres: Array, typical_loss: float, cap: int, spherical: bool) -> _State:
    """Refit a sample, each time with more weight on the rows of clusters that are too large, and then cap it."""
    n, (k, d) = executor.shape[0], centres.shape
    size = min(n, max(MIN_SAMPLED * k, min(MAX_SAMPLED * k, SAMPLE_VALUES // d)))
    rows = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
    points, boosts = executor.subset(rows), np.ones(len(rows))
    weights = np.ones(len(rows)) if executor.weights is None else executor.weights[rows]
    aim = max(FILL * cap, n / k) * len(rows) / n
    for seed in range(FITS):
        labels = to_host(points.estimate_nearest(centres).labels)
        boosts = np.maximum(boosts * np.bincount(labels)[labels] / aim, 1)
        sample = ResidentExecutor(executor.backend, points, executor.dtype, weights * boosts)
        plan = plan_fit(sample, k, FIT_PASSES)
        centres, _ = few_pass(sample, centres.copy(), plan, LATE_TOLERANCE, typical_loss, spherical, seed, quiet)
    sample, cap = ResidentExecutor(executor.backend, points, executor.dtype, weights), -(-cap * len(rows) // n)
    return _flow_rounds(sample, _auction(sample, centres, np.zeros(k), cap, spherical)[0], cap, spherical, quiet)


def _overflow(labels: np.ndarray, regret: np.ndarray, room: np.ndarray) -> np.ndarray:
    """The places of the rows that find no room: in each crowded cluster, those that would regret leaving least."""
    excess = np.maximum(np.bincount(labels, minlength=len(room)) - room, 0)
    crowded = np.flatnonzero(excess[labels])
    crowded = sorted_by_cluster(crowded[np.argsort(regret[crowded])], labels, len(room))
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
