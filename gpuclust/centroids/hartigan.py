"""The default k-means of sparse rows: Hartigan's method (1975), in batches.

A short text shares few words with the others, so its own pull on its centre decides Lloyd's rule, which stops early.
Hartigan's rule counts that pull in. It needs only each cluster's sum and that sum's squared length, which a move
updates in the time of the row's nonzeros, so no step reads all k x d values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.backend.sparse_points import SparsePoints
from gpuclust.backend.sparse_rows_protocol import ClusterSums
from gpuclust.centroids.steps import Sums, means, weighted_total
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Chunk, ResidentExecutor

# The rows of a batch move at once, each as if the others stayed. That errs little if they are a small fraction.
BATCHES = 8
# Costs are differences of squared lengths. They are too rough if the loss is below this fraction of those.
MIN_LOSS_FRACTION = 1e-6


def suits_hartigan(executor: Any, typical_loss: float) -> bool:
    if not executor.is_sparse:
        return False
    return bool(typical_loss > MIN_LOSS_FRACTION * float(executor.points.side(2.0).totals.sum()) / executor.shape[0])


def hartigan(
    executor: Any,
    centres: Array,
    max_iter: int,
    tol: float,
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, int]:
    """The centres and the number of passes, which end once the loss falls by less than the fraction `tol`."""
    backend, xp, whole, (k, d) = executor.backend, executor.backend.xp, executor.chunk, centres.shape
    labels, clusters = whole.points.nearest(centres).labels, ClusterSums(xp.zeros((d, k)), xp.zeros(k), xp.zeros(k))
    _add(whole, xp.arange(len(labels)), labels, _weights(whole, len(labels)), clusters)
    state = LoopState(labels=labels, loss=_loss(executor, clusters, spherical), **clusters._asdict())
    for number in resumable(state, max_iter, backend):
        clusters = ClusterSums(state.sums, state.squares, state.mass)
        for batch in executor.batches(BATCHES, seed + number):
            batch.fold(partial(_move_rows, state.labels, spherical), clusters)
        before, state.loss = state.loss, _loss(executor, clusters, spherical)
        state.done = before - state.loss <= tol * state.loss
        progress(1)
    return means(xp, Sums(xp.ascontiguousarray(state.sums.T), state.mass), centres, spherical), state.iterations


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
