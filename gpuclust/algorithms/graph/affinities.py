"""The affinity matrices of spectral clustering: symmetric, not negative, in float64 and on the host."""

import warnings
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust.algorithms.graph.adjacency import directed_graph
from gpuclust.algorithms.graph.square_input import read_square, require_square
from gpuclust.algorithms.hierarchical.distance_matrix import host_distances
from gpuclust.algorithms.radius import DECAYING
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.protocol import Backend
from gpuclust.data.binding import all_points
from gpuclust.data.dataset import Dataset
from gpuclust.host.threads import map_rows
from gpuclust.neighbors.knn_graph import KnnGraph

SEMIDEFINITE = (*DECAYING, "cosine", "linear")
KERNELS = (*SEMIDEFINITE, "poly", "polynomial", "sigmoid")


def shared_neighbors(graph: KnnGraph) -> scipy.sparse.csr_matrix:
    """1 between mutual neighbours and from a row to itself, and 0.5 between one-way neighbours."""
    indices = np.column_stack([np.arange(len(graph)), graph.indices])
    # A list that precomputed distances leave short is padded at an infinite distance.
    listed = np.column_stack([np.ones(len(graph), bool), graph.distances < np.inf])
    one_way = directed_graph(listed / 2, indices)
    return one_way + one_way.T


def by_kernel(dataset: Dataset, backend: Backend, name: str, gamma: float, degree: float, coef0: float) -> np.ndarray:
    points = all_points(dataset, backend, unit_rows=name == "cosine", job="SpectralClustering")
    if name in DECAYING:
        matrix = host_distances(backend.pairs.index(points, parse_metric(DECAYING[name])), backend)
    else:
        rows = points.take()
        matrix = to_host(backend.matmul(rows, backend.asarray(rows.T)))

    def finish(start: int, stop: int) -> None:
        part = matrix[start:stop]
        with np.errstate(all="ignore"):
            if name in DECAYING:
                np.exp(np.multiply(part, -gamma, out=part), out=part)
            elif name not in SEMIDEFINITE:
                part *= gamma
                part += coef0
                np.tanh(part, out=part) if name == "sigmoid" else np.power(part, degree, out=part)

    map_rows(finish, len(matrix), 10 * len(matrix))
    return matrix if name in DECAYING else _checked(matrix)


def by_function(
    dataset: Dataset, backend: Backend, function: Callable[..., float], options: dict[str, Any]
) -> np.ndarray:
    rows = to_host(all_points(dataset, backend, job="SpectralClustering").take())
    matrix = np.empty((len(rows), len(rows)))
    for i, j in combinations_with_replacement(range(len(rows)), 2):
        matrix[i, j] = matrix[j, i] = function(rows[i], rows[j], **options)
    return _checked(matrix)


def given(X: Any) -> Any:
    """A copy of a Dataset or a sparse matrix, averaged with its transpose."""
    require_square(X.shape)
    matrix = _checked(check_array(X, "csr", dtype=np.float64) if scipy.sparse.issparse(X) else read_square(X))
    if scipy.sparse.issparse(matrix):
        skew, matrix = abs(matrix - matrix.T).max(), scipy.sparse.csr_matrix(matrix + matrix.T) / 2
    else:
        mean = matrix + matrix.T
        mean /= 2
        matrix -= mean
        skew, matrix = matrix.max(), mean
    if skew > 1e-6 * matrix.max():
        warnings.warn("The affinity is not symmetric, so it is averaged with its transpose.", stacklevel=4)
    return matrix


def _checked(matrix: Any) -> Any:
    low, high = matrix.min(), matrix.max()
    if not (low >= 0 and high < np.inf):
        raise ValueError(
            f"Affinities must be finite and not negative, but these range from {low:.3g} to {high:.3g}; "
            "use affinity='rbf' or 'nearest_neighbors'."
        )
    return matrix
