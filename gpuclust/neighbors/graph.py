"""Building a kNN graph, or checking one that the caller gives."""

from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.sparse_points import points_of
from gpuclust.data.inputs import as_dataset
from gpuclust.data.sampling import take_rows
from gpuclust.neighbors.find import find_neighbors
from gpuclust.neighbors.index import index_of
from gpuclust.neighbors.knn_graph import KnnGraph

CHECKED_ROWS = 64


def neighbor_graph(
    X: Any,
    k: int = 15,
    metric: Any = "euclidean",
    *,
    recall: float = 0.95,
    queries: Any = None,
    p: float | None = None,
    metric_params: dict[str, Any] | None = None,
    random_state: Any = 0,
    device: str = "auto",
    verbose: bool = False,
) -> KnnGraph:
    """The graph of the k nearest rows of X to each of its rows, or to each of `queries`, at a stated recall.

    Graph methods take it as `fit(X, graph=...)`, so that one search serves many fits.

    Parameters
    ----------
    X : array or Dataset of shape (n, d)
        Rows beyond the memory budget are streamed, and the graph may then be mapped from a temporary file.
    k : int, default=15
    metric, p, metric_params
        As in `pairwise_distances`. Only dense rows under Euclidean, cosine or correlation are searched approximately.
    recall : float, default=0.95
        The fraction of the listed rows that must be true neighbours, or tied with one. 1 is an exact search.
    queries : array or Dataset of shape (m, d), default=None
        Without them, each row of X leaves itself out, but not its copies.
    random_state : int, RandomState or None, default=0
    device : str, default="auto"
    verbose : bool, default=False

    Returns
    -------
    KnnGraph
        With NumPy arrays of int32 `indices` and true float32 `distances`, and the `recall` that was measured.

    Examples
    --------
    >>> from gpuclust import neighbor_graph
    >>> neighbor_graph([[0], [1], [5]], 1).indices.ravel().tolist()
    [1, 0, 1]
    """
    parsed, backend = parse_metric(metric, p, metric_params), get_backend(device)
    with np.errstate(over="ignore"), backend.active():
        graph = find_neighbors(X, queries, k, parsed, recall, random_state, backend, verbose, compact=True).to_host()
    if graph.distances[:, -1].max() == np.inf:
        raise ValueError("Some distances are too large for the graph's float32; scale the rows down.")
    return graph


def given_graph(graph: Any, X: Any, k: int, metric: Any) -> KnnGraph:
    """The first k neighbours of a graph that the caller passed to `fit`, if it is a graph of X under the metric."""
    if not isinstance(graph, KnnGraph):
        raise TypeError(f"graph must be a KnnGraph, as neighbor_graph returns, not {type(graph).__name__}.")
    parsed, n = parse_metric(metric), X.shape[0] if hasattr(X, "nnz") else len(as_dataset(X))
    if graph.has_queries:
        raise ValueError("The graph is of queries against a set; build one of the rows against themselves.")
    if graph.metric != parsed.name:
        raise ValueError(f"The graph has the {graph.metric} metric, but the method has {parsed.name}; set them alike.")
    if len(graph) != n or graph.n_rows != n:
        raise ValueError(f"The graph has {len(graph):,} rows, but X has {n:,}.")
    graph = graph.to_host().nearest(k).checked()
    if parsed.name != "precomputed":
        _require_same_rows(graph, X, parsed)
    return graph


def _require_same_rows(graph: KnnGraph, X: Any, metric: Metric) -> None:
    """Work out some of the graph's distances again. A fingerprint would refuse the same rows in another dtype."""
    rows = np.unique(np.linspace(0, len(graph) - 1, CHECKED_ROWS).astype(np.int64))
    backend, dataset = get_backend("cpu"), as_dataset(X)
    chosen, places = np.unique(np.concatenate([rows, graph.indices[rows, -1]]), return_inverse=True)
    values = take_rows(dataset, chosen, keep_sparse=metric.takes_sparse)
    with backend.active():
        index = index_of(points_of(values, backend, metric.unit_rows), backend, metric)
        between = index.distances(places[: len(rows)], places[len(rows) :])
    true, listed = np.diagonal(between), graph.distances[rows, -1]
    # Rows that were stored as float16 since then still pass.
    if len(wrong := np.flatnonzero(~np.isclose(listed, true, rtol=0.01, atol=1e-3 * np.median(between) + 1e-12))):
        first = wrong[0]
        raise ValueError(
            f"The graph is of other rows than X: it puts rows {rows[first]} and {graph.indices[rows[first], -1]} "
            f"{listed[first]:.4g} apart, but they are {true[first]:.4g} apart in X."
        )
