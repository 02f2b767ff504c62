"""`SparseRowPrimitives` on a GPU. See kernels/sparse_rows.cu."""

import cupy

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.points_protocol import Array
from gpuclust.backend.sparse_protocol import Csr
from gpuclust.backend.sparse_rows_protocol import CANCELLED, ClusterSums, Side

TILE = Kernel("sparse_rows.cu", "sparse_tile")
ADD = Kernel("sparse_rows.cu", "add_sparse_rows", threads=64)
BEST = Kernel("sparse_rows.cu", "best_clusters")


def invert(side: Side, n_features: int) -> None:
    """Each thread finds its pair's shared columns by bisection instead."""


def tile(p: float, left: Side, right: Side, inverted: None) -> Array:
    out = cupy.empty((len(left.rows), len(right.rows)))
    TILE.over_threads(out.size, float(p), _struct(left), _struct(right), CANCELLED, out)
    return out


def add_rows(
    matrix: Csr, rows: Array, labels: Array, weights: Array, sums: Array, by_feature: bool, squares: Array
) -> None:
    k, steps = len(squares), (1, sums.shape[1]) if by_feature else (sums.shape[1], 1)
    ADD.over_warps(k, Struct(*matrix), rows, labels, weights, len(rows), k, *steps, sums, squares)


def best_clusters(side: Side, labels: Array, weights: Array, clusters: ClusterSums, spherical: bool) -> Array:
    out = cupy.empty_like(labels)
    BEST.over_warps(len(labels), _struct(side), labels, weights, *clusters, len(clusters.mass), int(spherical), out)
    return out


def _struct(side: Side) -> Struct:
    return Struct(Struct(*side.matrix), side.totals, side.rows, len(side.rows))
