"""Keeping and searching the fitted rows, for the density methods that predict from them."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import Estimator
from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.backend.sparse_points import points_of
from gpuclust.config import config_context
from gpuclust.data.executor import Chunk
from gpuclust.data.inputs import as_dataset
from gpuclust.host.memory import copy_of
from gpuclust.neighbors.index import check_chunk, index_of, open_index, precomputed_queries
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import POSITIVE_INTEGER, StrOptions, check_parameters

# scikit-learn's hints on how to search, which change no exact result.
SEARCH_CONSTRAINTS = {
    "algorithm": [StrOptions({"auto", "brute", "kd_tree", "ball_tree"})],
    "leaf_size": [POSITIVE_INTEGER],
    "n_jobs": [Integral, None],
}
# A new row is linked to one of its min_samples + SPARE nearest. Lists are held this many entries at a time.
SPARE, LINK_BLOCK = 5, 2**20


def threads_for(n_jobs: int | None) -> AbstractContextManager[None]:
    """A positive `n_jobs` sets the CPU threads. Any other leaves them to `config_context`."""
    return config_context(threads=n_jobs if n_jobs and n_jobs > 0 else None)


class FittedRows:
    """Rows on the host, indexed on a device when it first asks. Only the rows travel to a Dask worker."""

    def __init__(self, values: Any, metric: Metric) -> None:
        self.values, self.metric = values, metric
        self._indexes: dict[str, PairIndex] = {}
        # The options of an executor whose chunks are to be queries.
        self.reading: dict[str, Any] = {"unit_rows": metric.unit_rows, "keep_sparse": scipy.sparse.issparse(values)}

    def index(self, backend: Backend) -> PairIndex:
        if backend.name not in self._indexes:
            points = points_of(self.values, backend, self.metric.unit_rows)
            self._indexes[backend.name] = index_of(points, backend, self.metric)
        return self._indexes[backend.name]

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedRows, (self.values, self.metric)


class Links(NamedTuple):
    """For each new row, the fitted row that reaches it best, or that it is a copy of."""

    rows: Array
    distances: Array
    weights: Array  # the reachability distance


class _Linker(NamedTuple):
    core: np.ndarray  # distances
    min_samples: int
    k: int
    alpha: float
    mutual: bool  # whether the new row's own core distance counts too

    def link(self, index: PairIndex, backend: Backend, queries: Points) -> Links:
        xp, core, n, parts = backend.xp, backend.asarray(self.core), queries.shape[0], []
        for start in range(0, n, size := max(LINK_BLOCK // self.k, 1)):
            reduced, rows = index.neighbors(self.k, queries, xp.arange(start, min(start + size, n), dtype=np.int64))
            distances = index.metric.distance(reduced)
            weights = xp.maximum(distances / self.alpha, core[rows])
            if self.mutual and self.min_samples > 1:
                # The new row does not count itself, so that one beside a fitted row gets that row's core distance.
                weights = xp.maximum(weights, distances[:, self.min_samples - 1, None])
            best = xp.arange(len(rows)), xp.where(distances[:, 0] == 0, 0, weights.argmin(axis=1))
            parts.append((rows[best], distances[best], weights[best]))
        return Links(*(xp.concatenate(column) for column in zip(*parts, strict=True)))


def _link_chunk(fitted: FittedRows, linker: _Linker, chunk: Chunk) -> Links:
    check_chunk(chunk, fitted.metric)
    return linker.link(fitted.index(chunk.backend), chunk.backend, chunk.points)


class RowKeeper(Estimator):
    """An estimator that keeps the rows that it was fitted on, unless they were precomputed distances."""

    metric: Any
    _rows: np.ndarray | None
    _takes_sparse = True
    _saved = saved(rows="_rows")

    def _metric(self) -> Metric:
        raise NotImplementedError

    def _open(self, X: Any, backend: Backend) -> PairIndex:
        """The index to fit on."""
        return open_index(self._input(X, reset=True), backend, self._metric(), type(self).__name__)

    def _keep_rows(self, index: PairIndex | None) -> None:
        """Keep the rows of the index, or none. The index itself is dropped, as it may fill a GPU."""
        values = None if index is None or index.points is None else index.points.values
        # A copy, since the caller may go on to change the array.
        if isinstance(values, np.ndarray):
            self._rows = copy_of(values)
        else:
            self._rows = None if values is None else to_host(values) if on_gpu(values) else values.copy()
        self._cached_rows = None if self._rows is None else FittedRows(self._rows, self._metric())

    def _fitted_rows(self) -> FittedRows:
        if self._rows is None:
            raise ValueError("This needs the fitted rows, which were not kept; fit with prediction_data=True.")
        if getattr(self, "_cached_rows", None) is None:
            self._cached_rows = FittedRows(self._rows, self._metric())
        assert self._cached_rows is not None
        return self._cached_rows

    def _link(self, X: Any, core: np.ndarray, min_samples: int, alpha: float = 1.0, mutual: bool = False) -> Links:
        """On the host. Under "precomputed", X holds the distances from the new rows to the fitted ones."""
        k = (
            min_samples
            if self._precomputed and as_dataset(X).sparse() is not None
            else min(min_samples + SPARE, len(core))
        )
        linker = _Linker(core, min_samples, k, alpha, mutual)
        with self._predicting() as backend:
            if self._precomputed:
                index, queries = precomputed_queries(X, len(core), backend)
                return Links(*map(to_host, linker.link(index, backend, queries)))
            fitted = self._fitted_rows()
            executor = self._executor(X, backend, reset=False, **fitted.reading)
            return Links(*executor.map(partial(_link_chunk, fitted, linker)))

    @contextmanager
    def _revising(self, parameters: dict[str, Any], allowed: Collection[str]) -> Iterator[Backend]:
        """Change parameters that the search did not depend on. A failure leaves the model as it was."""
        check_is_fitted(self)
        if unknown := [name for name in parameters if name not in allowed]:
            raise ValueError(f"recut cannot change {unknown[0]}; it takes {', '.join(allowed)}.")
        device = self.device_
        with self._fitting() as backend:
            self.device_ = device
            check_parameters(self.set_params(**parameters))
            yield backend
