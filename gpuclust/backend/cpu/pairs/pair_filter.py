"""The filters that brute force can use, and how many candidates each would leave on the data at hand.

Besides int8 and float32 there is int8 of the rows' projection on their leading principal axes. An orthogonal
projection shortens every difference, so its bounds are lower bounds too, from a fraction of the features. It pays
where the radius is small beside the typical distance and the variance is uneven, as in most embeddings.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu import int8_filter, tuning
from gpuclust.backend.cpu.filters import lower_bounds
from gpuclust.backend.cpu.float32_filter import float32_filter
from gpuclust.backend.cpu.matmul import matmul
from gpuclust.backend.cpu.pairs.brute_force import BruteForce, NoFilter
from gpuclust.backend.cpu.pairs.tiles import Tiles
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.cpu.tile import workspace
from gpuclust.backend.metric import Metric
from gpuclust.host.rows import rows_of
from gpuclust.host.threads import map_blocks


class _Coded(NamedTuple):
    codes: np.ndarray
    terms: np.ndarray
    error: float  # how far rounding may have moved a scaled, projected row


class PairFilter:
    """One way to filter queries against `points`: "direct", "float32", "int8", or "projected" on a `basis`."""

    def __init__(self, points: CpuRows, metric: Metric, kind: str, basis: np.ndarray | None = None) -> None:
        self.points, self.metric, self.kind, self.basis = points, metric, kind, basis
        self.n_features = points.shape[1] if basis is None else basis.shape[1]
        self.scale = 1.0 if kind == "direct" else points.scaling[1]
        self._filters: dict[bool, tuple[Any, Any, float]] = {}

    def brute_force(self, tiles: Tiles, queries: CpuRows) -> BruteForce:
        grouped = bool(len(tiles.radii))
        if grouped not in self._filters:
            prefilter, error = self._against(self.points, tiles.order)
            tile_filter, tile_error = self._against(CpuRows(tiles.centres), None) if grouped else (prefilter, 0.0)
            self._filters[grouped] = prefilter, tile_filter, max(error, tile_error)
        *filters, column_error = self._filters[grouped]
        side, error = self._side(queries)
        rows = queries.rows, self.points.rows
        layout = tiles.order, tiles.starts, tiles.radii
        terms = self.metric.p, self.scale, error + column_error, self.kind in ("int8", "float32")
        return BruteForce(*(prefilter._replace(**side) for prefilter in filters), *rows, *layout, *terms)  # type: ignore[call-arg]

    def candidate_fraction(self, probes: CpuRows, limits: np.ndarray, sample: CpuRows, refines_all: bool) -> float:
        """The fraction of pairs that must be refined. Unless a search `refines_all`, upper bounds spare some."""
        (prefilter, column_error), (side, error) = self._against(sample, None), self._side(probes)
        (count, d), columns = probes.shape, sample.shape[0]
        work = workspace(count, columns, d)
        lower_bounds(prefilter._replace(**side), np.arange(count), 0, columns, work)
        bounds = work.bounds[:count, :columns]
        with np.errstate(over="ignore"):
            radii = np.square(np.sqrt(limits) * self.scale + error + column_error)[:, None]
        candidates = bounds <= radii
        if self.basis is None and not refines_all:
            candidates &= bounds + work.widths[:count, None] >= radii
        return float(candidates.mean())

    def _side(self, queries: CpuRows) -> tuple[dict[str, Any], float]:
        """The fields of a filter that stand for its queries, and their error."""
        if self.kind in ("direct", "float32"):
            return {"rows": queries.rows}, 0.0
        coded = self._coded(queries)
        return {"codes": coded.codes, "terms": coded.terms}, coded.error

    def _against(self, columns: CpuRows, order: np.ndarray | None) -> tuple[Any, float]:
        """A filter that has yet to be given its queries, and the error of its columns."""
        order = columns.numbered(order)
        if self.kind == "direct":
            return NoFilter(columns.rows, columns.rows, order, self.metric.p), 0.0
        if self.kind == "float32":
            return float32_filter(columns.rows, columns.rows, order, *self.points.scaling), 0.0
        codes, terms, error = self._coded(columns)
        chunks = int8_filter.layout(self.n_features)[0]
        return int8_filter.against_columns(codes, terms, codes, terms, chunks, order), error

    def _coded(self, points: CpuRows) -> _Coded:
        return self._own_codes if points is self.points else self._encode(points)

    @cached_property
    def _own_codes(self) -> _Coded:
        return _Coded(self.points.codes, self.points.terms, 0.0) if self.basis is None else self._encode(self.points)

    def _encode(self, points: CpuRows) -> _Coded:
        if (basis := self.basis) is None:
            return _Coded(*self.points.encode(points.rows, points.shape[0]), 0.0)
        (n, d), (origin, scale) = points.shape, self.points.scaling
        chunks, padded = int8_filter.layout(self.n_features)
        codes, terms = np.empty((n, padded), np.uint8), np.empty((n, 4), np.float32)

        def encode(start: int, stop: int) -> float:
            centred = points.take(points.numbered(None, start, stop))
            centred -= origin
            projected, zeros = centred @ basis, np.zeros(self.n_features)
            out, scratch = (codes[start:stop], terms[start:stop]), (zeros.copy(), np.zeros(padded + 8, np.float32))
            int8_filter.encode(rows_of(projected), 0, stop - start, zeros, scale, chunks, *out, *scratch)
            return float(np.einsum("ij,ij->i", centred, centred).max())

        longest = np.sqrt(max(map_blocks(encode, n, 256))) * scale
        # Each coordinate is a dot product with a unit vector, and errs by at most (d + 2) roundings of the length.
        return _Coded(codes, terms, float(longest * (d + 2) * 2.0**-52 * np.sqrt(self.n_features)))


def projections(points: CpuRows, metric: Metric, sample: CpuRows) -> list[PairFilter]:
    """A filter for each number of axes worth trying, on axes found by subspace iteration over the sample."""
    sizes = [size for size in tuning.PROJECTED_FEATURES if 2 * size <= points.shape[1]]
    if not sizes:
        return []
    (origin, scale), random = points.scaling, np.random.default_rng(0)
    centred = sample.take() - origin
    # Far rows are pulled in, so that they cannot claim the axes.
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 2 / scale)
    # The axes need only be orthonormal, not accurate, so the products can be in float32.
    single, axes = centred.astype(np.float32), random.standard_normal((points.shape[1], sizes[-1]))
    for _ in range(3):
        axes = np.linalg.qr(matmul(single.T, matmul(single, axes.astype(np.float32))).astype(np.float64))[0]
    projected = matmul(single, axes.astype(np.float32)).astype(np.float64)
    axes = axes @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1]
    # A rotation within the subspace spreads the variance over the coordinates, which makes for finer codes.
    turned = (axes[:, :size] @ np.linalg.qr(random.standard_normal((size, size)))[0] for size in sizes)
    return [PairFilter(points, metric, "projected", basis) for basis in turned]
