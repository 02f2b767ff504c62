"""What the estimators that build a whole dendrogram share: cutting it, and scikit-learn's attributes."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import Estimator, require_rows
from gpuclust.backend.metric import METRIC_CONSTRAINT, Metric, parse_metric
from gpuclust.backend.protocol import Backend
from gpuclust.data.dataset import Dataset
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER, Interval, validate_parameter_constraints
from gpuclust.structures.dendrogram import cut_by_count, cut_by_height


class DendrogramEstimator(ClusterMixin, Estimator):
    n_clusters: int | None
    distance_threshold: float | None
    metric: Any
    p: float | None
    verbose: bool | int
    _saved = saved("linkage_matrix_", "children_", "distances_", "n_clusters_", "n_leaves_", "n_connected_components_")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "n_clusters": [POSITIVE_INTEGER, None],
        "distance_threshold": [NON_NEGATIVE, None],
        "metric": METRIC_CONSTRAINT,
        "p": [Interval(Real, 0, None, closed="right"), None],
    }

    def _fit(self, X: Any, build: Callable[[Dataset, Metric, Backend], np.ndarray]) -> Self:
        """Cut the tree whose linkage matrix `build` returns."""
        with self._fitting() as backend:
            _require_one_cut(self.n_clusters, self.distance_threshold)
            dataset = self._dataset(X, reset=True)
            require_rows(len(dataset), self.n_clusters or 1)
            self.n_leaves_, self.n_connected_components_ = len(dataset), 1
            self.linkage_matrix_ = build(dataset, parse_metric(self.metric, self.p), backend)
            self.children_ = self.linkage_matrix_[:, :2].astype(np.intp)
            self.distances_ = self.linkage_matrix_[:, 2].copy()
            return self.recut(self.n_clusters, distance_threshold=self.distance_threshold)

    def recut(self, n_clusters: int | None = None, *, distance_threshold: float | None = None) -> Self:
        """Make `cut` the model's own: its labels and parameters become those of a fit with these values."""
        self.labels_ = self.cut(n_clusters, distance_threshold=distance_threshold)
        self.n_clusters, self.distance_threshold = n_clusters, distance_threshold
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def cut(self, n_clusters: int | None = None, *, distance_threshold: float | None = None) -> np.ndarray:
        """The labels of another cut of the fitted tree, by count or by height. The model stays as it is."""
        check_is_fitted(self)
        wanted = {"n_clusters": n_clusters, "distance_threshold": distance_threshold}
        validate_parameter_constraints(self._parameter_constraints, wanted, "cut")
        _require_one_cut(n_clusters, distance_threshold)
        if distance_threshold is not None:
            return self._cut_by_height(distance_threshold)
        return cut_by_count(self.linkage_matrix_, int(n_clusters or 1))

    def _cut_by_height(self, height: float) -> np.ndarray:
        return cut_by_height(self.linkage_matrix_, height)


def _require_one_cut(n_clusters: int | None, distance_threshold: float | None) -> None:
    if (n_clusters is None) == (distance_threshold is None):
        raise ValueError(
            "Exactly one of n_clusters and distance_threshold has to be set: to cut by height, pass n_clusters=None."
        )
