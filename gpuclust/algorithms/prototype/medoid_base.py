"""What KMedoids and CLARANS share: everything but the search."""

import warnings
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.base import Estimator, like_input, require_rows
from gpuclust.algorithms.distance_transformer import DistanceTransformerMixin
from gpuclust.algorithms.prototype.space import Space, nearest_medoid
from gpuclust.backend.arrays import result_dtype
from gpuclust.backend.metric import METRIC_CONSTRAINT, Metric, parse_metric
from gpuclust.backend.protocol import Array, Backend
from gpuclust.config import memory_budget
from gpuclust.data.executor import Chunk
from gpuclust.data.seeds import generator
from gpuclust.errors import RowError
from gpuclust.neighbors.index import capabilities, check_chunk, open_index
from gpuclust.neighbors.listed_index import valid_distances
from gpuclust.neighbors.pairwise import pairwise_distances
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval

SYMMETRY_SAMPLE = 128


class MedoidEstimator(DistanceTransformerMixin, ClusterMixin, Estimator):
    n_clusters: int
    metric: Any
    p: float
    metric_params: dict[str, Any] | None
    random_state: Any
    cluster_centers_: Any  # None for precomputed distances
    _saved = saved("medoid_indices_", "cluster_centers_", "inertia_", "n_iter_")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "n_clusters": [POSITIVE_INTEGER],
        "metric": METRIC_CONSTRAINT,
        "p": [Interval(Real, 0, None, closed="right")],
        "metric_params": [dict, None],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose medoids among the rows of X, of shape (n, d), or (n, n) if precomputed, and label the rows."""
        self.fit_table(X)
        return self

    def fit_table(self, X: Any, y: Any = None) -> dict[str, np.ndarray]:  # type: ignore[override]
        with self._fitting() as backend:
            dataset, metric = self._dataset(X, reset=True), self._metric
            require_rows(len(dataset), self.n_clusters)
            index = open_index(dataset, backend, metric, job=type(self).__name__)
            budget = min(memory_budget(), backend.memory_budget())
            space = Space(backend, index, _guiding_dtype(dataset.dtype, metric), budget)
            if not capabilities(index).geometric:
                _require_symmetry(space)
            medoids, self.n_iter_ = self._find_medoids(space, generator(self.random_state))
            self.medoid_indices_ = np.sort(medoids).astype(np.int64)
            self.labels_, distances = space.assign(self.medoid_indices_)
            self.inertia_ = float(distances.sum())
            self.cluster_centers_ = None
            if index.points is not None:
                self.cluster_centers_ = space.vectors(self.medoid_indices_).astype(result_dtype(dataset.dtype))
            if (found := np.count_nonzero(np.bincount(self.labels_))) < self.n_clusters:
                message = (
                    f"Found {found} clusters, fewer than n_clusters={self.n_clusters}: X has too few distinct rows."
                )
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return {"label": self.labels_, "distance": distances}

    def predict(self, X: Any) -> Array:
        """The nearest medoid of each row, with ties to the lower label.

        If the metric is "precomputed", X has the distances from each new row to every training row.
        """
        return like_input(self.predict_table(X)["label"], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        with self._predicting() as backend:
            metric = self._metric
            if self._precomputed:
                block = self._given_distances(X, backend)
                return {"label": block.argmin(axis=1).astype(np.int32), "distance": block.min(axis=1).astype(float)}
            executor = self._executor(X, backend, reset=False, unit_rows=metric.unit_rows)
            labels, distances = executor.map(partial(_label_new_rows, self.cluster_centers_, metric))
        return {"label": labels, "distance": distances}

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of the distances from the rows of X to their medoids."""
        return -float(self.predict_table(X)["distance"].sum())

    def transform(self, X: Any) -> Array:
        """The (n, n_clusters) distances from each row to each medoid."""
        with self._predicting() as backend:
            if self._precomputed:
                return like_input(self._given_distances(X, backend), X)
            dataset = self._dataset(X, reset=False)
            return like_input(pairwise_distances(dataset, self.cluster_centers_, self._metric, device=self.device), X)

    def _find_medoids(self, space: Space, random: np.random.Generator) -> tuple[np.ndarray, int]:
        """The medoids' rows, and `n_iter_`."""
        raise NotImplementedError

    @property
    def _metric(self) -> Metric:
        return parse_metric(self.metric, self.p, self.metric_params)

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)

    def _given_distances(self, X: Any, backend: Backend) -> np.ndarray:
        executor = self._executor(X, backend, reset=False)
        (block,) = executor.map(partial(_columns, backend.asarray(self.medoid_indices_)))
        if not (valid := valid_distances(block).all(axis=1)).all():
            raise RowError(int(valid.argmin()), "has a negative distance")
        return np.maximum(block.astype(result_dtype(executor.dtype)), 0)


def _label_new_rows(medoids: np.ndarray, metric: Metric, chunk: Chunk) -> tuple[Array, Array]:
    check_chunk(chunk, metric)
    return nearest_medoid(medoids, metric, chunk)


def _columns(medoids: Array, chunk: Chunk) -> tuple[Array]:
    return (chunk.points.values[:, medoids],)


def _guiding_dtype(dtype: np.dtype[Any], metric: Metric) -> np.dtype[Any]:
    """Distances are as precise as the rows. A function's values have nothing to do with its arguments' dtype."""
    return np.dtype(np.float64) if metric.function is not None else result_dtype(dtype)


def _require_symmetry(space: Space) -> None:
    """The searches read the distances to a candidate from its row. A sample shows if that is far from true."""
    count = SYMMETRY_SAMPLE if space.index.points is None else 8
    rows = np.unique(np.linspace(0, space.size - 1, count).astype(np.int64))
    block = space.distances(rows, rows)
    gaps = np.abs(block - block.T)
    if gaps.max() > 1e-3 * block.max():
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ValueError(
            f"Distances must be symmetric, but that from row {rows[i]} to row {rows[j]} is {block[i, j]:.6g} "
            f"and the reverse is {block[j, i]:.6g}. Use the mean of the two."
        )
