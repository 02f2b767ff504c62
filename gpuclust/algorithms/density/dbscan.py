"""The DBSCAN estimator."""

from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.density.fitted_rows import SEARCH_CONSTRAINTS, FittedRows, threads_for
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import METRIC_CONSTRAINT, Metric, parse_metric
from gpuclust.backend.protocol import Array
from gpuclust.config import require_memory
from gpuclust.data.executor import Chunk
from gpuclust.data.inputs import as_weights
from gpuclust.neighbors.index import check_chunk, given_rows, open_index, precomputed_queries
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE, POSITIVE_INTEGER, Interval

# Counts, sets, roots and labels, beside the index.
FIT_BYTES_PER_ROW = 48
INSTEAD = "raise the budget, or fit on a sample (--sample, or X[rows]) and predict the rest"


class DBSCAN(ClusterMixin, Estimator):
    """Density-based clustering (Ester, Kriegel, Sander and Xu, 1996), exact and in memory linear in the rows.

    A row is core if at least `min_samples` rows, itself included, lie within `eps` of it. Core rows within `eps` of
    each other share a cluster, and clusters are numbered by their lowest core row. Any other row joins the
    lowest-numbered cluster that has a core row within `eps`, or is noise, -1. These are scikit-learn's labels.

    Parameters
    ----------
    eps : float, default=0.5
        In the metric's units: radians under "haversine". `gpuclust.k_distances` helps to choose it.
    min_samples : int, default=5
        With `sample_weight`, the least total weight.
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`. Under "precomputed", X is a square matrix or a sparse neighbour graph.
    metric_params : dict, default=None
        Passed to a callable; for "minkowski" it may give `p`.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        Both are accepted for scikit-learn's sake. No value changes the labels, and the search is chosen from the data.
    p : float, default=None
        The power of "minkowski", 2 if not given.
    n_jobs : int, default=None
        A positive number sets the CPU threads. Otherwise they are those of `config_context`: by default, all.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n,)
    core_sample_indices_ : array of shape (n_core,)
    components_ : array of shape (n_core, d)
        A copy of the core rows.
    n_clusters_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import DBSCAN
    >>> model = DBSCAN(eps=1, min_samples=3).fit([[0], [1], [2], [9]])
    >>> model.labels_.tolist(), model.core_sample_indices_.tolist()
    ([0, 0, 0, -1], [1])
    >>> model.predict([[1.5], [2.5]]).tolist()
    [0, -1]
    """

    _takes_sparse = True
    _saved = saved("core_sample_indices_", "components_", "n_clusters_")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        **SEARCH_CONSTRAINTS,
        "eps": [POSITIVE],
        "min_samples": [POSITIVE_INTEGER],
        "metric": METRIC_CONSTRAINT,
        "metric_params": [dict, None],
        "p": [Interval(Real, 0, np.inf, closed="right"), None],
    }

    def __init__(
        self,
        eps: float = 0.5,
        min_samples: int = 5,
        metric: Any = "euclidean",
        *,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (n, d). A row of weight w counts as w rows; weights may not be negative."""
        with self._fitting() as backend, threads_for(self.n_jobs):
            metric, source = self._metric, self._input(X, reset=True)
            n, weights = source.shape[0], as_weights(sample_weight, source.shape[0])
            require_memory(n * FIT_BYTES_PER_ROW, f"DBSCAN of {n:,} rows", INSTEAD)
            index = open_index(source, backend, metric, "DBSCAN")
            with progress_bar("DBSCAN", 1, self.verbose) as progress:
                weights = None if weights is None else backend.asarray(weights)
                roots, core = index.components(float(self.eps), self.min_samples, weights, progress)
            # The extra last entry is the number that noise, whose root is -1, gets.
            xp, roots = backend.xp, backend.asarray(roots)
            numbers, lowest = xp.full(n + 1, -1), xp.flatnonzero(roots == xp.arange(n))
            numbers[lowest] = xp.arange(len(lowest))
            self.labels_, self.n_clusters_ = to_host(numbers[roots]), len(lowest)
            self.core_sample_indices_ = to_host(xp.flatnonzero(backend.asarray(core)))
            self.components_ = given_rows(index, self.core_sample_indices_, backend)
            self._cached_cores = FittedRows(self.components_, metric)
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        """`label`, and whether each row is `core`."""
        core = np.zeros(len(self.fit(X, **options).labels_), bool)
        core[self.core_sample_indices_] = True
        return {"label": self.labels_, "core": core}

    def predict(self, X: Any) -> Array:
        """For each row, the lowest-numbered cluster with a core row within `eps`, or -1. The fitted rows get `labels_`.

        Under "precomputed", X holds the distances from the new rows to all the fitted ones.
        """
        with self._predicting() as backend, threads_for(self.n_jobs):
            if self._precomputed:
                index, queries = precomputed_queries(self._input(X, reset=False), len(self.labels_), backend)
                labels = np.full(len(self.labels_), -1)
                labels[self.core_sample_indices_] = self.labels_[self.core_sample_indices_]
                found = index.lowest_label(self.eps, backend.asarray(labels), queries)
            else:
                executor = self._executor(X, backend, reset=False, **self._core_rows().reading)
                labels = self.labels_[self.core_sample_indices_]
                (found,) = executor.map(partial(_label_chunk, self._core_rows(), labels, float(self.eps)))
        return like_input(found, X)

    @property
    def _metric(self) -> Metric:
        return parse_metric(self.metric, self.p, self.metric_params)

    def _core_rows(self) -> FittedRows:
        if getattr(self, "_cached_cores", None) is None:
            self._cached_cores = FittedRows(self.components_, self._metric)
        return self._cached_cores


def _label_chunk(cores: FittedRows, labels: np.ndarray, eps: float, chunk: Chunk) -> tuple[Array]:
    backend, points = chunk.backend, chunk.points
    check_chunk(chunk, cores.metric)
    if not len(labels):
        return (backend.xp.full(points.shape[0], -1, np.int64),)
    return (cores.index(backend).lowest_label(eps, backend.asarray(labels, np.int64), points),)
