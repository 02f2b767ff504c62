"""The OPTICS estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.approximate import RECALL_CONSTRAINTS, RecallEstimator
from gpuclust.algorithms.base import like_input, require_rows
from gpuclust.algorithms.density.fitted_rows import SEARCH_CONSTRAINTS, RowKeeper, threads_for
from gpuclust.algorithms.density.optics_clusters import labels_at, steep_clusters
from gpuclust.algorithms.density.optics_order import order_rows
from gpuclust.backend.metric import METRIC_CONSTRAINT, Metric, parse_metric
from gpuclust.backend.protocol import Array
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import Interval, RealNotInt, StrOptions

# The parameters that `recut` can change: the ordering does not depend on them.
EXTRACTING = ("cluster_method", "eps", "xi", "predecessor_correction", "min_cluster_size")


class OPTICS(ClusterMixin, RecallEstimator, RowKeeper):
    """An ordering of the rows in which clusters of any density are valleys of reachability, in linear memory.

    Parameters
    ----------
    min_samples : int or float, default=5
        A row's core distance is that to its `min_samples`-th nearest row, counting itself. A float is a fraction of n.
    max_eps : float, default=inf
        Pairs that are farther apart are ignored.
    metric : str or callable, default="minkowski"
        Any metric of `pairwise_distances`. "precomputed" takes a symmetric matrix or sparse graph of distances.
    p : float, default=2
    metric_params : dict, default=None
    cluster_method : {"xi", "dbscan"}, default="xi"
    eps : float, default=None
        The distance at which "dbscan" cuts. By default, `max_eps`.
    xi : float, default=0.05
        The least relative step in reachability that bounds a cluster under "xi".
    predecessor_correction : bool, default=True
        Under "xi", drop a cluster's last rows if they were reached from outside it.
    min_cluster_size : int or float, default=None
        For "xi". A float is a fraction of n. By default, `min_samples`.
    memory : None
        scikit-learn's cache is not supported: `recut` extracts other clusters with no new search.
    n_jobs : int, default=None
        A positive number sets the CPU threads of `fit`.
    algorithm, leaf_size
        Accepted for scikit-learn's sake. The search is chosen from the data.
    recall : float in (0, 1], default=1.0
        Below 1, the kNN graph is approximate, with this fraction of the true neighbours.
    random_state : int, RandomState or None, default=0
        Seeds the approximate search.
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    labels_ : array of shape (n,)
    ordering_ : array of shape (n,)
        The rows in the order of their visits. `reachability_[ordering_]` is the reachability plot.
    reachability_, core_distances_, predecessor_ : arrays of shape (n,)
        By row; infinite, or -1, where they are undefined.
    cluster_hierarchy_ : array of shape (clusters, 2)
        Under "xi": the first and last place in the ordering of every cluster, inner ones first.
    recall_ : float
        The measured recall of the kNN graph; 1 if the search was exact.
    device_ : str

    Examples
    --------
    >>> from gpuclust import OPTICS
    >>> OPTICS(min_samples=2).fit([[0], [10], [1], [12]]).ordering_.tolist()
    [0, 2, 1, 3]
    """

    _saved = saved(
        "ordering_",
        "reachability_",
        "predecessor_",
        "core_distances_",
        "cluster_hierarchy_",
        min_samples="_min_samples",
        max_reachabilities="_reaches",
    )
    _parameter_constraints = {
        **RowKeeper._parameter_constraints,
        **RECALL_CONSTRAINTS,
        **SEARCH_CONSTRAINTS,
        "min_samples": [Interval(Integral, 2, None, closed="left"), Interval(RealNotInt, 0, 1, closed="both")],
        "max_eps": [Interval(Real, 0, None, closed="both")],
        "metric": METRIC_CONSTRAINT,
        "p": [Interval(Real, 1, None, closed="both")],
        "metric_params": [dict, None],
        "cluster_method": [StrOptions({"dbscan", "xi"})],
        "eps": [Interval(Real, 0, None, closed="both"), None],
        "xi": [Interval(Real, 0, 1, closed="both")],
        "predecessor_correction": ["boolean"],
        "min_cluster_size": [
            Interval(Integral, 2, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="right"),
            None,
        ],
        "memory": [None],
    }

    def __init__(
        self,
        *,
        min_samples: float = 5,
        max_eps: float = np.inf,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        cluster_method: str = "xi",
        eps: float | None = None,
        xi: float = 0.05,
        predecessor_correction: bool = True,
        min_cluster_size: float | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        memory: None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        random_state: Any = 0,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.min_samples = min_samples
        self.max_eps = max_eps
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.cluster_method = cluster_method
        self.eps = eps
        self.xi = xi
        self.predecessor_correction = predecessor_correction
        self.min_cluster_size = min_cluster_size
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.memory = memory
        self.n_jobs = n_jobs
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, graph: KnnGraph | None = None) -> Self:
        """Order the rows of X, of shape (n, d), and extract clusters. The model keeps a copy of X.

        `graph`, from `gpuclust.neighbor_graph` on X under the same metric, replaces the search, whatever `recall` is.
        It needs at least min_samples - 1 neighbours for each row.
        """
        with self._fitting() as backend, threads_for(self.n_jobs):
            index = self._open(X, backend)
            self._min_samples = row_count(self.min_samples, index.size, "min_samples")
            self._check_extraction(index.size)
            graph = self._graph_for_tree(index, graph, self._min_samples)
            with progress_bar("OPTICS", 3, self.verbose) as progress:
                visits, core = order_rows(index, backend, graph, self._min_samples, float(self.max_eps), progress)
            (self.ordering_, self.reachability_, self.predecessor_), self.core_distances_ = visits, core
            if np.isinf(self.reachability_).all():
                warnings.warn("All reachability values are inf, so all rows are noise; raise max_eps.", stacklevel=2)
            self._keep_rows(index)
            self._extract()
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        self.fit(X, **options)
        return {"label": self.labels_, "place": np.argsort(self.ordering_), "reachability": self.reachability_}

    def recut(self, **parameters: Any) -> Self:
        """Extract clusters again from the fitted ordering, with no new search. Returns this model, changed.

        It takes `cluster_method`, `eps`, `xi`, `predecessor_correction` and `min_cluster_size`.
        """
        with self._revising(parameters, EXTRACTING):
            self._check_extraction(len(self.ordering_))
            self._extract()
        return self

    def predict(self, X: Any) -> Array:
        """The cluster of the row that reaches each new row best, or -1 if that is farther than any of its own rows.

        Under "dbscan" the bound is `eps`. A fitted row gets its own label.
        """
        check_is_fitted(self)
        links = self._link(X, self.core_distances_, self._min_samples)
        labels = self.labels_[links.rows]
        within = (links.weights <= np.append(self._reaches, 0)[labels]) & np.isfinite(links.weights)
        return like_input(np.where(within | (links.distances == 0), labels, -1), X)

    def _metric(self) -> Metric:
        return parse_metric(self.metric, self.p, self.metric_params)

    def _check_extraction(self, n: int) -> None:
        if self.cluster_method == "xi":
            row_count(self.min_cluster_size or self.min_samples, n, "min_cluster_size")
        elif self.eps is not None and self.eps > self.max_eps:
            raise ValueError(f"Specify an epsilon smaller than {self.max_eps}. Got {self.eps}.")

    def _extract(self) -> None:
        """Set the labels, and the greatest reachability that each cluster takes in."""
        ordering, reachability = self.ordering_, self.reachability_
        if self.cluster_method == "dbscan":
            eps = float(self.max_eps if self.eps is None else self.eps)
            self.labels_ = labels_at(eps, ordering, reachability, self.core_distances_)
            self._reaches = np.full(self.labels_.max() + 1, eps)
            self.__dict__.pop("cluster_hierarchy_", None)
            return
        min_size = row_count(self.min_cluster_size or self.min_samples, len(ordering), "min_cluster_size")
        self.labels_, self.cluster_hierarchy_ = steep_clusters(
            ordering, reachability, self.predecessor_, self.xi, self._min_samples, min_size, self.predecessor_correction
        )
        # A cluster's first row is reached from outside it.
        labels, self._reaches = self.labels_[ordering], np.zeros(self.labels_.max() + 1)
        inner = 1 + np.flatnonzero((labels[1:] == labels[:-1]) & (labels[1:] >= 0))
        np.maximum.at(self._reaches, labels[inner], reachability[ordering[inner]])


def row_count(size: float, n: int, parameter: str) -> int:
    """A number of rows that was given as such, or as a fraction of n."""
    count = int(size) if size > 1 else max(2, int(size * n))
    require_rows(n, count, parameter)
    return count
