"""A regular grid over the rows: laying it, finding each row's cell, and joining cells that touch."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Array, Backend
from gpuclust.data.executor import Chunk, Executor
from gpuclust.structures.dendrogram import number_by_first_row

BLOCK_VALUES = 1 << 17
SAMPLE_ROWS, SAMPLE_VALUES = 1 << 15, 1 << 21
# The grid leaves out a value that lies more than FENCE spans beyond the span of the middle 99% of its column.
TRIMMED_FRACTION, FENCE = 0.005, 3
MAX_KEYS = 2**62


class Grid(NamedTuple):
    """Axis u is cut into shape[u] equal intervals from low[u] to high[u]. The last one includes its upper end.

    A cell's key is its place in C order. A grid is host data, whatever the backend.
    """

    low: np.ndarray
    high: np.ndarray
    shape: np.ndarray  # int64

    @classmethod
    def over(cls, bounds: np.ndarray, n_cells: Any) -> "Grid":
        """`n_cells` intervals, or n_cells[u], on each axis of the (2, d) bounds. A constant column gets one."""
        low, high = bounds
        cells = np.asarray(n_cells)
        if cells.shape not in ((), low.shape) or cells.dtype.kind not in "iu" or (cells < 1).any():
            raise ValueError(f"n_cells must be a positive whole number, or one for each of the {len(low)} columns.")
        return cls(low, high, np.where(high > low, cells, 1).astype(np.int64))

    @property
    def size(self) -> int:
        return math.prod(self.shape.tolist())

    @property
    def widths(self) -> np.ndarray:
        return (self.high - self.low) / self.shape

    def intervals(self, xp: Any, columns: Array) -> tuple[Array, Array]:
        """For (d, m) float64 columns: the number of each value's interval, as float64, and whether it has none."""
        scale = self.shape / np.where(self.high > self.low, self.high - self.low, 1)
        low, high, scale, last = xp.asarray(np.stack([self.low, self.high, scale, self.shape - 1.0]))[:, :, None]
        outside = (columns < low) | (columns > high)
        places = columns - low
        places *= scale
        xp.floor(places, out=places)
        return xp.clip(places, 0, last, out=places), outside

    def keys(self, xp: Any, columns: Array) -> Array:
        """The int64 key of each row's cell, or -1 outside the grid. The size must be at most MAX_KEYS."""
        places, outside = self.intervals(xp, columns)
        keys = places[0].astype(np.int64)
        for axis in range(1, len(places)):
            keys *= int(self.shape[axis])
            keys += places[axis].astype(np.int64)
        xp.copyto(keys, -1, where=outside.any(axis=0))
        return keys


