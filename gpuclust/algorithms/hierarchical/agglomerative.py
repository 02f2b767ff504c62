"""The AgglomerativeClustering estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_memory

import gpuclust
from gpuclust.algorithms.approximate import RECALL_CONSTRAINTS, RecallEstimator
from gpuclust.algorithms.hierarchical.centroid_linkage import MAX_FEATURES, centroid_linkage
from gpuclust.algorithms.hierarchical.closest_pair import closest_pair_linkage
from gpuclust.algorithms.hierarchical.connectivity import connected_edges
from gpuclust.algorithms.hierarchical.dendrogram_estimator import DendrogramEstimator
from gpuclust.algorithms.hierarchical.distance_matrix import host_distances
from gpuclust.algorithms.hierarchical.graph_linkage import graph_linkage
from gpuclust.algorithms.hierarchical.neighbor_chain import chain_linkage
from gpuclust.algorithms.hierarchical.ward import ward_linkage
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Backend
from gpuclust.backend.routes import take_route
from gpuclust.config import require_memory
from gpuclust.data.binding import all_points
from gpuclust.data.dataset import Dataset
from gpuclust.neighbors.index import open_index
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.neighbors.spanning_tree import spanning_tree
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import HasMethods, StrOptions
from gpuclust.structures.dendrogram import linkage_from_edges


class AgglomerativeClustering(DendrogramEstimator, RecallEstimator):
    """Bottom-up hierarchical clustering, with exact heights.

    Parameters
    ----------
    n_clusters : int or None, default=2
        None to cut at `distance_threshold`.
    linkage : {"ward", "single", "complete", "average", "centroid", "hausdorff"}, default="ward"
        "ward" and "single" take linear memory. The others take 8 n^2 bytes, and "hausdorff" twice that.
    metric : str or callable, default="euclidean"
        Any of gpuclust's, "precomputed" included. "ward" and "centroid" need "euclidean".
    p : float, default=None
        The power of the "minkowski" metric.
    distance_threshold : float, default=None
        Clusters at or above this height are not merged.
    connectivity : array or sparse matrix of shape (n, n), or a callable that makes one of X, default=None
        Only clusters with an entry other than zero between them may merge, and "single", "complete" and "average"
        see those pairs alone. Memory is then linear in the entries. "hausdorff" does not take it.
    memory : str or joblib.Memory, default=None
        A cache of trees, for fits that differ only in their cut. `recut` needs none.
    compute_full_tree : "auto" or bool, default="auto"
    compute_distances : bool, default=False
        Both are accepted for scikit-learn's sake. The whole tree and its heights are always kept.
    recall : float in (0, 1], default=1.0
        Below 1, the kNN graph of "single" linkage is approximate, with this fraction of the true neighbours.
    random_state : int, RandomState or None, default=0
        Seeds the approximate search.
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their lowest rows.
    linkage_matrix_ : array of shape (n - 1, 4)
        The tree in SciPy's form. `cut` gives the labels of any other count or height.
    children_, distances_ : its first two columns, and its third
    n_clusters_, n_leaves_, n_connected_components_ : int
    recall_ : float
        The measured recall of the kNN graph; 1 if the search was exact.
    device_ : str

    Examples
    --------
    >>> from gpuclust import AgglomerativeClustering
    >>> model = AgglomerativeClustering(2, linkage="average").fit([[0], [1], [5], [12]])
    >>> model.labels_.tolist(), model.cut(3).tolist(), model.distances_.tolist()
    ([0, 0, 0, 1], [0, 0, 1, 2], [1.0, 4.5, 10.0])
    """

    _parameter_constraints = {
        **DendrogramEstimator._parameter_constraints,
        **RECALL_CONSTRAINTS,
        "linkage": [StrOptions({"ward", "single", "complete", "average", "centroid", "hausdorff"})],
        "memory": [str, HasMethods("cache"), None],
        "connectivity": ["array-like", "sparse matrix", callable, None],
        "compute_full_tree": [StrOptions({"auto"}), "boolean"],
        "compute_distances": ["boolean"],
    }

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        linkage: str = "ward",
        metric: Any = "euclidean",
        p: float | None = None,
        distance_threshold: float | None = None,
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        compute_distances: bool = False,
        recall: float = 1.0,
        random_state: Any = 0,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.p = p
        self.distance_threshold = distance_threshold
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.compute_distances = compute_distances
        self.recall = recall
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, graph: KnnGraph | None = None) -> Self:
        """Build the whole tree of X, of shape (n, d), or (n, n) if the metric is "precomputed", and cut it.

        For single linkage, `graph`, from `gpuclust.neighbor_graph` on X under the same metric, replaces the search.
        """
        return self._fit(X, partial(self._build if self.memory is None else self._build_cached, X, graph))

    def _build_cached(
        self, X: Any, graph: KnnGraph | None, dataset: Dataset, metric: Metric, backend: Backend
    ) -> np.ndarray:
        def build() -> tuple[np.ndarray, int, float]:
            return self._build(X, graph, dataset, metric, backend), self.n_connected_components_, self.recall_

        settings = self.linkage, self.metric, self.p, self.connectivity, self.recall, self.random_state
        key = gpuclust.__version__, to_host(dataset.read()), graph, settings
        cached = check_memory(self.memory).cache(_call, ignore=["build"])
        linkage, self.n_connected_components_, self.recall_ = cached(key, build)
        return linkage

    def _build(self, X: Any, graph: KnnGraph | None, dataset: Dataset, metric: Metric, backend: Backend) -> np.ndarray:
        if self.linkage in ("ward", "centroid") and metric.name != "euclidean":
            raise ValueError(
                f"{self.linkage.capitalize()} linkage can only work with euclidean distances, not "
                f"metric={self.metric!r}; use linkage='average', or for cosine, scale the rows to unit length."
            )
        if self.connectivity is not None:
            self._require_exact(graph, "connectivity=None")
            return self._merge_connected(X, dataset, metric, backend)
        if self.linkage != "single":
            self._require_exact(graph, f"linkage='single', not {self.linkage!r}")
            with progress_bar("AgglomerativeClustering", 1, self.verbose) as progress:
                return self._merge(dataset, metric, backend, progress)
        index = open_index(dataset, backend, metric, job="Single linkage")
        graph = self._graph_for_tree(index, graph, 1)
        with progress_bar("Single linkage", 1, self.verbose) as progress:
            return linkage_from_edges(*spanning_tree(index, backend, progress=progress, graph=graph))

    def _cut_by_height(self, height: float) -> np.ndarray:
        if self.connectivity is None:
            return super()._cut_by_height(height)
        # Heights can descend. As in scikit-learn, there is one more cluster than merges at or above the height.
        return self.cut(1 + int(np.count_nonzero(self.distances_ >= height)))

    def _merge_connected(self, X: Any, dataset: Dataset, metric: Metric, backend: Backend) -> np.ndarray:
        if self.linkage == "hausdorff":
            raise ValueError("linkage='hausdorff' needs the distances between all rows, so it takes no connectivity.")
        index = open_index(dataset, backend, metric, job="AgglomerativeClustering")
        connectivity = self.connectivity(X) if callable(self.connectivity) else self.connectivity
        edges, self.n_connected_components_ = connected_edges(connectivity, index, backend)
        with progress_bar("AgglomerativeClustering", 1, self.verbose) as progress:
            return graph_linkage(index, backend, edges, self.linkage, progress)

    def _merge(self, dataset: Dataset, metric: Metric, backend: Backend, progress: Progress) -> np.ndarray:
        n, job = len(dataset), f"{self.linkage.capitalize()} linkage"
        if self.linkage == "ward":
            return ward_linkage(all_points(dataset, backend, job=job), backend, progress)
        if self.linkage == "centroid":
            preferred = "centroids" if dataset.shape[1] <= MAX_FEATURES else "matrix"
            if take_route("centroid_linkage", preferred, ("centroids", "matrix")) == "centroids":
                return centroid_linkage(to_host(all_points(dataset, backend, job=job).take()), progress)
        require_memory(
            (16 if self.linkage == "hausdorff" else 8) * n * n,
            f"{job} of {n:,} rows keeps all their distances, which",
            "use linkage='ward' or 'single', which take linear memory, or fit on a sample",
        )
        metric = Metric("sqeuclidean") if self.linkage == "centroid" else metric
        matrix = host_distances(open_index(dataset, backend, metric, job=job), backend)
        if self.linkage in ("complete", "average"):
            return chain_linkage(matrix, self.linkage == "average", progress)
        return closest_pair_linkage(matrix, self.linkage == "hausdorff", progress)


def _call(key: Any, build: Callable[[], Any]) -> Any:
    """joblib caches by a function's arguments, so `key` holds all that the result depends on."""
    return build()
