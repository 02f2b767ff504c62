"""The matrix of distances between two sets of rows."""

from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import on_gpu, result_dtype, to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.protocol import Array
from gpuclust.config import require_memory
from gpuclust.data.binding import stays_sparse
from gpuclust.data.dataset import Dataset
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError
from gpuclust.neighbors.index import open_index, precomputed_queries, query_blocks

JOB = "pairwise_distances"
INSTEAD = "pass fewer rows at a time, or use nearest_neighbors, which keeps only the nearest"


def pairwise_distances(
    X: Any, Y: Any = None, metric: Any = "euclidean", *, p: float | None = None, device: str = "auto", **options: Any
) -> Array:
    """The distance from each row of X to each row of Y, or to each row of X.

    Parameters
    ----------
    X : array, sparse matrix or Dataset of shape (n, d)
    Y : array, sparse matrix or Dataset of shape (m, d), default=None
    metric : str or callable, default="euclidean"
        "euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev", "minkowski", "correlation", "hamming",
        "jaccard", "bit_hamming" and "bit_jaccard" (of bytes that hold eight bits each), "haversine" (latitude and
        longitude in radians), "precomputed", or a function of two vectors, which also gets `options`.
    p : float, default=None
        The power of "minkowski", 2 if not given.
    device : str, default="auto"

    Returns
    -------
    array of shape (n, m)
        float32, within a relative 1e-4, if that holds the values of X and Y exactly; else float64, within 1e-9.
        Equal rows are at 0, and without Y the matrix is exactly symmetric. It is on the GPU if X is.

    Examples
    --------
    >>> from gpuclust import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]]).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    parsed, left = parse_metric(metric, p, options), as_dataset(X)
    right = left if Y is None else as_dataset(Y)
    dtype = np.promote_types(result_dtype(left.dtype), result_dtype(right.dtype))
    backend, shape = get_backend(device), (len(left), len(right))
    row_bytes, budget = len(right) * dtype.itemsize, backend.memory_budget()
    job = f"A matrix of {shape[0]:,} x {shape[1]:,} distances"
    require_memory(len(left) * row_bytes, job, INSTEAD, budget if on_gpu(X) else None)
    deliver = backend.asarray if on_gpu(X) else to_host
    with backend.active():
        if parsed.name == "precomputed":
            index, queries = precomputed_queries(left, len(right), backend)
            return deliver(index.distances(queries=queries, dtype=dtype))
        try:
            index = open_index(right, backend, parsed, JOB, stays_sparse(left, backend))
        except RowError as error:
            raise (error if Y is None or isinstance(Y, Dataset) else RowError(error.row, error.cause, "Y")) from None
        if Y is None and len(left) * row_bytes <= budget:
            return deliver(index.distances(dtype=dtype))
        out = None
        for start, queries in query_blocks(left, index, backend, row_bytes):
            block = deliver(index.distances(queries=queries, dtype=dtype))
            if len(block) == len(left):
                return block
            out = (backend.xp if on_gpu(X) else np).empty(shape, dtype) if out is None else out
            out[start : start + len(block)] = block
        return out
