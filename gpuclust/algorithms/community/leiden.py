"""The Leiden estimator."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import like_input
from gpuclust.algorithms.community.leiden_steps import Graph, leiden, modularity
from gpuclust.algorithms.density.fitted_rows import RowKeeper
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import METRIC_CONSTRAINT, Metric, parse_metric
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.data.seeds import generator
from gpuclust.neighbors.fuzzy_graph import fuzzy_graph
from gpuclust.neighbors.graph import given_graph, neighbor_graph
from gpuclust.neighbors.index import open_index
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import Interval
from gpuclust.structures.dendrogram import number_by_first_row

# For each stored entry of the graph, with those of its aggregates, and for each node.
EDGE_BYTES, NODE_BYTES = 24, 120


class Leiden(ClusterMixin, RowKeeper):
    """Connected communities of high modularity, in the rows' neighbour graph or in a given graph.

    Parameters
    ----------
    resolution : float, default=1.0
        Higher gives more and smaller communities.
    n_neighbors : int, default=15
        Neighbours of each row, not counting itself. Edges get UMAP's weights.
    metric : str or callable, default="euclidean"
        Under "precomputed", a symmetric sparse X is the graph itself, and its entries are the edges' weights.
        Any other X holds distances: all of them, or those to each row's neighbours, as `KnnGraph.to_sparse` gives.
    recall : float, default=0.95
        Of the neighbour search; 1 is exact.
    n_iterations : int, default=2
        Runs of the algorithm, each from the communities of the last.
    prediction_data : bool, default=True
        Keep a copy of the rows, for `predict`.
    random_state : int, RandomState or None, default=0
    device : str, default="auto"
        Where neighbours are searched. Communities are found on the CPU.
    verbose : bool or int, default=False

    Attributes
    ----------
    labels_ : array of shape (n,)
        Communities are numbered by their lowest rows.
    n_clusters_ : int
    modularity_ : float
        At the given resolution.
    recall_ : float
        The measured recall of the neighbour graph.
    device_ : str

    Examples
    --------
    >>> from gpuclust import Leiden
    >>> Leiden(n_neighbors=2).fit([[0], [1], [2], [7], [8], [9]]).labels_.tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _saved = saved("n_clusters_", "modularity_", "recall_", on_weights="_on_weights")
    _parameter_constraints = {
        **RowKeeper._parameter_constraints,
        "resolution": [Interval(Real, 0, np.inf, closed="left")],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "metric": METRIC_CONSTRAINT,
        "recall": [Interval(Real, 0, 1, closed="right")],
        "n_iterations": [Interval(Integral, 1, None, closed="left")],
        "prediction_data": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        resolution: float = 1.0,
        n_neighbors: int = 15,
        *,
        metric: Any = "euclidean",
        recall: float = 0.95,
        n_iterations: int = 2,
        prediction_data: bool = True,
        random_state: Any = 0,
        device: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        self.resolution = resolution
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.recall = recall
        self.n_iterations = n_iterations
        self.prediction_data = prediction_data
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, graph: KnnGraph | None = None) -> Self:
        """Cluster X, of shape (n, d), or (n, n) if precomputed. `graph`, its `neighbor_graph`, spares the search."""
        with self._fitting() as backend:
            X, random = self._input(X, reset=True), generator(self.random_state)
            n, seed = X.shape[0], int(random.integers(2**32))
            edges = X.nnz if scipy.sparse.issparse(X) else 2 * n * min(self.n_neighbors, n)
            require_memory(edges * EDGE_BYTES + n * NODE_BYTES, f"Leiden on {n:,} rows", "fit on a sample")
            self._rows = None
            self.recall_ = 1.0
            weights = _edge_weights(X) if scipy.sparse.issparse(X) and graph is None else None
            self._on_weights = weights is not None
            network = Graph.from_sparse(self._knn_weights(X, graph, seed, backend) if weights is None else weights)
            self.labels_ = number_by_first_row(leiden(network, self.resolution, random, self.n_iterations))
            self.n_clusters_ = int(self.labels_.max()) + 1
            self.modularity_ = modularity(network, self.labels_, self.resolution)
        return self

    def predict(self, X: Any) -> Any:
        """The community of each row's nearest fitted row. Under "precomputed", X holds the distances to those."""
        check_is_fitted(self)
        if self._on_weights:
            raise ValueError("This model was fitted on a graph of weights, so it cannot place new rows.")
        nearest = self._link(X, np.zeros(len(self.labels_)), 1).rows
        return like_input(self.labels_[nearest], X)

    def _metric(self) -> Metric:
        return parse_metric(self.metric)

    def _knn_weights(self, X: Any, graph: KnnGraph | None, seed: int, backend: Backend) -> Any:
        n = X.shape[0]
        k = min(self.n_neighbors, n - 1)
        if scipy.sparse.issparse(X):
            entries = X.tocoo()
            k = min(k, max(int(np.bincount(entries.row[entries.row != entries.col], minlength=n).min()), 1))
        elif self._precomputed:
            _refuse_adjacency(to_host(next(X.blocks(64))))
        elif self.prediction_data or not k:
            self._keep_rows(open_index(X, backend, self._metric(), "Leiden"))
            X = self._rows
        if not k:
            return scipy.sparse.csr_matrix((1, 1))
        if graph is None:
            options: dict[str, Any] = {"recall": self.recall, "device": self.device, "verbose": bool(self.verbose)}
            graph = neighbor_graph(X, k, self._metric(), random_state=seed, **options)
        else:
            graph = given_graph(graph, X, k, self._metric())
        self.recall_ = float(graph.recall)
        return fuzzy_graph(graph)


def _edge_weights(matrix: Any) -> Any:
    """A symmetric sparse matrix as CSR, scaled into the range of float32; None if it is not symmetric."""
    if matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"A precomputed graph must be square and not empty, but its shape is {matrix.shape}.")
    matrix = scipy.sparse.csr_matrix(matrix, dtype=np.result_type(matrix.dtype, np.float32))
    low, high = matrix.data.min(initial=0), matrix.data.max(initial=0)
    if not (low >= 0 and high < np.inf):
        raise ValueError(f"A graph's entries must be finite and not negative, but these range from {low} to {high}.")
    if high and not 1e-10 < high < 1e10:
        matrix = matrix / high
    # Freivalds' test, which is far quicker than a transpose. Sums of positive terms lose little to rounding.
    probe = np.random.default_rng(0).random(matrix.shape[0]).astype(matrix.dtype)
    return matrix if np.allclose(matrix @ probe, matrix.T @ probe, rtol=1e-4, atol=0) else None


def _refuse_adjacency(rows: np.ndarray) -> None:
    if rows.shape[1] > 4 and np.count_nonzero(rows) < rows.size / 2:
        raise ValueError(
            "A dense precomputed matrix holds distances, but most of this one is 0. "
            "If it holds the weights of a graph, pass scipy.sparse.csr_matrix(X)."
        )
