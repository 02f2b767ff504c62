"""Matrices of distances, tile by tile: by BLAS where the metric allows, else by direct differences."""

from typing import Any

import numpy as np

from gpuclust.backend.arrays import sound_share
from gpuclust.backend.cpu.jit import kernel
from gpuclust.backend.cpu.pairs.measure import haversine, measure_tile, on_sphere
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.pool import map_blocks
from gpuclust.backend.cpu.rows import Rows, gather, read_row, rows_of, squared_distance
from gpuclust.backend.cpu.tile import PANEL, into_frame
from gpuclust.backend.metric import Metric

SIDE, DIRECT_ROWS = 512, 128
# Up to this width, or this many rows, direct differences cost less than setting up a matrix product.
DIRECT_WIDTH, FEW_ROWS = 12, 4
# Below this measure, the error of a chord between unit vectors could pass a relative 1e-10.
SHORT_CHORD = 1e-10


def distance_matrix(
    metric: Metric,
    left: CpuPoints,
    rows: np.ndarray,
    right: CpuPoints,
    columns: np.ndarray,
    dtype: Any,
    symmetric: bool,
) -> np.ndarray:
    """The distances from left's `rows` to right's `columns`. If `symmetric`, those are the same."""
    out, d = np.empty((len(rows), len(columns)), dtype), right.shape[1]
    if not out.size:
        return out
    expands = metric.squares and d > DIRECT_WIDTH and min(out.shape) > FEW_ROWS
    # A thin matrix gets long tiles, so that each outweighs the Python around it.
    height = width = SIDE if expands else 2 * DIRECT_ROWS
    longest = max(height, 2**19 // d)
    if len(rows) < DIRECT_ROWS:
        width = min(width * height // len(rows), longest)
    elif len(columns) < DIRECT_ROWS:
        height = min(width * height // max(len(columns), PANEL), longest)
    tiles = [(a, b) for a in range(0, len(rows), height) for b in range(a if symmetric else 0, len(columns), width)]

    def fill(tile: int, _stop: int) -> None:
        a, b = tiles[tile]
        sides = left, rows[a : a + height], right, columns[b : b + width]
        target = out[a : a + height, b : b + width]
        with np.errstate(all="ignore"):
            measures = _expanded(*sides, dtype) if expands else _direct(metric, *sides)
            if symmetric and a == b:
                measures = np.minimum(measures, measures.T)
            if metric.name == "euclidean":
                np.sqrt(measures, out=target)
            else:
                target[:] = metric.distance(measures)
        if symmetric and a != b:
            out[b : b + width, a : a + height] = target.T

    map_blocks(fill, len(tiles), 1)
    return out


def _widened(points: CpuPoints, chosen: np.ndarray) -> np.ndarray:
    values = np.empty((len(chosen), points.shape[1]))
    gather(points.rows, chosen, values)
    return values


def _direct(metric: Metric, left: CpuPoints, rows: np.ndarray, right: CpuPoints, columns: np.ndarray) -> np.ndarray:
    block, source = _widened(left, rows), right.rows
    if spherical := metric.name == "haversine":
        angles = block, _widened(right, columns)
        block, places = map(on_sphere, angles)
        source, columns = rows_of(places), np.arange(len(places))
    d = block.shape[1]
    measures = np.empty((len(rows), PANEL * (-(-len(columns) // PANEL) | 1)))
    measure_tile(metric.p, block, source, columns, np.empty(d), np.zeros((d, PANEL)), measures)
    if spherical:
        _mend_short_chords(*angles, measures)
    return measures[:, : len(columns)]


@kernel(allocates=False)
def _mend_short_chords(left: np.ndarray, right: np.ndarray, measures: np.ndarray) -> None:
    for r in range(len(left)):
        for c in range(len(right)):
            if measures[r, c] < SHORT_CHORD:
                measures[r, c] = haversine(left[r], right[c])
            measures[r, c] = min(measures[r, c], 4.0)


def _expanded(left: CpuPoints, rows: np.ndarray, right: CpuPoints, columns: np.ndarray, dtype: Any) -> np.ndarray:
    """Squared distances as |a|^2 + |b|^2 - 2 a.b in right's frame, measured again where that cancels."""
    d, (origin, unit) = right.shape[1], right.frame
    sides = []
    for points, chosen in ((left, rows), (right, columns)):
        sides.append((np.empty((len(chosen), d)), np.empty((len(chosen), d), dtype), np.empty(len(chosen))))
        _frame_rows(points.rows, chosen, origin, unit, *sides[-1])
    (a, framed_a, squares_a), (b, framed_b, squares_b) = sides
    measures = np.empty((len(rows), len(columns)))
    _finish(framed_a @ framed_b.T, a, squares_a, b, squares_b, sound_share(d, dtype), unit**-2, measures)
    return measures


@kernel(allocates=False)
def _frame_rows(
    rows: Rows,
    chosen: np.ndarray,
    origin: np.ndarray,
    unit: float,
    values: np.ndarray,
    framed: np.ndarray,
    squares: np.ndarray,
) -> None:
    for r in range(len(chosen)):
        read_row(rows, chosen[r], values[r])
        square = into_frame(values[r], origin, unit, framed[r])
        squares[r] = square if square < 1e34 else np.nan


@kernel(allocates=False)
def _finish(
    dots: np.ndarray,
    a: np.ndarray,
    squares_a: np.ndarray,
    b: np.ndarray,
    squares_b: np.ndarray,
    share: float,
    scale: float,
    measures: np.ndarray,
) -> None:
    for r in range(len(a)):
        own, products, line, doubtful = squares_a[r], dots[r], measures[r], 0
        for c in range(len(b)):
            both = own + squares_b[c]
            value = both - 2.0 * products[c]
            sound = value > share * both + 1e-30  # False for NaN, which marks a row too long for float32.
            line[c] = value * scale if sound else -1.0
            doubtful += not sound
        for c in range(len(b) if doubtful else 0):
            if line[c] < 0:
                line[c] = squared_distance(a[r], b[c])
