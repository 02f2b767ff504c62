"""Indexes of a dense matrix of distances: one that is given, or one that a Python function works out."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import on_gpu, to_host, unusable_row
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.backend.scipy_metrics import ScipyMetric
from gpuclust.config import require_memory
from gpuclust.data.dataset import ArrayDataset, Dataset
from gpuclust.errors import RowError
from gpuclust.neighbors.listed_index import ListedIndex, Pairs, valid_distances

BLOCK_VALUES = 1 << 18


class Matrix(NamedTuple):
    """Precomputed distances, on the host. They stand in for Points, which would encode them."""

    values: Array
    shape: tuple[int, int]

    @classmethod
    def read(cls, dataset: Dataset, job: str) -> Matrix:
        if dataset.sparse() is not None:
            raise TypeError(f"{job} needs the distance of every pair, which a sparse matrix lacks.")
        if not isinstance(dataset, ArrayDataset) or on_gpu(dataset.values):
            needed = len(dataset) * dataset.row_bytes
            require_memory(needed, f"{job} reads the whole matrix, which", "pass the rows and a metric instead")
        return cls(to_host(dataset.read()), dataset.shape)


def check_distances(values: Array) -> None:
    """Refuse the first row with NaN or a value below 0 beyond rounding. Infinity is a pair that is never near."""
    step = max(BLOCK_VALUES // values.shape[1], 1)
    for start in range(0, len(values), step):
        valid = valid_distances(to_host(values[start : start + step]))
        if not valid.all():
            row = start + int(valid.all(axis=1).argmin())
            if np.isnan(to_host(values[row]).astype(np.float64)).any():
                raise unusable_row(values, row)
            raise RowError(row, f"has a negative distance in column {valid[row - start].argmin()}")


class _DenseIndex(ListedIndex):
    @abstractmethod
    def block(self, queries: Any, rows: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
        """A new float64 host matrix of distances."""

    def distances(self, rows: Any = None, columns: Any = None, queries: Any = None, dtype: Any = np.float64) -> Array:
        rows, columns = self.numbered(queries, rows), None if columns is None else to_host(columns)
        out = np.empty((len(rows), self.size if columns is None else len(columns)), dtype)
        step = max(BLOCK_VALUES // max(out.shape[1], 1), 1)
        for start in range(0, len(rows), step):
            out[start : start + step] = self.block(queries, rows[start : start + step], columns)
        return self.backend.asarray(out)

    def pairs(self, queries: Any, rows: np.ndarray, limit: float, progress: Progress) -> Iterator[Pairs]:
        step = max(BLOCK_VALUES // self.size, 1)
        for start in range(0, len(rows), step):
            chosen = rows[start : start + step]
            block = self.block(queries, chosen, None)
            if queries is None:
                block[np.arange(len(chosen)), chosen] = 0
            places = np.flatnonzero(block <= limit)
            slots = places // self.size
            yield slots + start, places - slots * self.size, block.reshape(-1)[places]
            progress(len(chosen) / len(rows))


class PrecomputedIndex(_DenseIndex):
    def __init__(self, matrix: Matrix | Points, backend: Backend, metric: Metric) -> None:
        super().__init__(matrix.shape[0], backend, metric)
        self.stored = None if matrix.values is None else to_host(matrix.values)

    def block(self, queries: Any, rows: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
        values = self.stored if queries is None else queries.values
        if on_gpu(values):
            values, rows = to_host(values[self.backend.asarray(rows)]), np.arange(len(rows))
        block = values[rows] if columns is None else values[rows[:, None], columns]
        block = np.ascontiguousarray(block, np.float64)
        return np.maximum(block, 0, out=block)


class CallableIndex(_DenseIndex):
    """The function gets two float64 vectors. It is taken to be 0 between a row and itself."""

    def __init__(self, points: Points, backend: Backend, metric: Metric) -> None:
        super().__init__(points.shape[0], backend, metric)
        self.points, self.values = points, to_host(points.values)
        if isinstance(metric.function, ScipyMetric):
            metric.function.warn_of_conversion(self.values.dtype)

    def block(self, queries: Any, rows: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
        function: Any = self.metric.function
        left = to_host((self.points if queries is None else queries).take(self.backend.asarray(rows)))
        others = np.arange(self.size) if columns is None else columns
        out = np.empty((len(rows), len(others)))
        if isinstance(function, ScipyMetric):
            for start in range(0, len(others), step := max(BLOCK_VALUES // left.shape[1], 1)):
                right = self.values[others[start : start + step]].astype(np.float64)
                out[:, start : start + step] = function.between(left, right)
            if queries is None:
                out[rows[:, None] == others] = 0
        else:
            for c, other in enumerate(others.tolist()):
                b = self.values[other].astype(np.float64)
                out[:, c] = [
                    0 if queries is None and row == other else function(a, b)
                    for row, a in zip(rows.tolist(), left, strict=True)
                ]
        if len(bad := np.argwhere(~valid_distances(out))):
            r, c = bad[0]
            raise ValueError(
                f"The metric returned {out[r, c]} for rows {rows[r]} and {others[c]}, which is no distance."
            )
        return np.maximum(out, 0, out=out)
