"""STING (Wang, Yang and Muntz, 1997): a hierarchy of cell statistics, and queries answered from it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr
from sklearn.base import ClusterMixin

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.grid.common import COUNT_OR_AUTO, FEWER_COLUMNS, GRID_CONSTRAINTS, label_cells
from gpuclust.algorithms.grid.defaults import FRACTIONS, USUAL_FRACTION, Pilot
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.config import require_memory
from gpuclust.errors import RowError
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.structures import cells
from gpuclust.structures.cells import Grid

MAX_AUTO_CELLS = 2**61


class Level(NamedTuple):
    """The occupied cells of one level, in C order. The statistics are those of the fit's `values`, or None."""

    coordinates: np.ndarray  # (m, d) interval numbers
    parent: np.ndarray  # each cell's place in the level above
    count: np.ndarray  # type: ignore[assignment]
    mean: Any = None
    std: Any = None
    min: Any = None
    max: Any = None


class Regions(NamedTuple):
    """The bottom cells that answer a query."""

    cells: np.ndarray  # their places in the bottom level
    labels: np.ndarray  # the region of each: cells that touch share one
    boxes: np.ndarray  # (m, 2, d) lower and upper corners
    counts: np.ndarray  # the rows in each
    visited: int  # the cells of all levels that the query looked at