def cell_coordinates(keys: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The (m, d) interval numbers of the cells with these keys."""
    return keys[:, None] // _strides(shape) % shape


def cell_keys(coordinates: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return coordinates @ _strides(shape)


def _strides(shape: np.ndarray) -> np.ndarray:
    return np.append(np.cumprod(shape[:0:-1])[::-1], 1)


def column_blocks(chunk: Chunk) -> Iterator[Array]:
    """A whole chunk as contiguous (d, m) float64 blocks that suit the cache, so that it is never widened at once."""
    xp, (n, d) = chunk.backend.xp, chunk.points.shape
    step = max(chunk.backend.block_values(BLOCK_VALUES) // d, 64)
    for start in range(0, n, step):
        yield xp.ascontiguousarray(chunk.points.take(xp.arange(start, min(start + step, n), dtype=np.int64)).T)


def map_columns(function: Callable[[Any, Array], Array], chunk: Chunk) -> tuple[Array]:
    """An Executor step that joins function(xp, columns) over the blocks of a chunk."""
    xp = chunk.backend.xp
    return (xp.concatenate([function(xp, columns) for columns in column_blocks(chunk)]),)


def survey(executor: Executor, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    """The (2, d) bounds of a grid, which are found unless given, and a (d, m) sample of the rows, on the host."""
    n, d = executor.shape
    size = min(n, SAMPLE_ROWS, max(SAMPLE_VALUES // d, 256))
    # One row from each of `size` equal runs, at a place that no period in the data can line up with.
    edges = np.arange(size + 1) * n // size
    sample = np.ascontiguousarray(to_host(executor.take(np.random.default_rng(0).integers(edges[:-1], edges[1:]))).T)
    if bounds is not None:
        given = np.array(bounds, np.float64)
        if given.shape != (2, d) or not np.isfinite(given).all() or (given[0] > given[1]).any():
            raise ValueError(f"bounds must be finite, of shape (2, {d}): each column's least value, then its greatest.")
        return given, sample
    trimmed = int(size * TRIMMED_FRACTION)
    inner = np.sort(sample, axis=1)[:, [trimmed, -1 - trimmed]].T
    reach = np.where(inner[1] > inner[0], FENCE * (inner[1] - inner[0]), np.inf)
    (extremes,) = executor.map(partial(map_columns, partial(_extremes, np.stack([inner[0] - reach, inner[1] + reach]))))
    return np.stack([extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)]), sample


def _extremes(fences: np.ndarray, xp: Any, columns: Array) -> Array:
    """The (1, 2, d) least and greatest values within the fences."""
    low, high = xp.asarray(fences)[:, :, None]
    beyond = (columns < low) | (columns > high)
    least, greatest = (xp.where(beyond, end, columns) for end in (np.inf, -np.inf)) if beyond.any() else [columns] * 2
    return xp.stack([least.min(axis=1), greatest.max(axis=1)])[None]


def typical(counts: np.ndarray) -> float:
    """The median, over rows, of the count of the row's cell. Counts are positive; 0 if there are none."""
    ordered = np.sort(counts)
    mass = np.cumsum(ordered)
    return float(ordered[np.searchsorted(mass, mass[-1] / 2)]) if len(mass) else 0.0


def finest(bounds: np.ndarray, max_cells: int) -> int:
    """The most intervals on each axis, but at least 2, of a grid of about `max_cells`."""
    return max(int(max_cells ** (1 / (int(np.count_nonzero(bounds[1] > bounds[0])) or 1))), 2)


def choose_n_cells(bounds: np.ndarray, sample: np.ndarray, max_cells: int) -> int:
    """The finest grid, of about `max_cells` at most, in which the typical row shares its cell with enough others."""
    wanted = max(3, 0.5 * sample.shape[1] ** (1 / 3))
    low, high = 2, min(finest(bounds, max_cells), 1024)
    while low < high:
        middle = max(math.isqrt(low * high), low + 1)
        keys = Grid.over(bounds, middle).keys(np, sample)
        enough = typical(np.unique(keys[keys >= 0], return_counts=True)[1]) >= wanted
        low, high = (middle, high) if enough else (low, middle - 1)
    return low


def group_keys(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, ascending, and each key's place among them. Keys are in -1..size; -1 gets the last place + 1.

    It takes linear time unless the grid has many more cells than there are keys.
    """
    if size > max(4 * len(keys), 1 << 16):
        found = np.unique(keys)
        found = found[found >= 0]
        return found, find_keys(found, keys)
    present = np.zeros(size + 1, bool)
    present[keys] = True
    present[-1] = True
    return np.flatnonzero(present[:-1]), (np.cumsum(present) - 1)[keys]


def find_keys(known: Array, keys: Array, xp: Any = np) -> Array:
    """Each key's place among the ascending `known` ones, or len(known) if it is not there."""
    if not len(known):
        return xp.zeros(len(keys), np.int64)
    places = xp.searchsorted(known, keys)
    return xp.where(known[xp.minimum(places, len(known) - 1)] == keys, places, len(known))


def label_regions(backend: Backend, coordinates: np.ndarray, mass: np.ndarray, min_mass: float) -> np.ndarray:
    """Labels of cells joined through faces, edges or corners. A region whose mass is below `min_mass` is noise."""
    if not len(coordinates):
        return np.empty(0, np.int32)
    roots = to_host(_index(backend, coordinates).components(1.0).roots)
    return number_by_first_row(np.where(np.bincount(roots, mass)[roots] >= min_mass, roots, -1))


def with_borders(backend: Backend, coordinates: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`labels`, in which each noise cell that touches a region has joined it: the lowest, if it touches several."""
    inside, joined = labels >= 0, labels.copy()
    if inside.any() and not inside.all():
        others = backend.points(coordinates[~inside].astype(np.float64))
        index = _index(backend, coordinates[inside])
        joined[~inside] = to_host(index.lowest_label(1.0, backend.asarray(labels[inside], np.int64), others))
    return joined


def _index(backend: Backend, coordinates: np.ndarray) -> PairIndex:
    """Under this metric, cells that touch are 1 apart."""
    return backend.pairs.index(backend.points(coordinates.astype(np.float64)), parse_metric("chebyshev"))


def label_by_cell(executor: Executor, grid: Grid, keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each row, the label of its cell among those with the ascending `keys`, or -1."""
    labels = np.append(labels, -1).astype(np.int32)
    if grid.size > min(max(4 * executor.shape[0], 1 << 12), 1 << 24):
        lookup = partial(_search_labels, grid, executor.backend.asarray(keys), executor.backend.asarray(labels))
    else:
        table = np.full(grid.size + 1, -1, np.int32)
        table[keys] = labels[:-1]
        lookup = partial(_index_labels, grid, executor.backend.asarray(table))
    return executor.map(partial(map_columns, lookup))[0]


def _search_labels(grid: Grid, known: Array, labels: Array, xp: Any, columns: Array) -> Array:
    return labels[find_keys(known, grid.keys(xp, columns), xp)]


def _index_labels(grid: Grid, table: Array, xp: Any, columns: Array) -> Array:
    return table[grid.keys(xp, columns)]
