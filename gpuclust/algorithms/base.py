"""What every estimator shares: the device, input checks, saving, and the columns of its result table."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust.algorithms.degenerate import judging, note_input
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.data.binding import all_points, open_executor
from gpuclust.data.checkpoint import require_same
from gpuclust.data.dataset import Dataset, digest
from gpuclust.data.executor import Executor
from gpuclust.data.inputs import as_dataset, as_weights
from gpuclust.data.vector_columns import unpack_vectors
from gpuclust.persistence import model_file
from gpuclust.persistence.state import saved
from gpuclust.progress import COMPILING
from gpuclust.sklearn_private import OUTPUT_CONFIG, check_parameters


class Estimator(BaseEstimator):
    """Subclasses take `device` and `verbose`, list `_parameter_constraints` as scikit-learn's classes do, and
    wrap their work in `with self._fitting() as backend` or `with self._predicting() as backend`.

    Each class declares the fitted state that it adds in `_saved`: host data of the kinds that docs/model-file.md
    lists. Anything that can be rebuilt or dropped goes in an attribute whose name starts with `_cached`.
    """

    device: str
    device_: str
    labels_: np.ndarray
    # How the command line made the fitted rows from a table, so that `gpuclust predict` reads new files likewise.
    input_schema: Mapping[str, Any] = MappingProxyType({})
    _saved = saved("labels_", "n_features_in_", "feature_names_in_", "device_", output_config=OUTPUT_CONFIG)
    _takes_sparse = False  # whether precomputed input may be a sparse graph
    _parameter_constraints: dict[str, Any] = {"device": [str], "verbose": ["verbose"]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, atomically and without pickle. `gpuclust.load` reads it anywhere."""
        check_is_fitted(self)
        model_file.save(self, path)

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        """Fit, and return columns with an entry for each row: `label`, and `distance` or `probability` if known."""
        return {"label": self.fit(X, y, **options).labels_}

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        """The columns of `fit_table` for new rows."""
        return {"label": to_host(self.predict(X))}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.sparse = self._takes_sparse or not self._precomputed
        tags.input_tags.positive_only = getattr(self, "metric", None) == "precomputed"
        return tags

    @property
    def _precomputed(self) -> bool:
        """Whether X holds the distances or similarities between rows, rather than the rows."""
        return any(str(getattr(self, name, "")).startswith("precomputed") for name in ("metric", "affinity"))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if not name.startswith("_cached")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than a pickle takes its default."""
        parameters = inspect.signature(type(self).__init__).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        super().__setstate__(defaults | state)

    @contextmanager
    def _fitting(self) -> Iterator[Backend]:
        """Check the parameters and enter the device. A fit that fails or is interrupted leaves the model as it was."""
        check_parameters(self)
        backend, before = get_backend(self.device), self.__dict__
        self.__dict__ = {name: value for name, value in before.items() if not name.startswith("_cached")}
        try:
            with backend.active(), COMPILING.announced(getattr(self, "verbose", False)), judging(self):
                self.device_ = backend.name
                yield backend
        except BaseException:
            self.__dict__ = before
            raise

    @contextmanager
    def _predicting(self) -> Iterator[Backend]:
        check_is_fitted(self)
        backend = get_backend(self.device)
        with backend.active():
            yield backend

    def _dataset(self, X: Any, *, reset: bool) -> Dataset:
        """X as a Dataset. Its feature count and names are recorded if `reset`, else checked against the fit's."""
        X = unpack_vectors(X)
        dataset = as_dataset(X)
        if self._precomputed and not self._takes_sparse and dataset.sparse() is not None:
            raise TypeError(f"{type(self).__name__} needs a value for every pair, which a sparse matrix lacks.")
        validate_data(self, X if hasattr(X, "columns") else dataset, reset=reset, skip_check_array=True)
        if reset:
            self.__dict__.pop("input_schema", None)
            note_input(dataset)
            require_same("fit", lambda: {**self._settings(), "the input": dataset.fingerprint()})
        return dataset

    def _input(self, X: Any, *, reset: bool) -> Any:
        """`_dataset`, or the CSR matrix if X is a precomputed sparse graph."""
        dataset = self._dataset(X, reset=reset)
        return dataset.sparse() if self._precomputed and dataset.sparse() is not None else dataset

    def _settings(self) -> dict[str, str]:
        """Texts that change with anything of the estimator's that changes its result."""

        def describe(value: Any) -> str:
            if isinstance(value, np.random.RandomState):
                _, keys, *position = value.get_state(legacy=True)
                return digest([keys], position)
            if on_gpu(value) or isinstance(value, np.ndarray):
                return digest([value])
            return getattr(value, "__qualname__", None) or repr(value)

        settings = {name: describe(value) for name, value in self.get_params(deep=False).items() if name != "verbose"}
        return {**settings, "the method": type(self).__name__, "device": getattr(self, "device_", "").split(":")[0]}

    def _executor(
        self, X: Any, backend: Backend, *, reset: bool, sample_weight: Any = None, **options: bool
    ) -> Executor:
        """X for a method that works chunk by chunk: in many passes if `reset` (a fit), else in one.

        The `options` are `unit_rows` and `keep_sparse` of `open_executor`.
        """
        dataset = self._dataset(X, reset=reset)
        weights = as_weights(sample_weight, len(dataset))
        return open_executor(dataset, backend, weights=weights, one_pass=not reset, **options)

    def _points(self, X: Any, backend: Backend, *, reset: bool, unit_rows: bool = False) -> Points:
        """X for a method that needs all rows at once."""
        return all_points(self._dataset(X, reset=reset), backend, unit_rows=unit_rows, job=type(self).__name__)


def like_input(result: Array, X: Any) -> Array:
    """`result` on the GPU if X is there, else on the host."""
    if not on_gpu(X):
        return to_host(result)
    backend = get_backend(f"cuda:{as_dataset(X).read().device.id}")
    with backend.active():
        return backend.asarray(result)


def require_rows(n: int, needed: int, parameter: str = "n_clusters") -> None:
    if n < needed:
        raise ValueError(f"The input has too few rows: n_samples={n} should be >= {parameter}={needed}.")