class STING(ClusterMixin, Estimator):
    """A hierarchy of grid cells with their statistics. Clusters are the regions of dense cells that touch.

    Parameters
    ----------
    n_cells : "auto", int or array of shape (d,), default="auto"
        Intervals on each axis at the bottom level. Each level above halves them, up to a single cell.
    min_count : "auto" or int, default="auto"
        The rows that make a bottom cell dense. If both are "auto", they are the pair that best parts the peaks of
        the density in a sample. Alone, `n_cells="auto"` is the finest grid in which the typical row shares its cell
        with several others, and `min_count="auto"` is a quarter of the rows in that cell.
    min_cluster_size : "auto" or int, default="auto"
        Regions with fewer rows are noise. "auto" is two typical cells' worth, and at most 5% of the rows.
    borders : bool, default=True
        Whether the sparser cells that touch a cluster join it. False is the paper's rule.
    bounds : array of shape (2, d), default=None
        The grid's lower and upper corners; rows outside are noise. By default it spans all rows but far outliers.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Equal to `predict(X)`; -1 is noise.
    levels_ : list of Level
        From the single top cell to the bottom.
    n_cells_ : array of shape (d,)
    bounds_ : array of shape (2, d)
    min_count_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import STING
    >>> STING(n_cells=5, min_count=2).fit_predict([[0], [0.5], [5], [9.5], [10]]).tolist()
    [0, 0, -1, 1, 1]
    """

    _saved = saved("n_cells_", "min_count_", "bounds_", levels="_levels", cell_keys="_keys", cell_labels="_cell_labels")
    _parameter_constraints = {**GRID_CONSTRAINTS, "min_count": COUNT_OR_AUTO}

    def __init__(
        self,
        n_cells: Any = "auto",
        *,
        min_count: int | str = "auto",
        min_cluster_size: int | str = "auto",
        borders: bool = True,
        bounds: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_cells = n_cells
        self.min_count = min_count
        self.min_cluster_size = min_cluster_size
        self.borders = borders
        self.bounds = bounds
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, values: Any = None) -> Self:
        """Lay the grid over the places X, of shape (n, d). `values`, of shape (n,), is an attribute to query by."""
        with self._fitting() as backend, progress_bar("STING", 3, self.verbose) as progress:
            executor = self._executor(X, backend, reset=True)
            n, d = executor.shape
            values = _checked_values(values, n)
            self.bounds_, sample = cells.survey(executor, self.bounds)
            n_cells, fraction = self._choose_grid(sample)
            grid = Grid.over(self.bounds_, n_cells)
            job = f"A grid of {grid.shape.max()} cells on each of {d} axes"
            if grid.size > cells.MAX_KEYS:
                raise ValueError(f"{job} has more than 2^62 cells; {FEWER_COLUMNS}.")
            require_memory(min(n, grid.size) * (32 * d + 100) + 24 * n, job, FEWER_COLUMNS)
            self.n_cells_ = grid.shape
            progress(1)
            self._keys, places = cells.group_keys(executor.map(partial(cells.map_columns, grid.keys))[0], grid.size)
            self._levels = _hierarchy(self._keys, grid.shape, places, values)
            progress(1)
            bottom = self.levels_[-1]
            self.min_count_ = _min_count(bottom.count, fraction) if isinstance(self.min_count, str) else self.min_count
            labels = label_cells(
                backend, bottom.coordinates, bottom.count, self.min_count_, self.min_cluster_size, n, self.borders
            )
            self._cell_labels, self.labels_ = labels, np.append(labels, np.int32(-1))[places]
        return self

    @property
    def levels_(self) -> list[Level]:
        return [Level(*level) for level in self._levels]

    def predict(self, X: Any, regions: Regions | None = None) -> Array:
        """The cluster of each row's cell, or its region among those that `query` returned; -1 if it has none."""
        with self._predicting() as backend:
            executor = self._executor(X, backend, reset=False)
            chosen, labels = (slice(None), self._cell_labels) if regions is None else regions[:2]
            return like_input(cells.label_by_cell(executor, self._grid, self._keys[chosen], labels), X)

    def query(
        self,
        min_count: float = 1,
        *,
        within: Any = None,
        value_range: tuple[float, float] | None = None,
        min_share: float = 0.5,
        min_size: float = 1,
    ) -> Regions:
        """The regions of at least `min_size` rows whose bottom cells meet every condition. It reads no row.

        A cell must hold `min_count` rows, meet the box `within` (its lower and upper corner), and have at least
        `min_share` of its values in `value_range`, both ends included. That fraction is exact if the cell's values lie
        wholly inside or outside the range; otherwise it is that of a normal law cut to their least and greatest.
        """
        with self._predicting() as backend:
            levels, grid = self.levels_, self._grid
            if value_range is not None and levels[0].mean is None:
                raise ValueError("value_range needs the attribute's statistics: fit with values=... first.")
            if not 0 < min_share <= 1 or (value_range is not None and not value_range[0] <= value_range[1]):
                raise ValueError("min_share must be in (0, 1], and value_range must be (least, greatest).")
            first, last = self._intervals_within(within)
            relevant, visited = np.ones(1, bool), 0
            for height, level in zip(reversed(range(len(levels))), levels, strict=True):
                # A cell that fails these tests has no descendant that passes them, so pruning loses nothing.
                seen = np.flatnonzero(relevant[level.parent])
                passes = level.count[seen] >= min_count
                if within is not None:
                    places = level.coordinates[seen]
                    passes &= ((places >= first >> height) & (places <= last >> height)).all(axis=1)
                if value_range is not None:
                    passes &= (level.max[seen] >= value_range[0]) & (level.min[seen] <= value_range[1])
                relevant, visited = np.zeros(len(level.count), bool), visited + len(seen)
                relevant[seen[passes]] = True
            bottom, chosen = levels[-1], np.flatnonzero(relevant)
            if value_range is not None:
                chosen = chosen[_fraction_within(bottom, chosen, *value_range) >= min_share]
            labels = cells.label_regions(backend, bottom.coordinates[chosen], bottom.count[chosen], min_size)
            chosen, labels = chosen[labels >= 0], labels[labels >= 0]
            boxes = grid.low + (bottom.coordinates[chosen][:, None] + [[0], [1]]) * grid.widths
            return Regions(chosen, labels, boxes, bottom.count[chosen], visited)

    @property
    def _grid(self) -> Grid:
        return Grid(self.bounds_[0], self.bounds_[1], self.n_cells_)

    def _choose_grid(self, sample: np.ndarray) -> tuple[Any, float]:
        """The intervals on each axis, and the fraction of the typical row's cell that makes a cell dense."""
        if not isinstance(self.n_cells, str):
            return self.n_cells, USUAL_FRACTION
        usual = cells.choose_n_cells(self.bounds_, sample, MAX_AUTO_CELLS)
        pilot = Pilot.of(self.bounds_, sample) if isinstance(self.min_count, str) else None
        if pilot is None:
            return usual, USUAL_FRACTION
        return pilot.choose(usual, cells.finest(self.bounds_, MAX_AUTO_CELLS), partial(self._trials, pilot.columns))

    def _trials(self, columns: np.ndarray, n_cells: int) -> Iterator[tuple[float, np.ndarray]]:
        grid = Grid.over(self.bounds_, n_cells)
        keys, places, counts = np.unique(grid.keys(np, columns), return_inverse=True, return_counts=True)
        coordinates, tried = cells.cell_coordinates(keys, grid.shape), set()
        for fraction in FRACTIONS:
            if (min_count := _min_count(counts, fraction)) not in tried:
                tried.add(min_count)
                labels = label_cells(
                    get_backend("cpu"), coordinates, counts, min_count, "auto", len(places), self.borders
                )
                yield fraction, labels[places]

    def _intervals_within(self, within: Any) -> np.ndarray:
        """The first and last bottom interval, on each axis, that a box meets. The last is -1 if it meets none."""
        box = self.bounds_ if within is None else np.array(within, np.float64)
        if box.shape != self.bounds_.shape or not (box[0] <= box[1]).all():
            raise ValueError(f"within must have shape {self.bounds_.shape}: the box's lower corner, then its upper.")
        ends = self._grid.intervals(np, box.T)[0].T.astype(np.int64)
        ends[1, (box[1] < self.bounds_[0]) | (box[0] > self.bounds_[1])] = -1
        return ends


