"""Checks of the primitives on sparse rows and on rows of bits."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse

from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.selfcheck import Check
from gpuclust.backend.sparse_points import SparsePoints
from gpuclust.backend.sparse_rows_protocol import ClusterSums

FEATURES, CLUSTERS = 300, 37


def checks(n: int) -> Iterator[Check]:
    yield Check("Distances of sparse rows", partial(_tiles, n))
    yield Check("k-means of sparse rows", partial(_moves, n))
    yield Check("Hamming distances", partial(_bits, n))


def _points(n: int, backend: Backend) -> SparsePoints:
    matrix = scipy.sparse.random(n, FEATURES, 0.12, "csr", np.float64, np.random.default_rng(0))
    return SparsePoints.from_scipy(backend, matrix)


def _tiles(n: int, backend: Backend) -> list[Array]:
    points = _points(n, backend)
    return [points.tiles_against(p, points)(backend.xp.arange(5)) for p in (0.0, 1.0, 2.0, 3.0, np.inf)]


def _moves(n: int, backend: Backend) -> list[Array]:
    xp, primitives, side = backend.xp, backend.sparse_rows, _points(n, backend).side(2.0)
    labels = backend.asarray(np.arange(n) % CLUSTERS, np.int32)
    weights = backend.asarray(np.random.default_rng(0).random(n))
    mass = backend.sum_by_label(labels, weights, CLUSTERS)
    clusters = ClusterSums(xp.zeros((FEATURES, CLUSTERS)), xp.zeros(CLUSTERS), mass)
    primitives.add_rows(side.matrix, side.rows, labels, weights, clusters.sums, True, clusters.squares)
    return [*clusters, *(primitives.best_clusters(side, labels, weights, clusters, each) for each in (False, True))]


def _bits(n: int, backend: Backend) -> list[Array]:
    words = backend.asarray(np.random.default_rng(0).integers(2**64, size=(n, 9), dtype=np.uint64))
    return [backend.bits.tile(words[:70], words)]
