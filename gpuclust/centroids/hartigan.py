"""The default k-means of sparse rows: Hartigan's method (1975), in batches.

A short text shares few words with the others, so its own pull on its centre decides Lloyd's rule, which stops early.
Hartigan's rule counts that pull in. It needs only each cluster's sum and that sum's squared length, which a move
updates in the time of the row's nonzeros, so no batch reads all k x d values.

No move of one row mends a badly placed centre. So a fit starts from twice as many seeds as it needs, and merges the
spare clusters by Ward's criterion after each of its first passes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.sparse_points import SparsePoints
from gpuclust.backend.sparse_rows_protocol import ClusterSums
from gpuclust.centroids.steps import Sums, means, weighted_total
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Chunk, ResidentExecutor
from gpuclust.host.jit import kernel

# The rows of a batch move at once, each as if the others stayed. That errs little if they are a small fraction.
BATCHES = 4
MERGE_PASSES = 2
# Costs are differences of squared lengths. They are too rough if the loss is below this fraction of those.
MIN_LOSS_FRACTION = 1e-6
MAX_MEAN_SQUARE = 1e200  # of a row, so that the square of a cluster's sum is finite


def seed_count(k: int, n: int, d: int) -> int:
    """With at most d clusters, the products of their sums take no more memory than the sums."""
    return max(k, min(2 * k, n // 2, d))


def suits_hartigan(executor: Any, typical_loss: float) -> bool:
    mean_square = float(executor.points.side(2.0).totals.sum()) / executor.shape[0]
    return MIN_LOSS_FRACTION * mean_square < typical_loss and mean_square < MAX_MEAN_SQUARE


def hartigan(
    executor: Any,
    seeds: Array,
    k: int,
    max_iter: int,
    tol: float,
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, int]:
    """k centres from k or more seeds, and the number of passes, which end once the loss falls by less than `tol`."""
    backend, xp = executor.backend, executor.backend.xp
    labels = executor.points.nearest(seeds).labels
    state = LoopState(labels=labels, loss=np.inf, **_sums_of(executor.chunk, labels, len(seeds))._asdict())
    for number in resumable(state, max_iter, backend):
        clusters = ClusterSums(state.sums, state.squares, state.mass)
        for batch in executor.batches(BATCHES, seed + number):
            batch.fold(partial(_move_rows, state.labels, spherical), clusters)
        if spare := len(state.mass) - k:
            left = spare // 3 if number + 1 < min(MERGE_PASSES, max_iter) else 0
            state.labels = _merged_labels(backend, clusters, spare - left)[state.labels]
            vars(state).update(_sums_of(executor.chunk, state.labels, k + left)._asdict())
        else:
            before, state.loss = state.loss, _loss(executor, clusters, spherical)
            state.done = before - state.loss <= tol * state.loss
        progress(1)
    return means(xp, Sums(xp.ascontiguousarray(state.sums.T), state.mass), seeds[:k], spherical), state.iterations


def _merged_labels(backend: Backend, clusters: ClusterSums, count: int) -> Array:
    """New labels for the clusters, after the `count` merges that raise the loss least, one after another (Ward)."""
    products, mass = to_host(backend.matmul(clusters.sums.T, clusters.sums)), to_host(clusters.mass).copy()
    targets = np.arange(len(mass))
    _merge(products, mass, count, np.full(len(mass), -np.inf), targets)
    return backend.asarray(np.unique(targets, return_inverse=True)[1], np.int32)


@kernel(allocates=False)
def _merge(products: np.ndarray, mass: np.ndarray, count: int, bounds: np.ndarray, targets: np.ndarray) -> None:
    """A merge makes no other one cheaper, so a cluster's last known cost is a lower bound on its present one."""
    while count:
        a = b = 0
        for j in range(len(mass)):
            a = j if bounds[j] < bounds[a] else a
        least = np.inf
        for j in range(len(mass)):
            if j != a and targets[j] == j:
                cost = 0.0
                if mass[a] > 0 and mass[j] > 0:
                    ratio = mass[j] / mass[a]
                    cost = (products[a, a] * ratio + products[j, j] / ratio - 2 * products[a, j]) / (mass[a] + mass[j])
                if cost < least:
                    b, least = j, cost
        if least > bounds[a]:
            bounds[a] = least
            continue
        for j in range(len(mass)):
            products[b, j] += products[a, j]
        for j in range(len(mass)):
            products[j, b] += products[j, a]
            targets[j] = b if targets[j] == a else targets[j]
        mass[b] += mass[a]
        bounds[a] = np.inf
        count -= 1


def _sums_of(whole: Chunk, labels: Array, k: int) -> ClusterSums:
    xp, (n, d) = whole.backend.xp, whole.points.shape
    clusters = ClusterSums(xp.zeros((d, k)), xp.zeros(k), xp.zeros(k))
    _add(whole, xp.arange(n), labels, _weights(whole, n), clusters)
    return clusters


def _move_rows(labels: Array, spherical: bool, chunk: Any, clusters: ClusterSums) -> None:
    backend, xp, rows = chunk.backend, chunk.backend.xp, chunk.rows
    own, weights = labels[rows], _weights(chunk, len(rows))
    best = backend.sparse_rows.best_clusters(chunk.points.side(2.0, rows), own, weights, clusters, spherical)
    moves = best != own
    # No cluster may lose all its rows, which would leave it a mean of rounding errors.
    moves &= (backend.sum_by_label(own, weights * moves, len(clusters.mass)) < 0.999 * clusters.mass)[own]
    if len(moved := xp.flatnonzero(moves)):
        rows, own, best, weights = rows[moved], own[moved], best[moved], weights[moved]
        twice, signed = xp.concatenate([rows, rows]), xp.concatenate([-weights, weights])
        _add(chunk, twice, xp.concatenate([own, best]), signed, clusters)
        labels[rows] = best


def _add(chunk: Any, rows: Array, labels: Array, weights: Array, clusters: ClusterSums) -> None:
    chunk.backend.sparse_rows.add_rows(
        chunk.points.matrix, rows, labels, weights, clusters.sums, True, clusters.squares
    )
    clusters.mass[...] += chunk.backend.sum_by_label(labels, weights, len(clusters.mass))


def _weights(chunk: Chunk, count: int) -> Array:
    return chunk.backend.xp.ones(count) if chunk.weights is None else chunk.weights


def _loss(executor: ResidentExecutor, clusters: ClusterSums, spherical: bool) -> float:
    xp, chunk = executor.backend.xp, executor.chunk
    assert isinstance(chunk.points, SparsePoints)
    _, squares, mass = clusters
    explained = xp.sqrt(xp.abs(squares)) if spherical else squares / xp.where(mass > 0, mass, np.inf)
    return float(weighted_total(chunk.points.side(2.0).totals, chunk.weights) - explained.sum())
