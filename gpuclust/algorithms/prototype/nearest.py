"""What LVQ and SOM share: vectors that stand for rows, under the Euclidean or the cosine metric."""

from functools import partial
from typing import Any

import numpy as np

from gpuclust.algorithms.base import Estimator
from gpuclust.backend.protocol import Array, Backend, Detail
from gpuclust.centroids.steps import label_rows
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError
from gpuclust.sklearn_private import StrOptions


def metric_distance(squared: np.ndarray, spherical: bool) -> np.ndarray:
    # Between unit vectors, |x - w|^2 = 2 (1 - cosine).
    return squared / 2 if spherical else np.sqrt(squared)


class VectorQuantizer(Estimator):
    metric: str
    init: Any
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "metric": [StrOptions({"euclidean", "cosine"})],
        "random_state": ["random_state"],
    }

    @property
    def _spherical(self) -> bool:
        return self.metric == "cosine"

    def _on_device(self, vectors: Any, backend: Backend) -> Array:
        """A float64 copy of the vectors, of unit length under the cosine metric."""
        return backend.points(vectors, self._spherical).take()

    def _given_init(self, given: Any, shape: tuple[int, int], backend: Backend) -> Array:
        values = as_dataset(given).read()
        if values.shape != shape:
            raise ValueError(f"init gives vectors of shape {values.shape}, where the model and X need {shape}.")
        try:
            return self._on_device(values, backend)
        except RowError as error:
            raise RowError(error.row, error.cause, "init") from None

    def _search(self, X: Any, vectors: str, detail: Detail) -> tuple[np.ndarray, ...]:
        """For each row, the nearest of the fitted attribute named `vectors`, and the squared distance if wanted."""
        with self._predicting() as backend:
            executor = self._executor(X, backend, reset=False, unit_rows=self._spherical)
            centres = self._on_device(getattr(self, vectors).reshape(-1, executor.shape[1]), backend)
            return executor.map(partial(label_rows, centres, detail))
