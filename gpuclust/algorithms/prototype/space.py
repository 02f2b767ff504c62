"""The distances that medoid searches ask for: computed on the device, and decided upon on the host."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuclust.algorithms.prototype.swaps import Medoids, serve, swap_eagerly
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.sparse_points import SparsePoints
from gpuclust.config import require_memory
from gpuclust.data.executor import Chunk
from gpuclust.data.sparse_dataset import densify
from gpuclust.errors import RowError
from gpuclust.neighbors.index import capabilities, given_rows, index_of

# Distances in a block: at most this many, unless that is too few candidates to pay for reading the rows.
BLOCK_VALUES, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 1 << 21, 32, 512
BLOCK_FRACTION = 1 / 8  # of the budget
# Metrics whose distances can overflow float32.
MAY_OVERFLOW = ("sqeuclidean", "minkowski")


@dataclass(frozen=True)
class Space:
    """Row numbers and results are host arrays. None stands for all rows."""

    backend: Backend
    index: PairIndex
    dtype: np.dtype[Any]  # of the distances that guide a search
    budget: int  # bytes, on the host and on the device
    # A row's weight multiplies every distance to it as a column. That changes no nearest medoid, and weighs the loss.
    weights: np.ndarray | None = None

    @property
    def size(self) -> int:
        return self.index.size

    def distances(self, rows: np.ndarray | None, columns: np.ndarray | None) -> np.ndarray:
        block = to_host(self.index.distances(self._on_device(rows), self._on_device(columns), dtype=self.dtype))
        if self.weights is not None:
            block *= self.weights[slice(None) if columns is None else columns].astype(self.dtype)
        may_be_infinite = self.index.metric.name in MAY_OVERFLOW or not capabilities(self.index).geometric
        if may_be_infinite and block.max() == np.inf:
            row = int(block.max(axis=1).argmax())
            raise RowError(row if rows is None else int(rows[row]), f"has a distance that is infinite as {self.dtype}")
        return block

    def block_rows(self, columns: int) -> int:
        affordable = int(BLOCK_FRACTION * self.budget / (columns * self.dtype.itemsize))
        n_features = 0 if self.index.points is None else self.index.points.shape[1]
        worthwhile = min(MIN_BLOCK_ROWS + 2 * n_features, MAX_BLOCK_ROWS, 1 + 32 * BLOCK_VALUES // columns)
        return max(1, min(affordable, max(BLOCK_VALUES // columns, worthwhile)))

    def blocks(self, rows: np.ndarray, columns: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Consecutive parts of `rows`, each with its distances to `columns`."""
        step = self.block_rows(self.size if columns is None else len(columns))
        if not len(rows):
            return
        for part in np.array_split(rows, -(-len(rows) // step)):
            yield part, self.distances(part, columns)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """These rows as they were given, but dense."""
        return densify(given_rows(self.index, rows, self.backend))

    def assign(self, medoids: np.ndarray, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest medoid, exactly and with ties to the lower slot, and its float64 distance, unweighted."""
        if self.index.points is None:
            parts = replace(self, weights=None).blocks(np.arange(self.size) if rows is None else rows, medoids)
            labels, distances = zip(*((block.argmin(axis=1), block.min(axis=1)) for _, block in parts), strict=True)
            return np.concatenate(labels, dtype=np.int32), np.concatenate(distances, dtype=np.float64)
        chunk = Chunk(self.backend, self.index.points, self._on_device(rows), None, 0, {})
        labels, distances = nearest_medoid(self.vectors(medoids), self.index.metric, chunk)
        return to_host(labels), to_host(distances)

    def serve(self, medoids: np.ndarray, rows: np.ndarray | None, instead: str) -> Medoids:
        """The state from which to swap medoids that serve these rows."""
        k, n = len(medoids), self.size if rows is None else len(rows)
        needed = n * ((k + 2 * min(self.block_rows(n), n) + 2) * self.dtype.itemsize + 4)
        require_memory(needed, f"Swapping {k:,} medoids over {n:,} rows", instead, self.budget)
        return serve(medoids, self.distances(medoids, rows))

    def try_candidates(
        self, state: Medoids, candidates: np.ndarray, rows: np.ndarray | None, idle: int = 0, patience: int = 2**62
    ) -> int:
        """`swap_eagerly`, with the candidates' distances computed block by block."""
        for part, block in self.blocks(candidates, rows):
            idle = swap_eagerly(state, block, np.arange(len(part)), part, idle, patience)
        return idle

    def _on_device(self, rows: np.ndarray | None) -> Array:
        return None if rows is None else self.backend.asarray(rows, np.int64)


def nearest_medoid(medoids: np.ndarray, metric: Metric, chunk: Chunk) -> tuple[Array, Array]:
    index = index_of(
        chunk.backend.points(medoids, metric.unit_rows),
        chunk.backend,
        metric,
        sparse_queries=isinstance(chunk.points, SparsePoints),
    )
    found = index.neighbors(1, chunk.points, chunk.rows)
    return found.rows[:, 0].astype(np.int32), metric.distance(found.reduced[:, 0])
