"""Rows smoothed by a random walk on their neighbour graph.

Much of an embedding is particular to its row. Averaging over neighbours cancels that part and keeps what a topic
has in common, so that clusters of any shape in the graph become compact and far apart.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gpuclust.algorithms.community.leiden_steps import Graph
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.backend.sparse_protocol import BLOCK_BYTES, Csr
from gpuclust.centroids.steps import squared_lengths

MAX_COMPONENTS, PCA_ROWS = 63, 4096
STEPS = 4
# Rows farther from the centre than this many times the 99th percentile are drawn in to that distance.
MAX_REACH = 3
# Above this many features, diffused rows are compared by their direction from the mean: rows on a border shrink
# toward the mean, and would otherwise gather there as a cluster of their own.
MAX_SPATIAL_FEATURES = 16
# A constant coordinate, beside a root-mean-square length of 1. It gives rows at the mean one direction, not many.
LIFT = 0.2


class Projection(NamedTuple):
    """Rows in their leading principal components."""

    rows: Array  # float32 on the device, of mean squared length about 1, padded with zeros for `backend.sparse`
    spherical: bool  # whether directions are compared. If so, the last column is LIFT.

    def take(self, rows: np.ndarray, backend: Backend) -> Projection:
        return self._replace(rows=self.rows[backend.asarray(rows)])

    def comparable(self, backend: Backend) -> Array:
        """Rows whose Euclidean distances are the ones to compare."""
        return (
            self.rows / backend.xp.sqrt(squared_lengths(backend.xp, self.rows))[:, None]
            if self.spherical
            else self.rows
        )


def project(points: Points, rows: np.ndarray, backend: Backend) -> Projection:
    """The given rows of the points, centred, on the principal axes of a sample of them."""
    chosen = np.sort(np.random.default_rng(0).choice(rows, min(len(rows), PCA_ROWS), replace=False))
    sample = to_host(points.take(backend.asarray(chosen)))
    # A stray row far from all others must not set the axes or the scale, nor drag its neighbours away in the walk.
    lengths = np.linalg.norm(sample - np.median(sample[:: len(sample) // 256 + 1], axis=0), axis=1)
    reach = MAX_REACH * float(np.quantile(lengths, 0.99, method="higher")) or np.inf
    sample = sample[lengths <= reach]
    mean = sample.mean(axis=0)
    sample -= mean
    scale = np.abs(sample).max() or 1.0
    sample = (sample / scale).astype(np.float32)
    count = min(MAX_COMPONENTS, *sample.shape)
    _, singular, axes = randomized_svd(sample, count, n_iter=3, random_state=0)
    scale *= float(np.linalg.norm(singular)) / np.sqrt(len(sample)) or 1.0

    lanes, n_features = BLOCK_BYTES // 4, points.shape[1]
    projected = backend.xp.zeros((len(rows), (count // lanes + 1) * lanes), np.float32)
    centre, basis = backend.asarray(mean), backend.asarray(axes.T.astype(np.float64) / scale)
    numbers, step = backend.asarray(rows), max(backend.block_values(1 << 20) // n_features, 1)

    def fill(some: slice) -> None:
        for start in range(some.start, some.stop, step):
            block = slice(start, min(start + step, some.stop))
            values = points.take(numbers[block])
            values -= centre
            lengths = backend.xp.sqrt(squared_lengths(backend.xp, values))
            values *= (1 / backend.xp.maximum(lengths / reach, 1))[:, None]
            projected[block, :count] = values @ basis

    backend.by_blocks(fill, len(rows), max(n_features // 4, 1))
    spherical = n_features > MAX_SPATIAL_FEATURES
    projected[:, -1] = LIFT if spherical else 0
    return Projection(projected, spherical)


def diffuse(projection: Projection, graph: Graph, backend: Backend, steps: int = STEPS) -> Points:
    """Each row's expected place after a few steps of the walk, in which a node's loop is a step that stays."""
    starts, columns, weights = graph.edges
    masses = np.maximum(graph.masses, np.finfo(np.float32).tiny).astype(np.float32)
    walk = Csr(*map(backend.asarray, (starts, columns, weights / np.repeat(masses, np.diff(starts)))))
    # Only copies make loops, and a row with no edge but its loop has nowhere to go.
    stays = backend.asarray((1 - graph.degrees() / masses).astype(np.float32))[:, None]
    rows = projection.rows
    for _ in range(steps):
        rows = backend.sparse.combine(walk, rows, stays * rows, (1.0, 0.0, 1.0))
    return backend.points(projection._replace(rows=rows).comparable(backend))
