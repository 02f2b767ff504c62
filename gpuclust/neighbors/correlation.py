"""The correlation distance, which is the cosine distance between rows less their own means."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components, Found, PairIndex, Progress, quiet
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.config import require_memory
from gpuclust.data.dataset import Dataset
from gpuclust.errors import RowError

COSINE = Metric("cosine")


def check_variation(values: Array, start: int = 0) -> None:
    """Refuse the first constant row. `start` is the number of the first row."""
    constant = values.min(axis=1) == values.max(axis=1)
    if bool(constant.any()):
        raise RowError(start + int(constant.argmax()), "has one value in all columns, so it has no correlation")


class CentredRows(Dataset):
    """Another dataset's rows less their means, in float64, for the approximate search."""

    def __init__(self, rows: Dataset) -> None:
        self.rows, self.shape, self.dtype = rows, rows.shape, np.dtype(np.float64)

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        for block in self.rows.blocks(max_rows, start, stop):
            values = to_host(block).astype(np.float64)
            try:
                check_variation(values, start)
            except RowError as error:
                raise self.locate(error) from None
            # A row that is not finite stays as it is, to be refused by its own column.
            with np.errstate(all="ignore"):
                values -= np.nan_to_num(values.mean(axis=1, keepdims=True), posinf=0, neginf=0)
            yield values
            start += len(block)

    def locate(self, error: RowError) -> RowError:
        return self.rows.locate(error)

    def fingerprint(self) -> str:
        return f"centred {self.rows.fingerprint()}"


class CorrelationIndex:
    """See `PairIndex`. It passes each call to a cosine index, with the queries centred as its rows are."""

    def __init__(self, points: Points, backend: Backend, metric: Metric) -> None:
        self.points, self.backend, self.metric, self.size = points, backend, metric, points.shape[0]
        self._known: WeakKeyDictionary[Points, Points] = WeakKeyDictionary()

    def distances(self, rows: Any = None, columns: Any = None, queries: Any = None, dtype: Any = np.float64) -> Array:
        return self._cosine.distances(rows, columns, self._centred(queries), dtype)

    def neighbors(self, k: int, queries: Any = None, rows: Any = None, progress: Progress = quiet) -> Found:
        return self._cosine.neighbors(k, self._centred(queries), rows, progress)

    def radius_sums(self, radius: float, queries: Any = None, *args: Any, **options: Any) -> tuple[Array, Array]:
        return self._cosine.radius_sums(radius, self._centred(queries), *args, **options)

    def components(self, *args: Any, **options: Any) -> Components:
        return self._cosine.components(*args, **options)

    def lowest_label(self, radius: float, labels: Array, queries: Any = None, *args: Any, **options: Any) -> Array:
        return self._cosine.lowest_label(radius, labels, self._centred(queries), *args, **options)

    def nearest_other(self, components: Array, core: Array, rows: Array | None, ceilings: Array) -> Found:
        return self._cosine.nearest_other(components, core, rows, ceilings)

    @cached_property
    def _cosine(self) -> PairIndex:
        return self.backend.pairs.index(self._centred(self.points), COSINE)

    def _centred(self, points: Points | None) -> Any:
        if points is not None and points not in self._known:
            (n, d), backend = points.shape, self.backend
            needed = n * (8 * d + backend.points_bytes(d, np.dtype(np.float64), True)[0])
            job = f"Centring {n:,} rows for the correlation metric"
            require_memory(needed, job, "raise the budget", backend.memory_budget())
            values = points.take()
            values -= values.mean(axis=1, keepdims=True)
            self._known[points] = backend.points(values, unit_rows=True)
        return points and self._known[points]
