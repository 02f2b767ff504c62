"""The KNeighborsTransformer estimator."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuclust.algorithms.approximate import RECALL_CONSTRAINTS
from gpuclust.algorithms.base import Estimator
from gpuclust.backend.metric import METRIC_CONSTRAINT, parse_metric
from gpuclust.neighbors.find import find_neighbors
from gpuclust.neighbors.index import given_rows, open_index
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Turn rows into the sparse graph of their nearest fitted rows, as scikit-learn's class does, at a chosen recall.

    It goes before an estimator with `metric="precomputed"` in a pipeline, and in scanpy's `transformer` slot.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph holds distances or ones. With distances, a row has one more entry, since a fitted row is
        its own nearest neighbour.
    n_neighbors : int, default=5
    algorithm, leaf_size, n_jobs
        They change no result in scikit-learn, and nothing here. `config_context` sets the threads.
    metric, p, metric_params
        As in `pairwise_distances`.
    recall : float, default=1.0
        Below 1, the search is approximate. See `neighbor_graph`.
    random_state : int, RandomState or None, default=0
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_samples_fit_ : int
    recall_ : float
        The recall that `fit_transform` measured.

    Examples
    --------
    >>> from gpuclust import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """

    _parameter_constraints = {
        **Estimator._parameter_constraints,
        **RECALL_CONSTRAINTS,
        "mode": [StrOptions({"distance", "connectivity"})],
        "n_neighbors": [POSITIVE_INTEGER],
        "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
        "leaf_size": [POSITIVE_INTEGER],
        "metric": METRIC_CONSTRAINT,
        "p": [Interval(Real, 0, None, closed="right"), None],
        "metric_params": [dict, None],
        "n_jobs": [Integral, None],
    }
    _saved = saved("effective_metric_", "effective_metric_params_", "n_samples_fit_", "recall_", rows="_rows")
    _takes_sparse = True

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        random_state: Any = 0,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check X and keep a copy of it. Nothing is searched yet."""
        with self._fitting() as backend:
            metric = parse_metric(self.metric, self.p, self.metric_params)
            index = open_index(self._input(X, reset=True), backend, metric, type(self).__name__)
            self._rows, self.n_samples_fit_ = given_rows(index, np.arange(index.size), backend), index.size
            self.effective_metric_ = self.metric if metric.function else metric.name
            self.effective_metric_params_ = {"p": metric.p} if metric.name == "minkowski" else {}
        return self

    def fit_transform(self, X: Any, y: Any = None) -> scipy.sparse.csr_matrix:
        """The (n, n) graph of X against itself, in which each row comes first among its own neighbours."""
        n, others = self.fit(X).n_samples_fit_, self.n_neighbors - (self.mode == "connectivity")
        indices, distances, self.recall_ = np.arange(n)[:, None], np.zeros((n, 1)), 1.0
        if others:
            graph = self._search(None, others)
            indices, distances = np.hstack([indices, graph.indices]), np.hstack([distances, graph.distances])
            self.recall_ = graph.recall
        return _as_matrix(KnnGraph(indices, distances, n), self.mode)

    def transform(self, X: Any) -> scipy.sparse.csr_matrix:
        """The (rows of X, fitted rows) graph."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and numbers of the nearest fitted rows. Without X, each fitted row leaves itself out."""
        graph = self._search(X, n_neighbors)
        return (graph.distances, graph.indices) if return_distance else graph.indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> scipy.sparse.csr_matrix:
        """`kneighbors` as a sparse matrix of ones, or with mode="distance" of distances."""
        if mode not in ("connectivity", "distance"):
            raise ValueError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
        return _as_matrix(self._search(X, n_neighbors), mode)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def _search(self, X: Any, k: int | None) -> KnnGraph:
        with self._predicting() as backend:
            queries = None if X is None else self._input(X, reset=False)
            k, metric = self.n_neighbors if k is None else k, parse_metric(self.metric, self.p, self.metric_params)
            options = self.recall, self.random_state, backend, bool(self.verbose)
            return find_neighbors(self._rows, queries, k, metric, *options, compact=False).to_host()


def _as_matrix(graph: KnnGraph, mode: str) -> scipy.sparse.csr_matrix:
    matrix = graph.to_sparse()
    if mode == "connectivity":
        matrix.data[:] = 1
    return matrix
