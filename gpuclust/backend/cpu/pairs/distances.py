"""Matrices of distances, tile by tile: by BLAS where the metric allows, else by direct differences."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import sound_fraction
from gpuclust.backend.cpu import tuning
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.cpu.tile import PANEL
from gpuclust.backend.metric import Metric
from gpuclust.backend.routes import take_route
from gpuclust.host.jit import kernel
from gpuclust.host.memory import scratch_row
from gpuclust.host.reduced_distance import haversine, on_sphere, reduced_distance_tile
from gpuclust.host.rows import Rows, gather, read_row, rows_of, squared_to_row
from gpuclust.host.scaling import LONGEST_SQUARE, TINY, centre_and_scale
from gpuclust.host.threads import map_blocks

SIDE, DIRECT_ROWS = 512, 128
MAX_CACHED_FEATURES = 128  # Up to this, a tile that stays in the cache gains more than a larger product would.
# Below this reduced distance, the error of a chord between unit vectors could pass a relative 1e-10.
SHORT_CHORD = 1e-10


def distance_matrix(
    metric: Metric, left: CpuRows, rows: np.ndarray, right: CpuRows, columns: np.ndarray, dtype: Any, symmetric: bool
) -> np.ndarray:
    """The distances from left's `rows` to right's `columns`. If `symmetric`, those are the same."""
    out, d = np.empty((len(rows), len(columns)), dtype), right.shape[1]
    if not out.size:
        return out
    expands = (
        metric.squares
        and take_route("distances", tuning.distances_route(len(rows), len(columns), d), ["blas", "direct"]) == "blas"
    )
    # With few features, computing both triangles is cheaper than mirroring one. Wide tiles make for long writes.
    mirrors = symmetric and (d > tuning.MAX_DIRECT_MATRIX_FEATURES or metric.name in ("haversine", "minkowski"))
    if expands:
        height = width = SIDE if d > MAX_CACHED_FEATURES else SIDE // 2
    elif mirrors:
        height = width = 2 * DIRECT_ROWS
    else:
        height, width = DIRECT_ROWS, 4 * DIRECT_ROWS
    # A thin matrix gets long tiles, so that each outweighs the Python around it.
    longest = max(width, 2**19 // d)
    if len(rows) < DIRECT_ROWS:
        width = min(width * height // len(rows), longest)
    elif len(columns) < DIRECT_ROWS:
        height = min(width * height // max(len(columns), PANEL), longest)
    tiles = [(a, b) for a in range(0, len(rows), height) for b in range(a if mirrors else 0, len(columns), width)]
    # Scaled rows are kept for other tiles if they take at most half as much as the matrix.
    sides = (left, rows, height), (right, columns, width)
    scalers = [
        _block_scaler(*side, right.scaling, dtype, 2 * len(side[1]) * d <= out.size) for side in sides if expands
    ]
    outcome = metric.name == "euclidean", metric.name == "cosine"

    def fill(tile: int, _stop: int) -> None:
        a, b = tiles[tile]
        target = _Target(out, a, b, min(height, len(rows) - a), min(width, len(columns) - b), *outcome)
        with np.errstate(all="ignore"):
            if expands:
                of_rows, of_columns = scalers[-1 if symmetric else 0](a), scalers[1](b)
                terms = sound_fraction(d, dtype), right.scaling[1] ** -2, target, np.empty(target.width + d)
                _store_expanded(of_rows.values @ of_columns.values.T, of_rows, of_columns, *terms)
            else:
                reduced = _direct(metric, left, rows[a : a + height], right, columns[b : b + width])
                _store(metric.distance(reduced) if metric.name in ("haversine", "minkowski") else reduced, target)
        if mirrors:
            _mirror(target)

    map_blocks(fill, len(tiles), 1)
    return out


class _Target(NamedTuple):
    """A tile's place in the matrix, and how its reduced distances become distances."""

    out: np.ndarray
    top: int
    first: int
    height: int
    width: int
    roots: bool
    cosine: bool


@kernel(allocates=False)
def _store_line(reduced: np.ndarray, target: _Target, r: int) -> None:
    line = target.out[target.top + r, target.first : target.first + target.width]
    if target.roots:
        for c in range(len(line)):
            line[c] = np.sqrt(reduced[c])
    elif target.cosine:
        for c in range(len(line)):
            line[c] = min(reduced[c] / 2, 2.0)
    else:
        for c in range(len(line)):
            line[c] = reduced[c]


