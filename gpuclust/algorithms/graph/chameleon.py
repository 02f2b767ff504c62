"""The Chameleon estimator (Karypis, Han and Kumar, 1999)."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin

from gpuclust.algorithms.approximate import RECALL_CONSTRAINTS, RecallEstimator
from gpuclust.algorithms.base import require_rows
from gpuclust.algorithms.graph.adjacency import directed_graph, require_room_for_graph
from gpuclust.algorithms.graph.subclusters import Joiner, partition
from gpuclust.backend.metric import METRIC_CONSTRAINT, parse_metric
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.data.seeds import generator
from gpuclust.neighbors.core_graph import exact_graph
from gpuclust.neighbors.index import open_index
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.neighbors.spanning_tree import spanning_tree
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER, Interval
from gpuclust.structures.dendrogram import find_root, number_by_first_row
from gpuclust.structures.spanning_tree import Edges

# By default a piece holds at most this fraction of the rows, and of an average cluster's.
FRACTION_OF_ROWS, FRACTION_OF_CLUSTER = 0.025, 0.25
# By default a row has sqrt(n) / 4 neighbours, within these limits. Few keep the thin shapes of a small set apart, and
# many make the weights of cuts steady enough to tell a large set's clusters from its noise.
MIN_NEIGHBORS, MAX_NEIGHBORS = 6, 20


class Chameleon(ClusterMixin, RecallEstimator):
    """Cuts the neighbour graph into small pieces, then joins those that are as well connected across as within.

    It finds clusters of any shape and of different densities, in linear memory. Every row gets a cluster.

    Parameters
    ----------
    n_clusters : int, default=2
    n_neighbors : int, default=None
        Other rows that each row is linked to. By default sqrt(n) / 4, from 6 to 20, and at most those of a given graph.
    max_subcluster_size : int, default=None
        The first phase cuts until no piece is larger. It should be below the smallest true cluster. By default
        it is 2.5% of the rows or a quarter of an average cluster, whichever is less.
    min_cluster_size : int, default=None
        A smaller group stays with its neighbour, unless there are too few others. By default, the largest
        size of a piece. 1 follows the paper, where a patch of noise can take up one of the clusters.
    alpha : float, default=2.0
        The power of relative closeness beside relative interconnectivity. Higher heeds density more.
    metric : str or callable, default="euclidean"
        Any of gpuclust's, "precomputed" included.
    p : float, default=None
        The power of the "minkowski" metric.
    random_state : int, RandomState or None, default=None
        Seeds the partitioner and the approximate search.
    recall : float in (0, 1], default=1.0
        Below 1, the kNN graph is approximate, with this fraction of the true neighbours.
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their lowest rows.
    subcluster_labels_ : array of shape (n,)
        The pieces of the first phase.
    n_neighbors_ : int
    recall_ : float
        The measured recall of the kNN graph; 1 if the search was exact.
    device_ : str

    Examples
    --------
    >>> from gpuclust import Chameleon
    >>> Chameleon(2, n_neighbors=2).fit([[0], [1], [2], [10], [11], [12]]).labels_.tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _saved = saved("subcluster_labels_", "n_neighbors_")
    _parameter_constraints = {
        **RecallEstimator._parameter_constraints,
        **RECALL_CONSTRAINTS,
        "n_clusters": [POSITIVE_INTEGER],
        "n_neighbors": [POSITIVE_INTEGER, None],
        "max_subcluster_size": [POSITIVE_INTEGER, None],
        "min_cluster_size": [POSITIVE_INTEGER, None],
        "alpha": [NON_NEGATIVE],
        "metric": METRIC_CONSTRAINT,
        "p": [Interval(Real, 0, None, closed="right"), None],
    }

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        n_neighbors: int | None = None,
        max_subcluster_size: int | None = None,
        min_cluster_size: int | None = None,
        alpha: float = 2.0,
        metric: Any = "euclidean",
        p: float | None = None,
        random_state: Any = None,
        recall: float = 1.0,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.max_subcluster_size = max_subcluster_size
        self.min_cluster_size = min_cluster_size
        self.alpha = alpha
        self.metric = metric
        self.p = p
        self.random_state = random_state
        self.recall = recall
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, graph: KnnGraph | None = None) -> Self:
        """Cluster X, of shape (n, d), or (n, n) if the metric is "precomputed".

        `graph`, from `gpuclust.neighbor_graph` on X under the same metric, replaces the search, whatever `recall` is.
        It needs at least n_neighbors for each row.
        """
        with self._fitting() as backend:
            dataset = self._dataset(X, reset=True)
            self.n_neighbors_ = self.n_neighbors or _usual_neighbors(len(dataset), graph)
            n, k = len(dataset), min(self.n_neighbors_, len(dataset) - 1)
            require_rows(n, self.n_clusters)
            require_room_for_graph(n, k)
            max_size, seed = self._largest_piece(n), int(generator(self.random_state).integers(2**31))
            index = open_index(dataset, backend, parse_metric(self.metric, self.p), job="Chameleon")
            graph = self._approximate_graph(index, graph, k)
            with progress_bar("Chameleon", 3, self.verbose) as progress:
                near = exact_graph(index, k, progress) if graph is None else graph
                pieces, joins = self._cut_and_join(near, max_size, seed, progress)
                if len(joins) < pieces.max():
                    joins += _bridges(pieces, spanning_tree(index, backend, graph=graph))
            min_size = max_size if self.min_cluster_size is None else self.min_cluster_size
            clusters = _cut_joins(joins, np.bincount(pieces), self.n_clusters - 1, min_size)
            self.subcluster_labels_, self.labels_ = pieces, number_by_first_row(clusters[pieces])
        return self

    def _cut_and_join(
        self, near: KnnGraph, max_size: int, seed: int, progress: Progress
    ) -> tuple[np.ndarray, list[tuple[int, int]]]:
        """Each row's piece, and the joins between pieces, in order."""
        kept, places = _without_spare_copies(near.distances, near.indices, self.n_clusters)
        graph = _similarity_graph(near.distances[kept].astype(np.float64), places[near.indices[kept]])
        if len(kept) < len(near):
            max_size = min(max_size, len(kept) // self.n_clusters)
        pieces = partition(graph, max_size, seed, progress)
        return pieces[places], Joiner(graph, pieces, self.alpha, seed).join_all(progress)

    def _largest_piece(self, n: int) -> int:
        k, wanted = self.n_clusters, self.max_subcluster_size
        if wanted is None:
            # A piece smaller than a neighbourhood is a clique, whose bisection does not reflect its cluster.
            return min(max(int(n * min(FRACTION_OF_ROWS, FRACTION_OF_CLUSTER / k)), 2 * self.n_neighbors_), n // k)
        if -(-n // wanted) < k:
            raise ValueError(f"max_subcluster_size={wanted} is too large to cut {n} rows into n_clusters={k}.")
        return wanted


def _usual_neighbors(n: int, graph: KnnGraph | None) -> int:
    listed = graph.k if isinstance(graph, KnnGraph) else MAX_NEIGHBORS
    return max(min(math.isqrt(n) // 4, listed, MAX_NEIGHBORS), MIN_NEIGHBORS)


def _without_spare_copies(distances: np.ndarray, rows: np.ndarray, min_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the graph, if they are at least `min_rows`, and for each row its place among them or its copy's.

    The many copies of a row all list its first ones. A cut would leave each as a piece of its own, to be joined in
    quadratic time.
    """
    spare = ~distances.any(axis=1) & (np.bincount(rows.ravel(), minlength=len(rows)) == 0)
    spare &= len(rows) - spare.sum() >= min_rows
    places = np.cumsum(~spare) - 1
    places[spare] = places[rows[spare, :1].ravel()]
    return np.flatnonzero(~spare), places


def _similarity_graph(distances: np.ndarray, rows: np.ndarray) -> scipy.sparse.csr_matrix:
    """An edge where either row is the other's neighbour, of weight 1 / (1 + distance / the median distance)."""
    apart = distances[(distances > 0) & (distances < np.inf)]
    weights = 1 / (1 + distances / (np.median(apart) if len(apart) else 1))
    # A list that precomputed distances leave short is padded at an infinite distance.
    graph = directed_graph(np.where(distances < np.inf, np.maximum(weights, 1e-100), 0), rows)
    return graph.maximum(graph.T).tocsr()


def _bridges(pieces: np.ndarray, tree: Edges) -> list[tuple[int, int]]:
    """Pairs of pieces, the nearest first, that also join the parts that the graph leaves apart."""
    order = np.argsort(tree.weights, kind="stable")
    ends = np.column_stack([pieces[tree.first[order]], pieces[tree.second[order]]])
    return [(a, b) for a, b in ends[ends[:, 0] != ends[:, 1]].tolist()]


def _cut_joins(joins: list[tuple[int, int]], sizes: np.ndarray, count: int, min_size: int) -> np.ndarray:
    """Each piece's cluster without the last `count` joins, first among those of two clusters of `min_size` rows.

    Patches of noise are joined last of all, so undoing their joins would spend the clusters on them.
    """
    parents = np.arange(len(sizes))
    made: list[tuple[int, int, int, int]] = []
    for first, second in joins:
        a, b = find_root(parents, first), find_root(parents, second)
        if a != b:
            made.append((min(sizes[a], sizes[b], min_size), len(made), first, second))
            parents[a] = b
            sizes[b] += sizes[a]
    kept = np.array(sorted(made)[: len(made) - count], np.int64).reshape(-1, 4)
    forest = scipy.sparse.csr_matrix((np.ones(len(kept)), (kept[:, 2], kept[:, 3])), (len(sizes),) * 2)
    return connected_components(forest, directed=False)[1]
