"""Nearest neighbours, and the distances by which to choose DBSCAN's eps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.pairs_protocol import Found, PairIndex
from gpuclust.backend.protocol import Array, Backend
from gpuclust.neighbors.find import PAIR_BYTES, find_neighbors, require_count
from gpuclust.neighbors.index import open_index
from gpuclust.progress import progress_bar


def nearest_neighbors(
    X: Any,
    k: int = 5,
    metric: Any = "euclidean",
    *,
    queries: Any = None,
    recall: float = 1.0,
    random_state: Any = 0,
    p: float | None = None,
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> tuple[Array, Array]:
    """The k rows of X that are nearest to each of its rows, or to each of `queries`.

    Parameters
    ----------
    X : array, sparse matrix or Dataset of shape (n, d); under "precomputed", (n, n) distances or a neighbour graph
    k : int, default=5
    metric, p, metric_params
        As in `pairwise_distances`.
    queries : array or Dataset of shape (m, d), default=None
        Without them, each row of X leaves itself out, but not its copies.
    recall : float, default=1.0
        1 is an exact search. Below 1, a quicker search finds at least about this fraction of the true neighbours,
        of dense rows under the Euclidean, cosine and correlation metrics. `neighbor_graph` reports what it reached.
    random_state : int, RandomState or None, default=0
        For a recall below 1.
    device : str, default="auto"
    verbose : bool, default=False

    Returns
    -------
    distances : float64 array of shape (m, k), ascending along each row. They are true distances at any recall.
    indices : int64 array of shape (m, k). Of rows that are equally near, the lower comes first.

    Examples
    --------
    >>> from gpuclust import nearest_neighbors
    >>> distances, indices = nearest_neighbors([[0], [1], [5]], 1)
    >>> distances.ravel().tolist(), indices.ravel().tolist()
    ([1.0, 1.0, 4.0], [1, 0, 1])
    """
    parsed, backend = parse_metric(metric, p, metric_params), get_backend(device)
    graph = find_neighbors(X, queries, k, parsed, recall, random_state, backend, verbose, compact=False)
    with backend.active():
        deliver = backend.asarray if on_gpu(X if queries is None else queries) else to_host
        return deliver(graph.distances), deliver(graph.indices)


def k_distances(
    X: Any,
    min_samples: int = 5,
    metric: Any = "euclidean",
    *,
    p: float | None = None,
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> np.ndarray:
    """For each row, the least eps at which DBSCAN with this `min_samples` makes it a core row.

    That is its distance to its min_samples-th nearest row, counting itself. Sorted, the distances draw the curve
    whose knee suggests an eps, and their q-th quantile is the eps that makes a share q of the rows core.

    Examples
    --------
    >>> from gpuclust import k_distances
    >>> k_distances([[0], [1], [5]], 2).tolist()
    [1.0, 1.0, 4.0]
    """
    require_count(min_samples, "min_samples")
    parsed, backend = parse_metric(metric, p, metric_params), get_backend(device)
    with backend.active(), progress_bar("k-distances", 1, verbose) as progress:
        index = open_index(X, backend, parsed, "k_distances")
        if min_samples > index.size:
            raise ValueError(f"min_samples={min_samples} is more than the {index.size} rows.")
        if min_samples == 1:
            return np.zeros(index.size)
        blocks = _neighbor_blocks(index, int(min_samples) - 1, backend, progress)
        return parsed.distance(np.concatenate([to_host(found.reduced[:, -1].copy()) for found in blocks]))


def _neighbor_blocks(index: PairIndex, k: int, backend: Backend, progress: Any) -> Iterator[Found]:
    """The neighbours of all rows, in as few blocks as keep to the budget."""
    n = index.size
    step = max(backend.memory_budget() // (4 * k * PAIR_BYTES), 1)
    for start in range(0, n, step):
        size = min(step, n - start)
        rows = None if size == n else backend.xp.arange(start, start + size, dtype=np.int64)
        yield index.neighbors(k, rows=rows, progress=lambda fraction, size=size: progress(fraction * size / n))  # type: ignore[misc]