@kernel(allocates=False)
def _store(reduced: np.ndarray, target: _Target) -> None:
    for r in range(len(reduced)):
        _store_line(reduced[r], target, r)


@kernel(allocates=False)
def _mirror(target: _Target) -> None:
    """Copy the tile's part above the diagonal to below it, in bands of columns that stay in the first-level cache."""
    out, top, first, height, width, _, _ = target
    for start in range(first, first + width, 8):
        for band in range(top, min(top + height, start + 8), 128):
            for c in range(start, min(start + 8, first + width)):
                line, column = out[c, band : min(band + 128, top + height, c)], out[band:, c]
                for r in range(len(line)):
                    line[r] = column[r]


def _widened(points: CpuRows, chosen: np.ndarray) -> np.ndarray:
    values = np.empty((len(chosen), points.shape[1]))
    gather(points.rows, chosen, values)
    return values


def _direct(metric: Metric, left: CpuRows, rows: np.ndarray, right: CpuRows, columns: np.ndarray) -> np.ndarray:
    """The reduced distances, with further columns of padding."""
    block, source = _widened(left, rows), right.rows
    if spherical := metric.name == "haversine":
        angles = block, _widened(right, columns)
        block, places = map(on_sphere, angles)
        source, columns = rows_of(places), np.arange(len(places))
    d = block.shape[1]
    reduced = np.empty((len(rows), PANEL * (-(-len(columns) // PANEL) | 1)))
    reduced_distance_tile(metric.p, block, source, columns, scratch_row(d), np.zeros((d, PANEL)), reduced)
    if spherical:
        _mend_short_chords(*angles, reduced)
    return reduced


@kernel(allocates=False)
def _mend_short_chords(left: np.ndarray, right: np.ndarray, reduced: np.ndarray) -> None:
    for r in range(len(left)):
        for c in range(len(right)):
            if reduced[r, c] < SHORT_CHORD:
                reduced[r, c] = haversine(left[r], right[c])
            reduced[r, c] = min(reduced[r, c], 4.0)


class _Scaled(NamedTuple):
    """Some scaled rows."""

    source: Rows
    numbers: np.ndarray
    values: np.ndarray
    squares: np.ndarray  # NaN for a row that is too long for float32


def _block_scaler(points: CpuRows, numbers: np.ndarray, step: int, scaling: Any, dtype: Any, keeps: bool) -> Any:
    """A function from the start of a block of `numbers` to its scaled rows."""

    def scaled(start: int) -> _Scaled:
        chosen, d = numbers[start : start + step], points.shape[1]
        block = _Scaled(points.rows, chosen, np.empty((len(chosen), d), dtype), np.empty(len(chosen)))
        _scale_rows(block, *scaling, scratch_row(d))
        return block

    return cache(scaled) if keeps else scaled


@kernel(allocates=False)
def _scale_rows(block: _Scaled, origin: np.ndarray, scale: float, row: np.ndarray) -> None:
    for r in range(len(block.numbers)):
        read_row(block.source, block.numbers[r], row)
        square = centre_and_scale(row, origin, scale, block.values[r])
        block.squares[r] = square if square < LONGEST_SQUARE else np.nan


@kernel(allocates=False)
def _store_expanded(
    dots: np.ndarray, a: _Scaled, b: _Scaled, fraction: float, scale: float, target: _Target, scratch: np.ndarray
) -> None:
    """Squared distances are |a|^2 + |b|^2 - 2 a.b, and are recomputed by differences where that cancels."""
    line, row = scratch[: len(b.numbers)], scratch[len(b.numbers) :]
    for r in range(len(dots)):
        own, products, others, candidates = a.squares[r], dots[r], b.squares, 0
        for c in range(len(line)):
            both = own + others[c]
            value = both - 2.0 * products[c]
            sound = value > fraction * both + TINY  # False for NaN.
            line[c] = value * scale if sound else -1.0
            candidates += not sound
        if candidates:
            read_row(a.source, a.numbers[r], row)
            for c in range(len(line)):
                if line[c] < 0:
                    line[c] = squared_to_row(b.source, b.numbers[c], row)
        _store_line(line, target, r)
