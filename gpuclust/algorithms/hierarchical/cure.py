"""The CURE estimator (Guha, Rastogi and Shim, 1998)."""

import warnings
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.base import Estimator, like_input, require_rows
from gpuclust.algorithms.hierarchical.representatives import Merger
from gpuclust.backend.protocol import Array, Detail
from gpuclust.centroids.steps import assign, label_rows
from gpuclust.config import require_memory
from gpuclust.data.executor import Executor
from gpuclust.data.seeds import generator
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions

# The paper's sample for its 100,000-row sets, and the rows for each cluster below which that is too few.
SAMPLE, SAMPLE_PER_CLUSTER = 2500, 50
# Single rows are dropped when a third of the clusters are left, and clusters of up to 5 rows when 2 k are left.
# The paper also drops pairs at the first point, which can wipe out a sparse cluster beside dense ones.
EARLY_OUTLIER, LATE_OUTLIER, LATE_CLUSTERS = 1, 5, 2


class CURE(ClusterMixin, Estimator):
    """Clustering using representatives: merges a sample by well-scattered rows, shrunk toward each cluster's mean.

    Every row then takes the cluster of its nearest representative, in one pass, so the input may be of any size.

    Parameters
    ----------
    n_clusters : int, default=2
    n_representatives : int, default=10
        For each cluster. More follow its shape more closely.
    shrink : float in [0, 1], default=0.3
        How far representatives move toward the mean. 0 is near single linkage, and 1 is centroid linkage.
    sample_size : int, "auto" or None, default="auto"
        Rows to merge, in time that grows with its square. "auto" is 2,500, or 50 for each cluster; None is all.
    remove_outliers : bool, default=True
        Set aside clusters that stay tiny while the others grow. Their rows are still labelled.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" scales rows to unit length first.
    random_state : int, RandomState or None, default=None
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    labels_ : array of shape (n,)
        Equal to `predict(X)`.
    representatives_ : array of shape (r, d)
    representative_labels_ : array of shape (r,)
    device_ : str

    Examples
    --------
    >>> from gpuclust import CURE
    >>> CURE(2, shrink=0.5).fit([[0], [4], [20], [24]]).representatives_.ravel().tolist()
    [1.0, 3.0, 21.0, 23.0]
    """

    _saved = saved("representatives_", "representative_labels_")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "n_clusters": [POSITIVE_INTEGER],
        "n_representatives": [POSITIVE_INTEGER],
        "shrink": [Interval(Real, 0, 1, closed="both")],
        "sample_size": [POSITIVE_INTEGER, StrOptions({"auto"}), None],
        "remove_outliers": ["boolean"],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        n_representatives: int = 10,
        shrink: float = 0.3,
        sample_size: int | str | None = "auto",
        remove_outliers: bool = True,
        metric: str = "euclidean",
        random_state: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_representatives = n_representatives
        self.shrink = shrink
        self.sample_size = sample_size
        self.remove_outliers = remove_outliers
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster a sample of X, of shape (n, d), and label all its rows."""
        self.fit_table(X)
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        with self._fitting() as backend:
            executor = self._executor(X, backend, reset=True, unit_rows=self.metric == "cosine")
            require_rows(executor.shape[0], self.n_clusters)
            self.representatives_, clusters = self._merge_sample(executor)
            self.representative_labels_ = np.unique(clusters, return_inverse=True)[1].astype(np.int32)
            table = self._table(executor)
            self.labels_ = table["label"]
            _warn_of_few_clusters(self.labels_, self.n_clusters)
        return table

    def predict(self, X: Any) -> Array:
        """The cluster of each row's nearest representative."""
        with self._predicting() as backend:
            executor = self._executor(X, backend, reset=False, unit_rows=self.metric == "cosine")
            (nearest,) = executor.map(partial(label_rows, backend.asarray(self.representatives_), Detail.LABELS))
        return like_input(self.representative_labels_[nearest], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        with self._predicting() as backend:
            return self._table(self._executor(X, backend, reset=False, unit_rows=self.metric == "cosine"))

    def _table(self, executor: Executor) -> dict[str, np.ndarray]:
        nearest, squared = assign(executor, executor.backend.asarray(self.representatives_))
        return {"label": self.representative_labels_[nearest], "distance": np.sqrt(squared)}

    def _merge_sample(self, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
        (n, d), k = executor.shape, self.n_clusters
        size = min(n, max(SAMPLE, SAMPLE_PER_CLUSTER * k) if self.sample_size == "auto" else int(self.sample_size or n))
        if size < k:
            raise ValueError(f"sample_size={size} should be >= n_clusters={k}.")
        require_memory(size * (34 * d + 100), f"CURE on a sample of {size:,} rows", "lower sample_size")
        sample = executor.sample(size, generator(self.random_state))
        merger = Merger(sample.points, executor.backend, self.n_representatives, self.shrink)
        with progress_bar("CURE", 1, self.verbose) as progress:
            # In a small sample, a cluster of a few rows is no sign of an outlier.
            if self.remove_outliers and size >= SAMPLE_PER_CLUSTER // 2 * k:
                for count, outlier in ((size // 3, EARLY_OUTLIER), (LATE_CLUSTERS * k, LATE_OUTLIER)):
                    merger.merge_until(count, progress)
                    merger.drop_small(outlier, k)
            merger.merge_until(k, progress)
        return merger.representatives()


def _warn_of_few_clusters(labels: np.ndarray, wanted: int) -> None:
    if (found := np.count_nonzero(np.bincount(labels))) < wanted:
        message = f"Only {found} of n_clusters={wanted} clusters have rows: the sample has too few distinct rows."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
