"""The SpectralClustering estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.approximate import RECALL_CONSTRAINTS, RecallEstimator
from gpuclust.algorithms.base import require_rows
from gpuclust.algorithms.centroid.kmeans import KMeans
from gpuclust.algorithms.graph import affinities
from gpuclust.algorithms.graph.adjacency import require_room_for_graph
from gpuclust.algorithms.graph.discretise import labels_by_pivots, labels_by_rotation
from gpuclust.algorithms.graph.eigenvectors import block_width, leading_eigenvectors
from gpuclust.algorithms.graph.normalised_graph import DenseGraph, NormalisedGraph, SparseGraph
from gpuclust.algorithms.radius import DECAYING, suitable_gamma
from gpuclust.backend.metric import METRIC_CONSTRAINT, parse_metric
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.data.executor import ResidentExecutor
from gpuclust.data.seeds import generator
from gpuclust.neighbors.core_graph import exact_graph
from gpuclust.neighbors.index import open_index
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER, Interval, StrOptions
from gpuclust.structures.dendrogram import number_by_first_row

PRECOMPUTED = ("precomputed", "precomputed_nearest_neighbors")
# A kernel's matrix with fewer entries than this fraction is quicker as a sparse graph.
SPARSE_FRACTION = 0.02


class SpectralClustering(ClusterMixin, RecallEstimator):
    """Normalised cuts: clusters the leading eigenvectors of a graph of affinities, as scikit-learn's class does.

    Parameters
    ----------
    n_clusters : int, default=8
    affinity : str or callable, default="rbf"
        "nearest_neighbors" is a sparse graph, in linear memory. "rbf", "laplacian", "cosine", "linear", "poly",
        "sigmoid" and a callable on two rows are dense: 16 n^2 bytes. "precomputed" takes affinities, and
        "precomputed_nearest_neighbors" distances, dense or sparse. No affinity may be negative.
    n_neighbors : int, default=10
        For the neighbour graphs, counting the row itself.
    metric : str or callable, default="euclidean"
        By which "nearest_neighbors" finds them.
    gamma, degree, coef0 : float, default=1.0, 3 and 1
        The kernels' parameters: "rbf" is exp(-gamma * squared distance).
    kernel_params : dict, default=None
        Keyword arguments for a callable affinity.
    n_components : int, default=None
        Eigenvectors to cluster; `n_clusters` by default.
    eigen_solver : {None, "lobpcg", "arpack"}, default=None
        None and "lobpcg" iterate on a block of vectors, and factorise the graph only if it is long and thin.
        "arpack" always factorises, which suits few dimensions. All find the same vectors.
    eigen_tol : float or "auto", default="auto"
        The residual at which they stop. "auto" and 0 are 1e-4 of the gap to the unwanted eigenvalues.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
    n_init : int, default=10
        Runs of k-means.
    n_jobs : int, default=None
        Accepted for scikit-learn's sake. `config_context(threads=...)` sets the threads.
    random_state : int, RandomState or None, default=None
    recall : float in (0, 1], default=1.0
        Below 1, the graph of "nearest_neighbors" is approximate, with this fraction of the true neighbours.
    device : str, default="auto"
    verbose : bool or int, default=False

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their lowest rows.
    embedding_ : array of shape (n, n_components)
        The eigenvectors over the roots of the degrees, scaled so that the greatest magnitude is 1.
    affinity_matrix_ : array or sparse matrix of shape (n, n)
        `save` and pickle leave it out.
    recall_ : float
        The measured recall of the kNN graph; 1 if the search was exact.
    device_ : str

    Examples
    --------
    >>> from gpuclust import SpectralClustering
    >>> SpectralClustering(2, random_state=0).fit([[0], [1], [2], [5], [6]]).labels_.tolist()
    [0, 0, 0, 1, 1]
    """

    _takes_sparse = True
    _saved = saved("embedding_")
    _parameter_constraints = {
        **RecallEstimator._parameter_constraints,
        **RECALL_CONSTRAINTS,
        "n_clusters": [POSITIVE_INTEGER],
        "affinity": [StrOptions({"nearest_neighbors", *PRECOMPUTED, *affinities.KERNELS}), callable],
        "n_neighbors": [POSITIVE_INTEGER],
        "metric": METRIC_CONSTRAINT,
        "gamma": [NON_NEGATIVE],
        "degree": [NON_NEGATIVE],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "kernel_params": [dict, None],
        "n_components": [POSITIVE_INTEGER, None],
        "eigen_solver": [StrOptions({"arpack", "lobpcg"}), None],
        "eigen_tol": [NON_NEGATIVE, StrOptions({"auto"})],
        "assign_labels": [StrOptions({"kmeans", "discretize", "cluster_qr"})],
        "n_init": [POSITIVE_INTEGER],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        affinity: Any = "rbf",
        n_neighbors: int = 10,
        metric: Any = "euclidean",
        gamma: float = 1.0,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_components: int | None = None,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        assign_labels: str = "kmeans",
        n_init: int = 10,
        n_jobs: int | None = None,
        random_state: Any = None,
        recall: float = 1.0,
        device: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.n_init = n_init
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.recall = recall
        self.device = device
        self.verbose = verbose

    @property
    def affinity_matrix_(self) -> Any:
        return self._cached_affinity

    def fit(self, X: Any, y: Any = None, graph: KnnGraph | None = None) -> Self:
        """Cluster X, of shape (n, d), or (n, n) if the affinity is precomputed.

        `graph`, from `gpuclust.neighbor_graph` on X under the same metric, replaces the search, whatever `recall` is.
        It needs at least n_neighbors - 1 neighbours for each row, and affinity="nearest_neighbors".
        """
        with self._fitting() as backend:
            X = self._input(X, reset=True)
            n, count, random = X.shape[0], self.n_components or self.n_clusters, generator(self.random_state)
            require_rows(n, self.n_clusters)
            require_rows(n, count, "n_components")
            require_memory(
                64 * n * block_width(count), f"Finding {count:,} eigenvectors of {n:,} rows", "lower n_components"
            )
            affinity = self._cached_affinity = self._affinity(X, backend, graph)
            if scipy.sparse.issparse(affinity) or np.count_nonzero(affinity) < SPARSE_FRACTION * n * n:
                normalised: NormalisedGraph = SparseGraph(scipy.sparse.csr_matrix(affinity))
            else:
                normalised = DenseGraph(affinity, backend, self.affinity in affinities.SEMIDEFINITE)
            self._warn_if_in_parts(normalised, X, backend)
            self.embedding_ = self._embed(normalised, count, random)
            if isinstance(normalised, DenseGraph):
                normalised.give_back()
            self.labels_ = number_by_first_row(self._assign(backend, random))
        return self

    def _affinity(self, X: Any, backend: Backend, graph: KnnGraph | None) -> Any:
        n = X.shape[0]
        if self.metric != "euclidean" and self.affinity != "nearest_neighbors":
            raise ValueError(f"metric={self.metric!r} has a meaning only with affinity='nearest_neighbors'.")
        if self.affinity != "nearest_neighbors":
            self._require_exact(graph, f"affinity='nearest_neighbors', not {self.affinity!r}")
        if self.affinity in ("nearest_neighbors", "precomputed_nearest_neighbors"):
            k = self.n_neighbors - 1
            require_rows(n, self.n_neighbors, "n_neighbors")
            require_room_for_graph(n, k)
            metric = parse_metric("precomputed" if self._precomputed else self.metric)
            index = open_index(X, backend, metric, job="SpectralClustering")
            graph = self._approximate_graph(index, graph, k)
            if graph is None:
                with progress_bar("Neighbours", 1, self.verbose) as progress:
                    graph = exact_graph(index, k, progress)
            return affinities.shared_neighbors(graph)
        if not scipy.sparse.issparse(X):
            job = f"A dense affinity between {n:,} rows"
            instead = "use affinity='nearest_neighbors', which takes linear memory"
            require_memory(16 * n * n, job, instead)
            require_memory(8 * n * n, job, instead, backend.memory_budget())
        if self.affinity == "precomputed":
            return affinities.given(X)
        if callable(self.affinity):
            return affinities.by_function(X, backend, self.affinity, self.kernel_params or {})
        return affinities.by_kernel(X, backend, self.affinity, self.gamma, self.degree, self.coef0)

    def _warn_if_in_parts(self, graph: NormalisedGraph, X: Any, backend: Backend) -> None:
        parts, advice = int(graph.components.max()) + 1, "Raise n_clusters."
        if parts <= self.n_clusters:
            return
        if self.affinity in ("nearest_neighbors", "precomputed_nearest_neighbors"):
            advice = "Raise n_neighbors or n_clusters."
        elif self.affinity in DECAYING:
            gamma = suitable_gamma(X, backend, self.affinity)
            advice = f"Lower gamma to {gamma:.3g}." if gamma < self.gamma else "Lower gamma or raise n_clusters."
        message = f"The graph is not fully connected: it has {parts:,} parts, for n_clusters={self.n_clusters}."
        warnings.warn(f"{message} {advice}", stacklevel=3)

    def _embed(self, graph: NormalisedGraph, count: int, random: np.random.Generator) -> np.ndarray:
        tolerance = None if self.eigen_tol == "auto" else float(self.eigen_tol)
        # A neighbour graph in the plane always factorises cheaply.
        invert = self.eigen_solver == "arpack" or (self.affinity == "nearest_neighbors" and self.n_features_in_ <= 2)
        with progress_bar("Eigenvectors", None, self.verbose) as progress:
            vectors = leading_eigenvectors(graph, count, tolerance, invert, random, progress)
        vectors /= np.where(graph.roots > 0, graph.roots, graph.roots.max() or 1)[:, None]
        peaks = vectors[np.abs(vectors).argmax(axis=0), np.arange(count)]
        return np.ascontiguousarray(vectors * (np.sign(peaks) / np.abs(peaks).max()))

    def _assign(self, backend: Backend, random: np.random.Generator) -> np.ndarray:
        if self.assign_labels == "cluster_qr":
            return labels_by_pivots(self.embedding_)
        if self.assign_labels == "discretize":
            return labels_by_rotation(self.embedding_, random)
        model = KMeans(
            self.n_clusters,
            algorithm="lloyd",
            n_init=self.n_init,
            random_state=int(random.integers(2**32)),
            verbose=self.verbose,
        )
        with warnings.catch_warnings():
            # Rows of the embedding coincide where the graph is in parts, which k-means would blame on copies in X.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit_executor(ResidentExecutor(backend, backend.points(self.embedding_), self.embedding_.dtype, None))
        return model.labels_
