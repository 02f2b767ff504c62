"""Tiles of reduced distances between sparse rows, or between rows of bits, for `TiledIndex`."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.backend.sparse_points import ENTRY_BYTES, SparsePoints
from gpuclust.config import require_memory
from gpuclust.errors import RowError

PACKED_VALUES = 1 << 18  # at a time
WORD_BITS = 64


class Tiles(ABC):
    """Some rows of the right set, which are the columns of every tile, ready to meet any rows of the left set."""

    max_pairs = 1 << 18  # of a tile on the CPU, whose cache should hold it

    def __init__(self, backend: Backend, metric: Metric, n_features: int) -> None:
        self.backend, self.metric, self.n_features = backend, metric, n_features

    @abstractmethod
    def reduced(self, rows: Array) -> Array:
        """A new float64 tile."""

    def within(self, rows: Array, row_limits: np.ndarray, column_limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On the host, the flat places and the reduced distances of the pairs within the limit of either end."""
        tile, to_device = self.reduced(rows), self.backend.asarray
        kept = tile <= to_device(column_limits)
        if row_limits.max() >= 0:
            kept |= tile <= to_device(row_limits)[:, None]
        places = self.backend.xp.flatnonzero(kept)
        return to_host(places), to_host(tile.reshape(-1)[places])

    def _from_counts(self, differing: Array, of_rows: Array, of_columns: Array) -> Array:
        """Distances from the counts of differing features, and of each row's features that are set."""
        if self.metric.name.endswith("jaccard"):
            # Twice the union is both sizes plus the difference. Two empty sets are at 0.
            doubled = differing + of_columns
            doubled += of_rows[:, None]
            return 2 * differing / self.backend.xp.maximum(doubled, 1.0, out=doubled)
        return differing / self._divisor

    @property
    def _divisor(self) -> float:
        return float(self.n_features) if self.metric.name == "hamming" else 1.0


class SparseTiles(Tiles):
    def __init__(self, metric: Metric, left: SparsePoints, right: SparsePoints, columns: Array) -> None:
        super().__init__(left.backend, metric, left.shape[1])
        self.tile = left.tiles_against(metric.p, right, columns)
        self.left_totals, self.column_totals = left.side(metric.p).totals, right.side(metric.p).totals[columns]

    def reduced(self, rows: Array) -> Array:
        tile = self.tile(rows)
        return self._from_counts(tile, self.left_totals[rows], self.column_totals) if self.metric.counts else tile


class BitTiles(Tiles):
    def __init__(
        self, backend: Backend, metric: Metric, n_features: int, left: Array, right: Array, columns: Array
    ) -> None:
        super().__init__(backend, metric, n_features)
        self.left, self.right = left, right[columns]
        self.is_hamming = metric.name.endswith("hamming")
        self.column_sizes = self._sizes(self.right)
        if self.is_hamming:
            self.max_pairs = 1 << 21  # `within` stores no tile.

    def reduced(self, rows: Array) -> Array:
        left = self.left[rows]
        return self._from_counts(self.backend.bits.tile(left, self.right), self._sizes(left), self.column_sizes)

    def within(self, rows: Array, row_limits: np.ndarray, column_limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.is_hamming:
            return super().within(rows, row_limits, column_limits)
        limits = map(self._greatest_counts, (row_limits, column_limits))
        places, counts = self.backend.bits.within(self.left[rows], self.right, *limits)
        return to_host(places), to_host(counts) / self._divisor

    def _greatest_counts(self, limits: np.ndarray) -> Array:
        nearest = np.rint(np.clip(limits, -1, 2**30 / self._divisor) * self._divisor)
        return self.backend.asarray(nearest - (nearest / self._divisor > limits), np.int32)

    def _sizes(self, words: Array) -> Array:
        if self.is_hamming:
            return None
        nothing = self.backend.xp.zeros((1, words.shape[1]), np.uint64)
        return self.backend.bits.tile(nothing, words)[0].astype(np.float64)


def as_bits(points: Points, backend: Backend, metric: Metric, off: int) -> Array | None:
    """The rows as uint64 words. Under "hamming" it is None unless every value is `off` or 1."""
    xp, (n, d) = backend.xp, points.shape
    words = -(-d * (8 if metric.packed else 1) // WORD_BITS)
    out = xp.zeros((n, 8 * words), np.uint8)
    step = max(backend.block_values(PACKED_VALUES) // d, 1)
    for start in range(0, n, step):
        values = points.values[start : start + step]
        if metric.packed:
            out[start : start + step, :d] = values if values.dtype.kind in "iu" else values.astype(np.int16)
            continue
        bits = xp.zeros((len(values), WORD_BITS * words), bool)
        bits[:, :d] = values != off
        if metric.name == "hamming" and bool((bits[:, :d] != (values == 1)).any()):
            return None
        out[start : start + step] = xp.packbits(bits.reshape(-1)).reshape(len(values), -1)
    return out.view(np.uint64)


def as_sparse(points: Points, backend: Backend, metric: Metric) -> SparsePoints:
    if not isinstance(points, SparsePoints):
        n, d = points.shape
        job = f"Listing the values of {n:,} x {d:,} dense rows"
        nonzeros = int(backend.xp.count_nonzero(points.values))
        require_memory(9 * n * d + ENTRY_BYTES * nonzeros, job, "raise the budget", backend.memory_budget())
        points = SparsePoints.from_dense(backend, points.take())
    return points.pattern() if metric.name == "jaccard" else points


def check_bytes(values: Any, backend: Backend, metric: Metric) -> None:
    """Refuse the first row with a value that is no byte.

    Signed bytes may be the unsigned ones reread, or those less 128. That changes no Hamming distance, but any Jaccard.
    """
    if values.dtype == np.uint8:
        return
    low, step = -128 if metric.name == "bit_hamming" else 0, max(PACKED_VALUES // values.shape[1], 1)
    for start in range(0, len(values), step):
        block = values[start : start + step].astype(np.float64)
        bad = (block < low) | (block > 255) | (block != backend.xp.floor(block))
        if bool(bad.any()):
            row, column = divmod(int(bad.argmax()), values.shape[1])
            raise RowError(
                start + row,
                f"has {float(block[row, column]):g} in column {column}, but {metric.name} takes bytes from {low} to "
                "255 that hold eight bits each, as np.packbits makes them",
            )
