"""The HDBSCAN estimator."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.approximate import RECALL_CONSTRAINTS, RecallEstimator
from gpuclust.algorithms.base import like_input, require_rows
from gpuclust.algorithms.density import condensed_tree
from gpuclust.algorithms.density.fitted_rows import SEARCH_CONSTRAINTS, RowKeeper, threads_for
from gpuclust.algorithms.density.hierarchy import hierarchy
from gpuclust.algorithms.density.tree_table import LINKAGE_COLUMNS, CondensedTreeTable
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import METRIC_CONSTRAINT, MINKOWSKI_FAMILY, Metric, parse_metric
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.sparse_points import points_of
from gpuclust.data.sparse_dataset import densify
from gpuclust.host.grouping import members_by_label
from gpuclust.neighbors.index import capabilities
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE, POSITIVE_INTEGER, Interval, StrOptions
from gpuclust.structures.dendrogram import cut_by_height, number_by_first_row

# The parameters that `recut` can change: the hierarchy does not depend on them.
SELECTING = (
    "min_cluster_size",
    "cluster_selection_epsilon",
    "max_cluster_size",
    "cluster_selection_method",
    "allow_single_cluster",
    "store_centers",
)
# Distances that the search for a medoid holds at once.
MEDOID_BLOCK = 2**21


class HDBSCAN(ClusterMixin, RecallEstimator, RowKeeper):
    """Clusters of any shape and density, from a mutual-reachability spanning tree, in linear memory.

    Parameters
    ----------
    min_cluster_size : int, default=5
    min_samples : int, default=None
        A row's core distance is that to its `min_samples`-th nearest row, counting itself.
        By default, `min_cluster_size`.
    cluster_selection_epsilon : float, default=0
        Clusters that split at less than this distance are merged.
    max_cluster_size : int, default=None
        "eom" passes over larger clusters.
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`. "precomputed" takes a symmetric matrix or sparse graph of distances.
    metric_params : dict, default=None
        {"p": ...} for "minkowski", or a callable's keywords.
    alpha : float, default=1
        Distances, but not core distances, are divided by this.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        The most stable clusters, or the finest.
    allow_single_cluster : bool, default=False
    store_centers : {"centroid", "medoid", "both"}, default=None
    prediction_data : bool, default=True
        Keep a copy of X, which `predict` needs and `save` writes.
    n_jobs : int, default=None
        A positive number sets the CPU threads of `fit`.
    algorithm, leaf_size, copy
        Accepted for scikit-learn's sake. The search is chosen from the data and X is never changed.
        "brute" only takes edges of equal weight as scikit-learn's "brute" does.
    recall : float in (0, 1], default=1.0
        Below 1, the kNN graph is approximate, with this fraction of the true neighbours.
    random_state : int, RandomState or None, default=0
        Seeds the approximate search.
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their first rows, and noise is -1.
    probabilities_ : array of shape (n,)
        From 0 for noise to 1 for the rows that stay in their cluster to its end.
    outlier_scores_ : array of shape (n,)
        GLOSH scores, from 0 at a density peak towards 1.
    core_distances_ : array of shape (n,)
    linkage_matrix_ : array of shape (n - 1, 4)
        The whole hierarchy, in SciPy's form.
    condensed_tree_ : CondensedTreeTable
        With `to_numpy`, `to_pandas` and `plot`, as in the hdbscan package.
    exemplars_, exemplar_indices_ : lists with an array for each cluster
        The rows at its density peaks, and their numbers.
    centroids_, medoids_ : arrays of shape (clusters, d)
        With `store_centers`. Both weigh rows by their probabilities.
    recall_ : float
        The measured recall of the kNN graph; 1 if the search was exact.
    device_ : str

    Examples
    --------
    >>> from gpuclust import HDBSCAN
    >>> HDBSCAN(3).fit_predict([[0], [1], [2], [10], [11], [12], [40]]).tolist()
    [0, 0, 0, 1, 1, 1, -1]
    """

    _saved = saved(
        "linkage_matrix_",
        "core_distances_",
        "probabilities_",
        "outlier_scores_",
        "centroids_",
        "medoids_",
        min_samples="_min_samples",
        row_lambdas="_levels",
        min_lambdas="_entries",
        max_lambdas="_peaks",
    )
    _parameter_constraints = {
        **RowKeeper._parameter_constraints,
        **RECALL_CONSTRAINTS,
        **SEARCH_CONSTRAINTS,
        "min_cluster_size": [Interval(Integral, 2, None, closed="left")],
        "min_samples": [POSITIVE_INTEGER, None],
        "cluster_selection_epsilon": [NON_NEGATIVE],
        "max_cluster_size": [POSITIVE_INTEGER, None],
        "metric": METRIC_CONSTRAINT,
        "metric_params": [dict, None],
        "alpha": [POSITIVE],
        "cluster_selection_method": [StrOptions({"eom", "leaf"})],
        "allow_single_cluster": ["boolean"],
        "store_centers": [StrOptions({"centroid", "medoid", "both"}), None],
        "prediction_data": ["boolean"],
        "copy": ["boolean", StrOptions({"warn"})],
    }

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool | str = True,
        *,
        prediction_data: bool = True,
        recall: float = 1.0,
        random_state: Any = 0,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.prediction_data = prediction_data
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, graph: KnnGraph | None = None) -> Self:
        """Build the hierarchy of X, of shape (n, d), and select its clusters.

        `graph`, from `gpuclust.neighbor_graph` on X under the same metric, replaces the search, whatever `recall` is.
        It needs at least min_samples - 1 neighbours for each row.
        """
        with self._fitting() as backend, threads_for(self.n_jobs):
            metric = self._metric()
            self._check_centres()
            self._check_algorithm(metric)
            index = self._open(X, backend)
            self._min_samples = int(self.min_samples or self.min_cluster_size)
            require_rows(index.size, max(self._min_samples, 2), "min_samples")
            graph = self._graph_for_tree(index, graph, self._min_samples)
            # scikit-learn chains the visits where it works from a matrix of distances.
            chained = self.algorithm == "brute" or metric.name in ("cosine", "sqeuclidean")
            chained |= not capabilities(index).geometric
            with progress_bar("HDBSCAN", 2, self.verbose) as progress:
                self.linkage_matrix_, self.core_distances_ = hierarchy(
                    index, backend, graph, self._min_samples, self.alpha, chained, progress
                )
            self._keep_rows(index if self.prediction_data or self.store_centers else None)
            self._select(backend)
            if not self.prediction_data:
                self._keep_rows(None)
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        self.fit(X, **options)
        return {"label": self.labels_, "probability": self.probabilities_, "outlier_score": self.outlier_scores_}

    def recut(self, min_cluster_size: int | None = None, **parameters: Any) -> Self:
        """Select clusters again from the fitted hierarchy, with no new search. Returns this model, changed.

        It takes `min_cluster_size`, `cluster_selection_epsilon`, `max_cluster_size`, `cluster_selection_method`,
        `allow_single_cluster` and `store_centers`. `min_samples` is set to the fit's, so `fit` would give the same.
        """
        if min_cluster_size is not None:
            parameters["min_cluster_size"] = min_cluster_size
        with self._revising(parameters, SELECTING) as backend:
            self.min_samples = self._min_samples
            self._check_centres()
            self._select(backend)
        return self

    @property
    def condensed_tree_(self) -> CondensedTreeTable:
        check_is_fitted(self)
        tree = self._condense()
        return CondensedTreeTable(tree, self._selection(tree).clusters)

    @property
    def exemplar_indices_(self) -> list[np.ndarray]:
        check_is_fitted(self)
        return condensed_tree.exemplars(self._condense(), self.labels_)

    @property
    def exemplars_(self) -> list[np.ndarray]:
        indices = self.exemplar_indices_
        if self._rows is None:
            raise AttributeError("exemplars_ needs the fitted rows, which were not kept; use exemplar_indices_.")
        return [self._rows[rows] for rows in indices]

    @property
    def _single_linkage_tree_(self) -> np.ndarray:
        """Programs read this private attribute of scikit-learn's class, as it has no public one for the tree."""
        return np.rec.fromarrays(self.linkage_matrix_.T, LINKAGE_COLUMNS).view(np.ndarray)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> np.ndarray:
        """DBSCAN* labels (border rows are noise) at a distance, from the fitted hierarchy."""
        check_is_fitted(self)
        parts = cut_by_height(self.linkage_matrix_, cut_distance)
        return number_by_first_row(np.where(np.bincount(parts)[parts] >= min_cluster_size, parts, -1))

    def predict(self, X: Any) -> Array:
        """The cluster that each row would fall in if the hierarchy stayed as it is.

        A fitted row gets its own label, or that of its first copy.
        """
        return like_input(self.predict_table(X)["label"], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        """`label` and `probability` for new rows."""
        check_is_fitted(self)
        links = self._link(X, self.core_distances_, self._min_samples, self.alpha, mutual=True)
        with np.errstate(divide="ignore"):
            levels = np.minimum(self._levels[links.rows], np.where(links.distances > 0, 1 / links.weights, np.inf))
        labels = self.labels_[links.rows]
        labels[(levels < np.append(self._entries, 0)[labels]) | np.isinf(links.weights)] = -1
        return {"label": labels, "probability": condensed_tree.probabilities(labels, levels, self._peaks)}

    def _metric(self) -> Metric:
        return parse_metric(self.metric, None, self.metric_params)

    def _check_algorithm(self, metric: Metric) -> None:
        """Refuse a tree for a named metric that has none, here or in scikit-learn."""
        is_spatial = metric.name in (*MINKOWSKI_FAMILY, "haversine")
        if self.algorithm in ("auto", "brute") or is_spatial or callable(self.metric) or self._precomputed:
            return
        from sklearn.neighbors import VALID_METRICS

        if self.metric not in VALID_METRICS[self.algorithm]:
            raise ValueError(f"There is no {self.algorithm} for metric={self.metric!r}; use algorithm='auto'.")

    def _check_centres(self) -> None:
        if self.store_centers and self._precomputed:
            raise ValueError("Cannot store centers when using a precomputed distance matrix.")

    def _condense(self) -> condensed_tree.CondensedTree:
        return condensed_tree.condense(self.linkage_matrix_, self.min_cluster_size)

    def _selection(self, tree: condensed_tree.CondensedTree) -> condensed_tree.Selection:
        return condensed_tree.select(
            tree,
            self.cluster_selection_method == "leaf",
            self.allow_single_cluster,
            self.cluster_selection_epsilon,
            self.max_cluster_size,
        )

    def _select(self, backend: Backend) -> None:
        tree = self._condense()
        self.labels_, self._entries, self._peaks, _ = self._selection(tree)
        self._levels, self.outlier_scores_ = tree.lambdas.copy(), condensed_tree.outlier_scores(tree)
        self.probabilities_ = condensed_tree.probabilities(self.labels_, tree.lambdas, self._peaks)
        for name in ("centroids_", "medoids_"):
            self.__dict__.pop(name, None)
        if self.store_centers in ("centroid", "both"):
            self.centroids_ = self._centroids(backend)
        if self.store_centers in ("medoid", "both"):
            self.medoids_ = self._medoids(backend)

    def _centroids(self, backend: Backend) -> np.ndarray:
        rows, count = self._fitted_rows().values, len(self._peaks)
        sums, mass = backend.xp.zeros((count, rows.shape[1])), backend.xp.zeros(count)
        if count:
            labels, weights = backend.asarray(self.labels_), backend.asarray(self.probabilities_)
            points_of(rows, backend).add_sums(sums, mass, labels, weights=weights)
        return to_host(sums / mass[:, None])

    def _medoids(self, backend: Backend) -> np.ndarray:
        fitted, medoids = self._fitted_rows(), []
        for members in members_by_label(self.labels_ + 1, len(self._peaks) + 1)[1:]:  # The first are noise.
            columns, weights = backend.asarray(members), backend.asarray(self.probabilities_[members])
            size = max(MEDOID_BLOCK // len(members), 1)
            costs = [
                to_host((fitted.index(backend).distances(columns[start : start + size], columns) * weights).sum(axis=1))
                for start in range(0, len(members), size)
            ]
            medoids.append(members[np.concatenate(costs).argmin()])
        return densify(fitted.values[np.array(medoids, np.int64)]).astype(np.float64)
