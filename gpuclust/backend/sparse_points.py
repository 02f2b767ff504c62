"""`Points` whose rows stay in CSR form. They are written once, on `backend.sparse_rows`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.backend.arrays import to_host, unusable_row
from gpuclust.backend.protocol import LARGEST_VALUE, Array, Assignment, Backend, Detail, Points
from gpuclust.backend.sparse_protocol import Csr
from gpuclust.backend.sparse_rows_protocol import Side
from gpuclust.config import chosen_memory, require_memory

# A value and its column, the temporaries of preparing them, and their copy in an inverted index.
ENTRY_BYTES = 40
TILE_VALUES = 1 << 22
NEGLIGIBLE_BYTES = 1 << 24


class Picked(NamedTuple):
    """Rows that `nearest` takes as centres, with no dense copy."""

    points: SparsePoints
    rows: Array | None


class SparsePoints:
    """See `Points`. `values` is the SciPy matrix, which stays on the host. Distances are within a relative 1e-9."""

    rounding = 0.0

    def __init__(self, backend: Backend, matrix: Csr, n_features: int, values: Any = None, unit: bool = False) -> None:
        self.backend, self.matrix, self.values, self.unit_rows = backend, matrix, values, unit
        self.shape = len(matrix.starts) - 1, n_features
        # With lengths of exactly 1, all rows that share no column tie exactly.
        self._totals: dict[float, Array] = {2.0: backend.xp.ones(self.shape[0])} if unit else {}

    @classmethod
    def from_scipy(cls, backend: Backend, values: Any, unit_rows: bool = False) -> SparsePoints:
        """`Backend.points` for a CSR matrix whose rows list each column once, in order."""
        _require_memory(backend, values.nnz * ENTRY_BYTES, f"Working on {values.nnz:,} nonzeros")
        starts, columns, data = Csr.from_scipy(values)
        data, counts = data.astype(np.float64), np.diff(starts)
        largest, filled = np.zeros(len(counts)), counts > 0
        if unit_rows or not -LARGEST_VALUE <= data.min(initial=0) <= data.max(initial=0) <= LARGEST_VALUE:
            with np.errstate(invalid="ignore"):
                largest[filled] = np.maximum.reduceat(np.abs(data), starts[:-1][filled])
        if len(bad := np.flatnonzero(~(largest <= LARGEST_VALUE) | (unit_rows & (largest == 0)))):
            raise unusable_row(values[bad[:1]].toarray(), 0).at(lambda _: int(bad[0]))
        if unit_rows:
            data /= np.repeat(largest, counts)  # so that no square underflows
            data /= np.repeat(np.sqrt(np.add.reduceat(data * data, starts[:-1])), counts)
        return cls(backend, Csr(*map(backend.asarray, (starts, columns, data))), values.shape[1], values, unit_rows)

    @classmethod
    def from_dense(cls, backend: Backend, rows: Array) -> SparsePoints:
        """The nonzeros of checked float64 rows on the device."""
        xp, (n, d), flat = backend.xp, rows.shape, rows.reshape(-1)
        places = xp.flatnonzero(flat != 0)
        starts = xp.searchsorted(places, xp.arange(n + 1) * d).astype(np.int64)
        return cls(backend, Csr(starts, (places % d).astype(np.int32), flat[places]), d)

    def subset(self, rows: np.ndarray) -> SparsePoints:
        return self.from_scipy(self.backend, self.values[rows], self.unit_rows)

    def picked(self, rows: np.ndarray) -> Picked:
        return Picked(self, self.backend.asarray(rows, np.int64))

    def pattern(self) -> SparsePoints:
        """The same rows with 1 for each value that is not 0."""
        ones = (self.matrix.values != 0).astype(np.float64)
        return SparsePoints(self.backend, self.matrix._replace(values=ones), self.shape[1])

    def side(self, p: float, rows: Array | None = None) -> Side:
        backend, xp, (starts, _, values) = self.backend, self.backend.xp, self.matrix
        if p not in self._totals:
            owners = np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(to_host(starts)))
            terms = values * values if p == 2 else xp.abs(values) ** p if 0 < p < np.inf else 1.0 * (values != 0)
            self._totals[p] = backend.sum_by_label(backend.asarray(owners), terms, self.shape[0])
        return Side(self.matrix, self._totals[p], self._numbers(rows))

    def tiles_against(self, p: float, other: SparsePoints, columns: Array | None = None) -> Callable[[Array], Array]:
        """A function from numbers of these rows to their reduced distances to the other's rows `columns`."""
        primitives, left, right = self.backend.sparse_rows, self.side(p, np.empty(0)), other.side(p, columns)
        inverted = primitives.invert(right, self.shape[1])
        return lambda rows: primitives.tile(p, left._replace(rows=self._numbers(rows)), right, inverted)

    def quantized(self) -> SparsePoints:
        return self

    def take(self, rows: Array | None = None) -> Array:
        xp, n, d = self.backend.xp, self.shape[0] if rows is None else len(rows), self.shape[1]
        _require_memory(self.backend, 8 * n * d, f"A dense copy of {n:,} sparse rows")
        out = xp.zeros((n, d))
        self.add_sums(out, xp.zeros(n), xp.arange(n, dtype=np.int32), rows)
        return out

    def nearest(
        self, centres: Array, rows: Array | None = None, detail: Detail = Detail.LABELS, penalties: Array | None = None
    ) -> Assignment:
        xp, rows = self.backend.xp, self._numbers(rows)
        labels, second = xp.empty(len(rows), np.int32), xp.empty(len(rows), np.int32)
        squared, runner_up = xp.empty(len(rows)), xp.empty(len(rows))

        def reduce(part: slice, tile: Array) -> None:
            each = xp.arange(len(tile))
            if penalties is not None:
                tile += penalties
            labels[part] = best = tile.argmin(axis=1)
            squared[part] = tile[each, best]
            if detail == Detail.RUNNER_UP:
                tile[each, best] = np.inf
                second[part] = best = tile.argmin(axis=1)
                runner_up[part] = tile[each, best]

        self._for_tiles(centres, rows, reduce)
        if detail == Detail.RUNNER_UP:
            return Assignment(labels, squared, runner_up, second)
        return Assignment(labels, squared if detail == Detail.DISTANCES else None, None)

    def estimate_nearest(
        self, centres: Array, rows: Any = None, detail: Detail = Detail.LABELS, penalties: Any = None, slack: float = 0
    ) -> Assignment:
        return self.nearest(centres, rows, detail, penalties)

    def squared_to(self, centres: Array, labels: Array, rows: Array | None = None) -> Array:
        xp = self.backend.xp
        out = xp.empty(len(labels))

        def pick(part: slice, tile: Array) -> None:
            out[part] = tile[xp.arange(len(tile)), labels[part]]

        self._for_tiles(centres, self._numbers(rows), pick)
        return out

    def add_sums(
        self, sums: Array, mass: Array, labels: Array, rows: Array | None = None, weights: Array | None = None
    ) -> None:
        backend, xp, labels = self.backend, self.backend.xp, self.backend.asarray(labels, np.int32)
        weights = xp.ones(len(labels)) if weights is None else backend.asarray(weights, np.float64)
        backend.sparse_rows.add_rows(
            self.matrix, self._numbers(rows), labels, weights, sums, False, xp.zeros(len(mass))
        )
        mass += backend.sum_by_label(labels + 1, weights, len(mass) + 1)[1:]

    def _for_tiles(self, centres: Array, rows: Array, use: Callable[[slice, Array], None]) -> None:
        """Call `use` with each part of `rows` and its squared distances to the centres."""
        others, columns = centres if isinstance(centres, Picked) else (self.from_dense(self.backend, centres), None)
        tile, k = self.tiles_against(2.0, others, columns), others.shape[0] if columns is None else len(columns)
        step = max(self.backend.block_values(TILE_VALUES) // k, 1)

        def run(block: slice) -> None:
            for start in range(block.start, block.stop, step):
                part = slice(start, min(start + step, block.stop))
                use(part, tile(rows[part]))

        self.backend.by_blocks(run, len(rows), k)

    def _numbers(self, rows: Array | None) -> Array:
        return self.backend.xp.arange(self.shape[0]) if rows is None else self.backend.asarray(rows, np.int64)


def _require_memory(backend: Backend, needed: int, job: str) -> None:
    # Asking the system what is free takes as long as a step of a small fit.
    if needed > (chosen_memory() or NEGLIGIBLE_BYTES):
        require_memory(needed, job, "raise the budget, or use a sample", backend.memory_budget())


def points_of(values: Any, backend: Backend, unit_rows: bool = False) -> Points:
    """`Backend.points` for a dense matrix or a checked CSR one."""
    if scipy.sparse.issparse(values):
        return SparsePoints.from_scipy(backend, values, unit_rows)
    return backend.points(values, unit_rows)