def _min_count(counts: np.ndarray, fraction: float) -> int:
    return max(math.ceil(fraction * cells.typical(counts)), 1)


def _checked_values(values: Any, n: int) -> np.ndarray | None:
    if values is None:
        return None
    values = to_host(values).astype(np.float64, copy=False)
    if values.shape != (n,):
        raise ValueError(f"values has shape {values.shape}, expected ({n},): one number for each row.")
    if not np.isfinite(values).all():
        raise RowError(int(np.argmin(np.isfinite(values))), "is not finite", "values")
    return values


def _hierarchy(keys: np.ndarray, shape: np.ndarray, places: np.ndarray, values: np.ndarray | None) -> list[Level]:
    """The levels from the top down, given the bottom cells and each row's place among them."""
    rows = () if values is None else (values, 0.0, values, values)
    # The extra group takes the rows outside the grid.
    statistics = [column[:-1] for column in _pool(places, len(keys) + 1, None, *rows)]
    coordinates, levels = cells.cell_coordinates(keys, shape), []
    while shape.max() > 1:
        shape = (shape + 1) // 2
        keys, parent = cells.group_keys(cells.cell_keys(coordinates >> 1, shape), math.prod(shape.tolist()))
        levels.append(Level(coordinates, parent, *statistics))
        coordinates, statistics = cells.cell_coordinates(keys, shape), _pool(parent, len(keys), *statistics)
    return [Level(coordinates, np.zeros(len(keys), np.int64), *statistics), *reversed(levels)]


def _pool(groups: np.ndarray, size: int, count: np.ndarray | None, *statistics: Any) -> list[np.ndarray]:
    """The count (None: ones), mean, std, min and max of groups, from those of their members."""
    total = np.bincount(groups, count, size).astype(np.int64)
    if not statistics:
        return [total]
    (mean, std, least, greatest), weight, divisor = statistics, 1 if count is None else count, np.maximum(total, 1)
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, groups, least)
    np.maximum.at(high, groups, greatest)
    pooled = np.clip(np.bincount(groups, weight * mean, size) / divisor, low, high)
    variance = np.bincount(groups, weight * (std**2 + (mean - pooled[groups]) ** 2), size) / divisor
    return [total, pooled, np.sqrt(variance), low, high]


def _fraction_within(level: Level, chosen: np.ndarray, low: float, high: float) -> np.ndarray:
    """The estimated fraction of each chosen cell's values in low..high, a range that meets theirs."""
    mean, std, least, greatest = (column[chosen] for column in level[3:])
    ends = np.stack([np.maximum(least, low), np.minimum(greatest, high), least, greatest])
    with np.errstate(all="ignore"):
        below = ndtr((ends - mean) / std)
        return np.where((low <= least) & (greatest <= high), 1, (below[1] - below[0]) / (below[3] - below[2]))
