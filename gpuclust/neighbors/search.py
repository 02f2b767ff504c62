"""Exact nearest neighbours, and the distances by which to choose DBSCAN's eps."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.pairs_protocol import Found, PairIndex
from gpuclust.backend.protocol import Array, Backend
from gpuclust.config import require_memory
from gpuclust.neighbors.index import as_queries, open_index
from gpuclust.progress import progress_bar

PAIR_BYTES = 24  # a measure, a distance and a row number


def nearest_neighbors(
    X: Any,
    k: int = 5,
    metric: Any = "euclidean",
    *,
    queries: Any = None,
    p: float | None = None,
    metric_params: dict[str, Any] | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> tuple[Array, Array]:
    """The k rows of X that are nearest to each of its rows, or to each of `queries`, exactly.

    Parameters
    ----------
    X : array or Dataset of shape (n, d); under "precomputed", (n, n) distances or a sparse neighbour graph
    k : int, default=5
    metric, p, metric_params
        As in `pairwise_distances`.
    queries : array or Dataset of shape (m, d), default=None
        Without them, each row of X leaves itself out, but not its copies.
    device : str, default="auto"
    verbose : bool, default=False

    Returns
    -------
    distances : float64 array of shape (m, k), ascending along each row
    indices : int64 array of shape (m, k). Of rows that are equally near, the lower comes first.

    Examples
    --------
    >>> from gpuclust import nearest_neighbors
    >>> distances, indices = nearest_neighbors([[0], [1], [5]], 1)
    >>> distances.ravel().tolist(), indices.ravel().tolist()
    ([1.0, 1.0, 4.0], [1, 0, 1])
    """
    _require_count(k, "k")
    parsed, backend = parse_metric(metric, p, metric_params), get_backend(device)
    stays = on_gpu(X if queries is None else queries)
    with backend.active():
        index = open_index(X, backend, parsed, "nearest_neighbors")
        asked = None if queries is None else as_queries(queries, index, backend, "nearest_neighbors")
        count, others = (index.size, index.size - 1) if asked is None else (asked.shape[0], index.size)
        if k > others:
            raise ValueError(f"k={k} is more than the {others} rows that can be a neighbour.")
        job, instead = f"Keeping {k} neighbours for each of {count:,} rows", "lower k, or pass fewer queries at a time"
        require_memory(count * k * PAIR_BYTES, job, instead, backend.memory_budget())
        with progress_bar("Nearest neighbours", 1, verbose) as progress:
            found = index.neighbors(int(k), asked, progress=progress)
        if bool((short := found.reduced[:, -1] == np.inf).any()):
            raise ValueError(f"Row {int(short.argmax())} has fewer than k={k} rows at a finite distance.")
        deliver = backend.asarray if stays else to_host
        return deliver(parsed.distance(found.reduced)), deliver(found.rows)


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
    _require_count(min_samples, "min_samples")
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


def _require_count(value: Any, name: str) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
